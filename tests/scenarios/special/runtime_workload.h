// Every kind of allocation through the runtime, each once kept, once freed and, where it can be, once failed.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <initializer_list>

// Returns the pitched block's size, or 0 if any call gave the wrong result.
[[gnu::noinline]] static size_t UseRuntime() {
  constexpr size_t kUnit = 1 << 20;
  size_t free_bytes = 0;
  size_t total = 0;
  size_t pitch = 0;
  void* block = nullptr;
  cudaMemPool_t pool = nullptr;
  int errors = cudaMemGetInfo(&free_bytes, &total) | cudaDeviceGetDefaultMemPool(&pool, 0);
  for (const bool keep : {false, true}) {
    errors |= cudaMalloc(&block, 2 * kUnit);
    if (!keep) errors |= cudaFree(block);
    errors |= cudaMallocPitch(&block, &pitch, 1000, 100);
    if (!keep) errors |= cudaFree(block);
    errors |= cudaMallocManaged(&block, 3 * kUnit, cudaMemAttachGlobal);
    if (!keep) errors |= cudaFree(block);
    errors |= cudaMallocHost(&block, 4 * kUnit);
    if (!keep) errors |= cudaFreeHost(block);
    errors |= cudaMallocAsync(&block, 5 * kUnit, nullptr);
    if (!keep) errors |= cudaFreeAsync(block, nullptr);
    errors |= cudaMallocFromPoolAsync(&block, 6 * kUnit, pool, nullptr);
    if (!keep) errors |= cudaFreeAsync(block, nullptr);
  }
  errors |= cudaFree(nullptr) | cudaStreamSynchronize(nullptr);
  const bool fails = cudaMalloc(&block, 2 * total) == cudaErrorMemoryAllocation &&
                     cudaGetLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaSuccess;
  return errors == 0 && fails ? pitch * 100 : 0;
}
