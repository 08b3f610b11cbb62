// The runtime's memory calls whose arguments differ from the driver's.
#include <algorithm>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

CUarray_format format_of(const cudaChannelFormatDesc& channels) {
  const bool is_signed = channels.f == cudaChannelFormatKindSigned;
  if (channels.f == cudaChannelFormatKindFloat) {
    require(channels.x == 16 || channels.x == 32, cudaErrorInvalidChannelDescriptor);
    return channels.x == 16 ? CU_AD_FORMAT_HALF : CU_AD_FORMAT_FLOAT;
  }
  require(is_signed || channels.f == cudaChannelFormatKindUnsigned, cudaErrorInvalidChannelDescriptor);
  if (channels.x == 8) return is_signed ? CU_AD_FORMAT_SIGNED_INT8 : CU_AD_FORMAT_UNSIGNED_INT8;
  if (channels.x == 16) return is_signed ? CU_AD_FORMAT_SIGNED_INT16 : CU_AD_FORMAT_UNSIGNED_INT16;
  require(channels.x == 32, cudaErrorInvalidChannelDescriptor);
  return is_signed ? CU_AD_FORMAT_SIGNED_INT32 : CU_AD_FORMAT_UNSIGNED_INT32;
}

CUDA_ARRAY3D_DESCRIPTOR shape_of(const cudaChannelFormatDesc& channels, cudaExtent extent, unsigned flags) {
  unsigned count = 0;
  for (const int bits : {channels.x, channels.y, channels.z, channels.w}) count += bits > 0 ? 1 : 0;
  return {extent.width, extent.height, extent.depth, format_of(channels), count, flags};
}

// The runtime answers a request for nothing with a null pointer, where the driver refuses it.
bool prepare_allocation(void** pointer, size_t bytes) {
  require(pointer != nullptr);
  bind_context();
  if (bytes == 0) *pointer = nullptr;
  return bytes > 0;
}

CUDA_MEMCPY2D area_of(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                      size_t height) {
  return {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
          .srcDevice = reinterpret_cast<CUdeviceptr>(from),
          .srcPitch = from_pitch,
          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
          .dstDevice = reinterpret_cast<CUdeviceptr>(to),
          .dstPitch = to_pitch,
          .WidthInBytes = width,
          .Height = height};
}

}  // namespace

namespace api {

void cudaMalloc(void** pointer, size_t bytes) {
  if (prepare_allocation(pointer, bytes)) driver::cuMemAlloc_v2(pointer, bytes);
}

void cudaMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  if (prepare_allocation(pointer, bytes)) driver::cuMemAllocManaged(pointer, bytes, flags);
}

void cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  if (prepare_allocation(pointer, bytes)) driver::cuMemHostAlloc(pointer, bytes, flags);
}

void cudaMallocHost(void** pointer, size_t bytes) { cudaHostAlloc(pointer, bytes, 0); }

void cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  checked(pitch) = 0;
  if (prepare_allocation(pointer, std::min(width, height))) {
    driver::cuMemAllocPitch_v2(pointer, pitch, width, height, 4);
  }
}

void cudaMalloc3D(cudaPitchedPtr* result, cudaExtent extent) {
  cudaMallocPitch(&checked(result).ptr, &checked(result).pitch, extent.width, extent.height * extent.depth);
  result->xsize = extent.width;
  result->ysize = extent.height;
}

void cudaFree(void* pointer) {
  bind_context();
  if (pointer != nullptr) driver::cuMemFree_v2(pointer);
}

void cudaMalloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* channels, cudaExtent extent,
                       unsigned flags) {
  const CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(checked(channels), extent, flags);
  bind_context();
  driver::cuArray3DCreate_v2(array, &shape);
}

void cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* channels, size_t width, size_t height,
                     unsigned flags) {
  cudaMalloc3DArray(array, channels, {width, height, 0}, flags);
}

void cudaMallocMipmappedArray(cudaMipmappedArray_t* array, const cudaChannelFormatDesc* channels,
                              cudaExtent extent, unsigned levels, unsigned flags) {
  const CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(checked(channels), extent, flags);
  bind_context();
  driver::cuMipmappedArrayCreate(array, &shape, levels);
}

void cudaFreeArray(cudaArray_t array) {
  bind_context();
  if (array != nullptr) driver::cuArrayDestroy(array);
}

void cudaFreeMipmappedArray(cudaMipmappedArray_t array) {
  bind_context();
  if (array != nullptr) driver::cuMipmappedArrayDestroy(array);
}

void cudaExternalMemoryGetMappedMipmappedArray(cudaMipmappedArray_t* array, cudaExternalMemory_t memory,
                                               const cudaExternalMemoryMipmappedArrayDesc* request) {
  require(request != nullptr);
  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC description{
      request->offset, shape_of(request->formatDesc, request->extent, request->flags), request->numLevels};
  bind_context();
  driver::cuExternalMemoryGetMappedMipmappedArray(array, memory, &description);
}

// Writes only the fields that runtime 12's shorter structure has too.
void cudaPointerGetAttributes(cudaPointerAttributes* result, const void* pointer) {
  require(result != nullptr);
  initialize_driver();
  unsigned memory_type = 0;
  unsigned managed = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                 CU_POINTER_ATTRIBUTE_HOST_POINTER};
  void* values[] = {&memory_type, &managed, &result->device, &result->devicePointer, &result->hostPointer};
  driver::cuPointerGetAttributes(std::size(names), names, values, pointer);
  result->type = managed != 0 ? cudaMemoryTypeManaged : static_cast<cudaMemoryType>(memory_type);
}

void cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  bind_context();
  driver::cuMemcpy(to, from, bytes);
}

void cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  bind_context();
  driver::cuMemcpyAsync(to, from, bytes, stream);
}

void cudaMemcpyPeer(void* to, int, const void* from, int, size_t bytes) {
  cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}

void cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

void cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                       size_t height, cudaMemcpyKind, cudaStream_t stream) {
  const CUDA_MEMCPY2D area = area_of(to, to_pitch, from, from_pitch, width, height);
  bind_context();
  driver::cuMemcpy2DAsync_v2(&area, stream);
}

void cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                  cudaMemcpyKind kind) {
  cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr);
}

}  // namespace api
}  // namespace sim
