// The calling thread's native stacks, by whichever unwinder.
#pragma once

#include <cstdint>
#include <span>

#include "shim/stack/call_sites.h"
#include "shim/stack/capture.h"
#include "shim/stack/frame_list.h"
#include "shim/stack/library_unwinders.h"
#include "shim/stack/rule_unwinder.h"
#include "shim/stack/stack_memo.h"

namespace vramtrace {

class NativeStacks {
 public:
  // Forgets all that it knows about code. `depth` is from 1 to kMaxNativeDepth.
  void Reset(Unwinder unwinder, int depth);

  // The id of the caller's stack; never 0.
  [[gnu::noinline]] uint64_t Identify();

  // Its return addresses, innermost first. Valid until the next call.
  [[gnu::noinline]] std::span<const uintptr_t> Unwind();

  uint16_t ExchangeHint(uint16_t hint) { return memo_.ExchangeHint(hint); }

  const LoadedModule* ModuleOf(uintptr_t return_address) { return sites_.ModuleOf(return_address); }

  // How often the memo, and then the rules, were not enough.
  uint64_t unwindings() const { return unwindings_; }
  uint64_t fallbacks() const { return fallbacks_; }

 private:
  [[gnu::noinline]] bool UnwindFrom(RunningFrame frame);

  Unwinder unwinder_ = Unwinder::kLibgcc;
  size_t depth_ = 1;
  StackMemo memo_;
  CallSites sites_;
  FrameList frames_;
  RuleUnwinder rule_unwinder_;
  LibraryUnwinders libraries_;
  uint64_t unwindings_ = 0;
  uint64_t fallbacks_ = 0;
};

}  // namespace vramtrace
