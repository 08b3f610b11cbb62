#include "shim/stack/capture.h"

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "collector/trace/hash.h"
#include "shim/stack/fork_gate.h"
#include "shim/stack/native_stacks.h"
#include "shim/stack/stack_records.h"

namespace vramtrace {
namespace {

constinit StackOptions active_options{.native_depth = 0};
// Moves on whenever what the threads remember may have become wrong. It also publishes the options.
constinit std::atomic<uint64_t> generation = 0;

class ErrnoKeeper {
 public:
  ErrnoKeeper() = default;
  ~ErrnoKeeper() { errno = saved_; }
  ErrnoKeeper(const ErrnoKeeper&) = delete;
  ErrnoKeeper& operator=(const ErrnoKeeper&) = delete;

 private:
  const int saved_ = errno;
};

}  // namespace

std::vector<Note> ConfigureStacks(const StackOptions& options) {
  const ErrnoKeeper errno_keeper;
  std::vector<Note> notes;
  StackOptions chosen = options;
  chosen.native_depth = std::clamp(options.native_depth, 0, kMaxNativeDepth);
  if (chosen.native_depth > 0) {
    ForkGate::Install();
    PrepareImageLookup();
    if (chosen.unwinder == Unwinder::kLibunwind && !LoadLibunwind()) {
      chosen.unwinder = Unwinder::kLibgcc;
      notes.push_back({"unwinder", "libunwind.so.8 could not be loaded, so libgcc took the stacks instead."});
    }
  }
  active_options = chosen;
  ++generation;
  return notes;
}

void ForgetUnloadedCode() { ++generation; }

struct StackTaker::State {
  // Returns whether stacks are on.
  bool CatchUp() {
    const uint64_t now = generation.load(std::memory_order_acquire);
    if (now != known_generation) [[unlikely]] {
      known_generation = now;
      is_on = active_options.native_depth > 0;
      if (is_on) native.Reset(active_options.unwinder, active_options.native_depth);
    }
    return is_on;
  }

  uint64_t known_generation = 0;
  bool is_on = false;
  uint64_t last_id = 0;
  NativeStacks native;
};

StackTaker::StackTaker() : state_(std::make_unique<State>()) {}
StackTaker::~StackTaker() = default;

uint64_t StackTaker::Take(const LentFrames*) noexcept {
  State& state = *state_;
  if (!state.CatchUp()) return state.last_id = 0;
  const ErrnoKeeper errno_keeper;
  try {
    return state.last_id = state.native.Identify();
  } catch (const std::bad_alloc&) {
    return state.last_id = 0;
  }
}

void StackTaker::Describe(std::string& records) const {
  State& state = *state_;
  if (state.last_id == 0) return;
  const ErrnoKeeper errno_keeper;
  StackRecords stack(records);
  for (const uintptr_t address : state.native.Unwind())
    stack.AddNative(address, state.native.ModuleOf(address));
  stack.Finish(state.last_id);
}

std::shared_ptr<const LentFrames> StackTaker::LendPythonFrames() { return nullptr; }

}  // namespace vramtrace
