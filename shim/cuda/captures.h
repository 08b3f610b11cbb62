// The stream captures that are open. While any is, optional queries wait, since some would invalidate it.
#pragma once

#include "shim/cuda/handle_table.h"
#include "shim/cuda/headers.h"

namespace vramtrace {

struct Session;

class Captures {
 public:
  explicit Captures(Session& session) : session_(session) {}

  bool AnyOpen() const { return open_.load(std::memory_order_acquire) != 0; }
  bool IsCapturing(CUstream stream) const;

  // A capture counts as open from before the call that begins it.
  void Expect() { ++open_; }
  void CancelExpected() { --open_; }
  // These return the id that the capture has in the trace; End gives 0 if the stream began none.
  uint64_t Begin(CUstream stream, uint64_t context);
  uint64_t End(CUstream stream);
  void EndAllIn(uint64_t context);

 private:
  struct Entry {
    std::atomic<const void*> handle;
    std::atomic<uint64_t> context;
  };

  Session& session_;
  HandleTable<Entry, 1024> table_;
  std::atomic<int> open_{0};
};

}  // namespace vramtrace
