#pragma once

#include "tests/scenarios/programs/scenario.h"

// What the runtime's workload, or its twin for the driver, leaves behind after running `times` times.
inline void ExpectWorkloadTotals(size_t pitched_bytes, uint64_t times = 1) {
  CHECK(pitched_bytes == 0);
  Expect("devices.0.allocations", 4 * times);
  Expect("devices.0.frees", 2 * times);
  Expect("devices.0.failures", times);
  Expect("devices.0.kinds.plain.live_bytes", 2 * kMiB * times);
  Expect("devices.0.kinds.pitched.live_bytes", pitched_bytes * times);
  Expect("devices.0.pool.allocations", 4 * times);
  Expect("devices.0.pool.frees", 2 * times);
  Expect("devices.0.pool.used_bytes", 11 * kMiB * times);
  Expect("managed_live_bytes", 3 * kMiB * times);
  Expect("pinned_live_bytes", 4 * kMiB * times);
}
