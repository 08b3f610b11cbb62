// What a process did, as the simulator saw it. It lives in a shared file mapping, so it survives SIGKILL.
// The driver and every copy of the runtime map the same file. oracle.py mirrors this layout.
#pragma once

#include <atomic>
#include <cstdint>

#include "tests/sim/common/settings.h"

namespace sim {

struct DeviceLedger {
  char uuid[48];
  uint64_t total_bytes, live_bytes, peak_bytes;
  uint64_t allocations, frees, failures;
  uint64_t pool_allocations, pool_frees, pool_used_bytes, pool_reserved_bytes;
  uint64_t graph_used_bytes, graph_reserved_bytes;
};

struct CallCounter {
  std::atomic<uint64_t> key;
  std::atomic<uint64_t> count;
  char name[80];
};

// All zeroes is a valid ledger. Only the driver, under its lock, writes the plain fields.
struct Ledger {
  static constexpr uint64_t kMaxViolations = 64;
  static constexpr uint64_t kCounters = 2048;

  std::atomic<uint64_t> pid, started_ns;
  uint64_t pinned_live_bytes, managed_live_bytes;
  uint64_t device_count, violation_count;
  DeviceLedger devices[kMaxDevices];
  char violations[kMaxViolations][128];
  CallCounter calls[kCounters];
};

// An exported function.
struct EntryPoint {
  constexpr explicit EntryPoint(const char* export_name, int first_version = 0,
                                bool per_thread_stream = false)
      : name(export_name), since(first_version), per_thread(per_thread_stream) {
    for (const char* letter = name; *letter != '\0'; ++letter) key = (key ^ *letter) * 0x100000001b3;
  }

  const char* name;
  int since;                          // the first driver version that has it
  bool per_thread;                    // stream 0 means the thread's own stream
  uint64_t key = 0xcbf29ce484222325;  // a hash of the name
};

Ledger& ledger();
void count_call(const EntryPoint& entry);
void record_violation(const char* function, const char* what);

}  // namespace sim
