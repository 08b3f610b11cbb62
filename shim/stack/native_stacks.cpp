#include "shim/stack/native_stacks.h"

namespace vramtrace {

void NativeStacks::Reset(Unwinder unwinder, int depth) {
  unwinder_ = unwinder;
  depth_ = depth;
  memo_.Clear();
  sites_.Clear();
}

// Asking for the frame's address gives this function a frame pointer, with the caller's and the return
// address beside it. Neither this nor Unwind may end in a tail call, which would give that frame up.
[[gnu::flatten]] uint64_t NativeStacks::Identify() {
  const RunningFrame frame = VRAMTRACE_THIS_FRAME;
  if (unwinder_ == Unwinder::kFast) {
    if (const uint64_t id = memo_.Recall(frame.frame)) return id;
  }
  ++unwindings_;
  if (UnwindFrom(frame)) memo_.Remember(rule_unwinder_.trail(), frames_.id());
  return frames_.id();
}

std::span<const uintptr_t> NativeStacks::Unwind() {
  UnwindFrom(VRAMTRACE_THIS_FRAME);
  return frames_.addresses();
}

// Returns whether the rules did it.
bool NativeStacks::UnwindFrom(RunningFrame frame) {
  frames_.Start(depth_);
  if (unwinder_ == Unwinder::kFast) {
    if (rule_unwinder_.Unwind(frame, sites_, frames_)) return true;
    ++fallbacks_;
  }
  libraries_.Unwind(unwinder_, sites_, frames_);
  return false;
}

}  // namespace vramtrace
