// What the HTML report has to draw.
#include <cstdio>

#include "scenario.h"

SCENARIO(holds_every_kind, kOnSimulator) {
  UseDevice();
  CUdeviceptr plain = 0;
  CHECK(cuMemAlloc(&plain, 2 * kMiB));  // mark: plain

  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle mapped_twice = 0;
  CUmemGenericAllocationHandle never_mapped = 0;
  CUdeviceptr addresses = 0;
  CHECK(cuMemCreate(&mapped_twice, 4 * kMiB, &properties, 0));
  CHECK(cuMemCreate(&never_mapped, 6 * kMiB, &properties, 0));
  CHECK(cuMemAddressReserve(&addresses, 8 * kMiB, 0, 0, 0));
  CHECK(cuMemMap(addresses, 4 * kMiB, 0, mapped_twice, 0));
  CHECK(cuMemMap(addresses + 4 * kMiB, 4 * kMiB, 0, mapped_twice, 0));

  CUdeviceptr kept = 0;
  CUdeviceptr freed = 0;
  CHECK(cuMemAllocAsync(&kept, kMiB, nullptr));
  CHECK(cuMemAllocAsync(&freed, 64 * kMiB, nullptr));
  CHECK(cuMemFreeAsync(freed, nullptr));
}

SCENARIO(waits_after_failing_on_the_host, kDriven) {
  UseDevice(0);
  Allocate(2 * kMiB);
  UseDevice(1);
  Allocate(4 * kMiB);
  void* pinned = nullptr;
  CHECK_FAILS(cuMemAllocHost(&pinned, 8 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  std::puts("waiting");
  std::fflush(stdout);
  std::getchar();
}
