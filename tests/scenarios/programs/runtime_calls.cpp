// The runtime's forms of the calls. Each must count once, whether or not the driver's hooks see it too.
#include <cuda_runtime_api.h>

#include "scenario.h"

namespace {

constexpr cudaChannelFormatDesc kFloats{32, 0, 0, 0, cudaChannelFormatKindFloat};

// One of each kind: 4 MiB on the device in three blocks, 3 MiB in three arrays, 1 MiB managed and 3 MiB
// pinned.
struct Everything {
  Everything() {
    size_t pitch = 0;
    CHECK(cudaMalloc(&plain, 2 * kMiB));
    CHECK(cudaMallocPitch(&pitched, &pitch, 1024, 1024));
    CHECK(cudaMalloc3D(&volume, {1024, 32, 32}));
    CHECK(cudaMallocArray(&arrays[0], &kFloats, 512, 512));
    CHECK(cudaMalloc3DArray(&arrays[1], &kFloats, {64, 64, 64}));
    CHECK(cudaMallocMipmappedArray(&mipmapped, &kFloats, {512, 512, 0}, 1));
    CHECK(cudaMallocManaged(&managed, kMiB));
    CHECK(cudaMallocHost(&pinned[0], kMiB));
    CHECK(cudaHostAlloc(&pinned[1], kMiB, 0));
    CHECK(cudaHostRegister(registered, kMiB, 0));
  }

  void Free() const {
    for (void* block : {plain, pitched, volume.ptr, managed}) CHECK(cudaFree(block));
    for (cudaArray_t array : arrays) CHECK(cudaFreeArray(array));
    CHECK(cudaFreeMipmappedArray(mipmapped));
    for (void* block : pinned) CHECK(cudaFreeHost(block));
    CHECK(cudaHostUnregister(registered));
  }

  void *plain{}, *pitched{}, *managed{}, *pinned[2]{};
  void* registered = std::aligned_alloc(kMiB, kMiB);
  cudaPitchedPtr volume{};
  cudaArray_t arrays[2]{};
  cudaMipmappedArray_t mipmapped{};
};

}  // namespace

SCENARIO(every_kind, kAnywhere) {
  CHECK(cudaInitDevice(0, 0, 0));
  CHECK(cudaSetDevice(0));
  Everything().Free();
  const Everything kept;
  Expect("devices.0.live_bytes", 7 * kMiB);
  Expect("devices.0.allocations", 12);
  Expect("devices.0.frees", 6);
  Expect("managed_live_bytes", kMiB);
  Expect("pinned_live_bytes", 3 * kMiB);
}

SCENARIO(reset, kAnywhere) {
  const Everything dropped;
  CHECK(cudaDeviceReset());
  void* block = nullptr;
  CHECK(cudaMalloc(&block, 2 * kMiB));
  Expect("devices.0.live_bytes", 2 * kMiB);
  Expect("devices.0.frees", 6);
  Expect("managed_live_bytes", 0);
}

SCENARIO(nothing_and_too_much, kAnywhere) {
  void* block = nullptr;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  CHECK(cudaFree(nullptr));
  CHECK(cudaMalloc(&block, 0));
  CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  CHECK_FAILS(cudaMalloc(&block, 2 * total_bytes), cudaErrorMemoryAllocation);
  CHECK(cudaMalloc(&block, 2 * kMiB));
  CHECK_FAILS(cudaGetLastError(), cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError());
  Expect("devices.0.failures", 1);
  Expect("devices.0.allocations", 1);
}

SCENARIO(pools, kAnywhere) {
  cudaMemPool_t pool = nullptr;
  void* blocks[2]{};
  CHECK(cudaMallocAsync(&blocks[0], 3 * kMiB, nullptr));
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  CHECK(cudaMallocFromPoolAsync(&blocks[1], 200 * kMiB, pool, nullptr));
  CHECK(cudaFreeAsync(blocks[1], nullptr));
  CHECK(cudaStreamSynchronize(nullptr));
  CHECK(cudaMemPoolTrimTo(pool, 0));
  uint64_t reserved = 0;
  CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
  Expect("devices.0.pool.allocations", 2);
  Expect("devices.0.pool.used_bytes", 3 * kMiB);
  Expect("devices.0.live_bytes", reserved);
}

SCENARIO(ipc, kOnSimulator) {
  void* block = nullptr;
  cudaIpcMemHandle_t shared{};
  CHECK(cudaMalloc(&block, 2 * kMiB));
  CHECK(cudaIpcGetMemHandle(&shared, block));
  for (int i = 0; i < 2; ++i) CHECK(cudaIpcOpenMemHandle(&block, shared, cudaIpcMemLazyEnablePeerAccess));
  for (int i = 0; i < 2; ++i) CHECK(cudaIpcCloseMemHandle(block));
  Expect("devices.0.live_bytes", 2 * kMiB);
  Expect("devices.0.kinds.imported.allocations", 1);
  Expect("devices.0.kinds.imported.frees", 1);
}

SCENARIO(capture, kAnywhere) {
  void* blocks[2]{};
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  for (void*& block : blocks) CHECK(cudaMallocAsync(&block, 4 * kMiB, cudaStreamPerThread));
  CHECK(cudaFreeAsync(blocks[0], cudaStreamPerThread));
  CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CHECK(cudaGraphLaunch(executable, cudaStreamPerThread));
  CHECK(cudaDeviceSynchronize());
  Expect("devices.0.graph.used_bytes", 4 * kMiB);
  Expect("devices.0.graph.allocations", 1);
}

SCENARIO(entry_points, kAnywhere) {
  CHECK(cudaFree(nullptr));
  void* found[2]{};
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  CHECK(cudaGetDriverEntryPoint("cuMemAlloc", &found[0], cudaEnableDefault));
  CHECK(cudaGetDriverEntryPointByVersion("cuMemAlloc", &found[1], 12000, cudaEnableDefault));
  CUdeviceptr address = 0;
  for (void* allocate : found) CHECK(reinterpret_cast<decltype(&cuMemAlloc)>(allocate)(&address, 2 * kMiB));
  Expect("devices.0.live_bytes", 4 * kMiB);
}
