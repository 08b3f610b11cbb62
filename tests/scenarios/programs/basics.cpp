// Each kind of allocation through the linked driver, and the simplest failures.
#include <csignal>

#include "scenario.h"

SCENARIO(each_kind, kAnywhere) {
  UseDevice();
  const CUdeviceptr freed = Allocate(6 * kMiB);
  Allocate(2 * kMiB);
  CUdeviceptr pitched = 0;
  size_t pitch = 0;
  CHECK(cuMemAllocPitch(&pitched, &pitch, 1000, 100, 4));
  CHECK(cuMemFree(freed));
  Expect("devices.0.live_bytes", 2 * kMiB + pitch * 100);
  Expect("devices.0.peak_bytes", 8 * kMiB + pitch * 100);
  Expect("devices.0.allocations", 3);
  Expect("devices.0.frees", 1);

  CUdeviceptr managed[2]{};
  for (CUdeviceptr& block : managed) CHECK(cuMemAllocManaged(&block, 3 * kMiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemFree(managed[0]));
  Expect("managed_live_bytes", 3 * kMiB);

  void* pinned[3]{};
  CHECK(cuMemAllocHost(&pinned[0], kMiB));
  CHECK(cuMemHostAlloc(&pinned[1], 4 * kMiB, 0));
  CHECK(cuMemHostAlloc(&pinned[2], 16 * kMiB, 0));
  CHECK(cuMemFreeHost(pinned[2]));
  Expect("pinned_live_bytes", 5 * kMiB);
}

SCENARIO(async_and_pool, kAnywhere) {
  UseDevice();
  CUstream stream = nullptr;
  CHECK(cuStreamCreate(&stream, 0));
  CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemoryPool pool = nullptr;
  CHECK(cuMemPoolCreate(&pool, &properties));
  CUdeviceptr blocks[3]{};
  CHECK(cuMemAllocAsync(&blocks[0], 5 * kMiB, stream));
  CHECK(cuMemAllocAsync(&blocks[1], 70 * kMiB, stream));
  CHECK(cuMemAllocFromPoolAsync(&blocks[2], 3 * kMiB, pool, stream));
  CHECK(cuMemFreeAsync(blocks[1], stream));
  CHECK(cuStreamSynchronize(stream));

  CUmemoryPool default_pool = nullptr;
  CHECK(cuDeviceGetDefaultMemPool(&default_pool, 0));
  uint64_t reserved = 0;
  for (CUmemoryPool each : {pool, default_pool}) {
    cuuint64_t bytes = 0;
    CHECK(cuMemPoolGetAttribute(each, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
    reserved += bytes;
  }
  Expect("devices.0.pool.allocations", 3);
  Expect("devices.0.pool.frees", 1);
  Expect("devices.0.pool.used_bytes", 8 * kMiB);
  Expect("devices.0.pool.reserved_bytes", reserved);
  Expect("devices.0.live_bytes", reserved);
  Expect("devices.0.idle_bytes", reserved - 8 * kMiB);
  Expect("devices.0.allocations", 0);
}

SCENARIO(failures, kAnywhere) {
  UseDevice();
  size_t total = 0;
  CHECK(cuDeviceTotalMem(&total, 0));
  CUdeviceptr address = 0;
  size_t pitch = 0;
  Allocate(2 * kMiB);
  CHECK_FAILS(cuMemAlloc(&address, 2 * total), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(cuMemAllocPitch(&address, &pitch, kMiB, 2 * total / kMiB, 4), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(cuMemAllocAsync(&address, 2 * total, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
  Expect("devices.0.failures", 3);
  Expect("devices.0.allocations", 1);
}

[[gnu::noinline]] void HoldWeights() {
  const Range range("weights");
  for (int layer = 0; layer < 3; ++layer) Allocate(2 * kGiB);
}

SCENARIO(fail_then_die, kDriven) {
  UseDevice();
  HoldWeights();
  const Range step("step 7");
  const Range phase("backward");
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, 3 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);  // mark: fails
  raise(SIGKILL);
}
