#pragma once

#include "collector/record/recorder.h"
#include "shim/core/active_session.h"
#include "shim/core/limit.h"
#include "shim/core/vendor.h"
#include "shim/core/waiting_callers.h"

namespace vramtrace {

class Monitor;

// One process's recording, and all that its threads share. Once ActiveSession() returns it, its settings and
// pointers never change and it is never destroyed. A forked child starts a new one.
struct Session {
  // Those that each event reads come first, and share a cache line.
  alignas(64) uint64_t recorded_heaps = 0;  // A bit for each HeapId whose blocks are wanted.
  std::unique_ptr<Recorder> recorder;
  std::unique_ptr<Vendor> vendor;
  std::unique_ptr<Limit> limit;  // Null unless one is set.
  Monitor* monitor = nullptr;
  std::atomic<bool> paused{false};  // By the program: no stacks, samples, alerts or actions.
  WaitingCallers waiting_callers;
  Settings settings;
  std::vector<std::string> api_names;  // By Event::api.
  std::vector<HeapInfo> heaps;
  std::atomic<uint64_t> next_range_id{1};
  std::atomic<uint64_t> thread_names{0};
  std::atomic<uint64_t> last_oom_flush_us{0};
  std::atomic<uint64_t> last_oom_line_us{0};
  std::atomic<uint64_t> oom_lines{0};
  std::array<std::unique_ptr<StackTaker>, kMaxRings> stack_takers;  // Each goes with its ring.

  void Print(std::string_view message) const {
    if (!settings.quiet) PrintToStderr(message);
  }
};

}  // namespace vramtrace
