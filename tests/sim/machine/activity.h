// What the driver tells a profiler. It bypasses symbol binding, so CUPTI sees calls that no interposer does.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace sim::machine {

enum class Action : uint8_t { kAllocate, kRelease, kCreatePool, kTrimPool, kDestroyPool };
enum class MemoryKind : uint8_t { kDevice, kArray, kPinned, kManaged, kStatic };

struct PoolReading {
  uint64_t handle;  // 0 if no pool is involved
  uint64_t reserved_bytes, used_bytes, release_threshold;
};

struct Activity {
  Action action;
  MemoryKind kind;
  int ordinal;
  uint64_t context_id, address, bytes;
  PoolReading pool;
};

// The listener runs under the driver's lock.
void listen(void (*listener)(const Activity&));
void announce(const Activity& activity);

}  // namespace sim::machine
#pragma GCC visibility pop
