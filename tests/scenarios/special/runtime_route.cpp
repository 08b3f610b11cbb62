// The GPU suite also builds this file with nvcc, against NVIDIA's own static and shared runtimes.
#include "tests/scenarios/special/runtime_workload.h"
#include "tests/scenarios/special/workload_totals.h"

SCENARIO(workload, kAnywhere) { ExpectWorkloadTotals(UseRuntime()); }

SCENARIO(entry_points, kAnywhere) {
  CHECK(cudaFree(nullptr));
  void* allocate = nullptr;
  void* allocate_async = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion("cuMemAlloc", &allocate, 12000, cudaEnableDefault, nullptr));
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  CHECK(
      cudaGetDriverEntryPoint("cuMemAllocAsync", &allocate_async, cudaEnablePerThreadDefaultStream, nullptr));
  CUdeviceptr address = 0;
  CHECK(reinterpret_cast<decltype(&cuMemAlloc)>(allocate)(&address, 2 * kMiB));
  CHECK(reinterpret_cast<decltype(&cuMemAllocAsync)>(allocate_async)(&address, 3 * kMiB, nullptr));
  Expect("devices.0.kinds.plain.live_bytes", 2 * kMiB);
  Expect("devices.0.pool.used_bytes", 3 * kMiB);
}
