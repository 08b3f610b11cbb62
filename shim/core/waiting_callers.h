// Some libraries do a call's work on threads of their own, which have no Python frames and no ranges, while
// the caller waits. A worker's events take the caller's, but only while there is no doubt whose they are.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "shim/stack/capture.h"

namespace vramtrace {

// Where a thread was when it began to wait.
struct WaitingCaller {
  uint32_t thread = 0;
  uint64_t range = 0;
  std::shared_ptr<const CopiedFrames> frames;
};

// The calls that are waiting for workers just now.
class WaitingCallers {
 public:
  // One worker's copy of the answer, so that it takes the lock once for each call and not for each event.
  struct View {
    uint64_t version = 0;
    WaitingCaller caller;
  };

  void Enter(WaitingCaller caller);
  void Leave(uint32_t thread);
  // Null unless exactly one thread is waiting, and has a range or frames to give. Points into `view`.
  const WaitingCaller* OnlyOne(View& view);

 private:
  std::atomic<uint64_t> version_{0};
  std::mutex mutex_;
  std::vector<WaitingCaller> callers_;
};

}  // namespace vramtrace
