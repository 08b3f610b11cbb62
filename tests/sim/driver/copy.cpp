// Copies and fills. Device addresses are host addresses, so these really move bytes, except when captured.
#include <algorithm>
#include <cstring>

#include "tests/sim/driver/stream.h"

namespace sim {
namespace {

char* host(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

void copy(void* destination, const void* source, size_t bytes, CUstream stream) {
  if (capture_work(stream, CU_GRAPH_NODE_TYPE_MEMCPY) || bytes == 0) return;
  require(destination != nullptr && source != nullptr);
  const Unlocked unlocked;
  std::memmove(destination, source, bytes);
}

template <typename Value>
void fill(CUdeviceptr destination, Value value, size_t count, CUstream stream) {
  if (capture_work(stream, CU_GRAPH_NODE_TYPE_MEMSET) || count == 0) return;
  require(destination != 0);
  const Unlocked unlocked;
  if constexpr (sizeof value == 1) {
    std::memset(host(destination), value, count);
  } else {
    std::fill_n(reinterpret_cast<Value*>(destination), count, value);
  }
}

}  // namespace

namespace api {

void cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  copy(host(to), host(from), bytes, stream);
}

void cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) { copy(host(to), host(from), bytes, nullptr); }

void cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) { copy(host(to), from, bytes, nullptr); }

void cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) { copy(to, host(from), bytes, nullptr); }

void cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) { api::cuMemcpy(to, from, bytes); }

void cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes) {
  api::cuMemcpy(to, from, bytes);
}

void cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  copy(host(to), from, bytes, stream);
}

void cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  copy(to, host(from), bytes, stream);
}

void cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  api::cuMemcpyAsync(to, from, bytes, stream);
}

void cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
                       CUstream stream) {
  api::cuMemcpyAsync(to, from, bytes, stream);
}

void cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* request, CUstream stream) {
  const CUDA_MEMCPY2D& area = checked(request);
  if (capture_work(stream, CU_GRAPH_NODE_TYPE_MEMCPY)) return;
  if (area.srcMemoryType == CU_MEMORYTYPE_ARRAY || area.dstMemoryType == CU_MEMORYTYPE_ARRAY) return;
  const char* from = area.srcMemoryType == CU_MEMORYTYPE_HOST ? static_cast<const char*>(area.srcHost)
                                                              : host(area.srcDevice);
  char* to =
      area.dstMemoryType == CU_MEMORYTYPE_HOST ? static_cast<char*>(area.dstHost) : host(area.dstDevice);
  const Unlocked unlocked;
  for (size_t row = 0; row < area.Height; ++row) {
    std::memmove(to + (area.dstY + row) * area.dstPitch + area.dstXInBytes,
                 from + (area.srcY + row) * area.srcPitch + area.srcXInBytes, area.WidthInBytes);
  }
}

void cuMemcpy2D_v2(const CUDA_MEMCPY2D* request) { api::cuMemcpy2DAsync_v2(request, nullptr); }

void cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D* request) { api::cuMemcpy2DAsync_v2(request, nullptr); }

void cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) { fill(to, value, count, nullptr); }

void cuMemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) { fill(to, value, count, nullptr); }

void cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) { fill(to, value, count, nullptr); }

void cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  fill(to, value, count, stream);
}

void cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  fill(to, value, count, stream);
}

void cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  fill(to, value, count, stream);
}

// Managed memory has no residency here, so these only check their stream.

void cuMemPrefetchBatchAsync(CUdeviceptr*, size_t*, size_t, CUmemLocation*, size_t*, size_t,
                             unsigned long long, CUstream stream) {
  resolve_stream(stream);
}

void cuMemDiscardBatchAsync(CUdeviceptr*, size_t*, size_t, unsigned long long, CUstream stream) {
  resolve_stream(stream);
}

void cuMemDiscardAndPrefetchBatchAsync(CUdeviceptr*, size_t*, size_t, CUmemLocation*, size_t*, size_t,
                                       unsigned long long, CUstream stream) {
  resolve_stream(stream);
}

}  // namespace api
}  // namespace sim
