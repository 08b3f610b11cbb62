#include "shim/cuda/array_size.h"

#include <algorithm>

namespace vramtrace {
namespace {

constexpr unsigned kMaxLevels = 32;

unsigned ElementBits(CUarray_format format, unsigned channels) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
      return 8 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
      return 16 * channels;
    case CU_AD_FORMAT_BC1_UNORM:
    case CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM:
    case CU_AD_FORMAT_BC4_SNORM:
      return 4;
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
      return 8;
    case CU_AD_FORMAT_NV12:
      return 12;
    case CU_AD_FORMAT_NV16:
    case CU_AD_FORMAT_YUY2:
      return 16;
    case CU_AD_FORMAT_P010:
    case CU_AD_FORMAT_P016:
    case CU_AD_FORMAT_Y444_PLANAR8:
    case CU_AD_FORMAT_YUV444_8bit_SemiPlanar:
      return 24;
    case CU_AD_FORMAT_Y444_PLANAR10:
    case CU_AD_FORMAT_YUV444_16bit_SemiPlanar:
      return 48;
    case CU_AD_FORMAT_Y416:
      return 64;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 32 * channels;
    default:
      return 32;
  }
}

// The runtime's flags have the driver's values.
uint64_t Bytes(unsigned element_bits, cudaExtent extent, unsigned levels, unsigned flags) {
  if ((flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool depth_shrinks = (flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) == 0;
  uint64_t elements = 0;
  for (unsigned level = 0; level < std::clamp(levels, 1U, kMaxLevels); ++level) {
    const uint64_t width = extent.width >> level;
    const uint64_t height = extent.height >> level;
    const uint64_t depth = extent.depth >> (depth_shrinks ? level : 0);
    if (level != 0 && width == 0 && height == 0 && (depth == 0 || !depth_shrinks)) break;
    elements += std::max<uint64_t>(width, 1) * std::max<uint64_t>(height, 1) * std::max<uint64_t>(depth, 1);
  }
  return elements * element_bits / 8;
}

}  // namespace

uint64_t ArrayBytes(const CUDA_ARRAY_DESCRIPTOR* array) {
  if (array == nullptr) return 0;
  return Bytes(ElementBits(array->Format, array->NumChannels), {array->Width, array->Height, 0}, 1, 0);
}

uint64_t ArrayBytes(const CUDA_ARRAY3D_DESCRIPTOR* array, unsigned levels) {
  if (array == nullptr) return 0;
  return Bytes(ElementBits(array->Format, array->NumChannels), {array->Width, array->Height, array->Depth},
               levels, array->Flags);
}

uint64_t ArrayBytes(const cudaChannelFormatDesc* format, cudaExtent extent, unsigned levels, unsigned flags) {
  return format != nullptr ? Bytes(format->x + format->y + format->z + format->w, extent, levels, flags) : 0;
}

uint64_t ArrayBytes(const cudaChannelFormatDesc* format, cudaExtent extent, unsigned flags) {
  return ArrayBytes(format, extent, 1, flags);
}

uint64_t ArrayBytes(const cudaChannelFormatDesc* format, size_t width, size_t height, unsigned flags) {
  return ArrayBytes(format, {width, height, 0}, 1, flags);
}

}  // namespace vramtrace
