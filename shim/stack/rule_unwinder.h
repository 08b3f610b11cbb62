// Our own unwinder. It follows cached frame rules and takes no lock.
#pragma once

#include <array>
#include <cstdint>

#include "shim/stack/call_sites.h"
#include "shim/stack/frame_list.h"
#include "shim/stack/stack_memo.h"

namespace vramtrace {

class RuleUnwinder {
 public:
  // Returns false if the stack has a frame that takes a full unwinder.
  bool Unwind(RunningFrame start, CallSites& sites, FrameList& frames);

  const Trail& trail() const { return trail_; }

 private:
  bool Read(uintptr_t address, uintptr_t& word);
  bool IsReadable(uintptr_t address);

  Trail trail_;
  std::array<uintptr_t, 128> readable_pages_{};
};

}  // namespace vramtrace
