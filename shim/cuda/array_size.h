// The driver does not say what an array takes, so this is its elements alone, without padding.
#pragma once

#include <driver_types.h>

#include <cstdint>

#include "shim/cuda/headers.h"

namespace vramtrace {

// Sparse and deferred arrays take nothing: their memory is mapped in later. A null description gives 0.
uint64_t ArrayBytes(const CUDA_ARRAY_DESCRIPTOR* array);
uint64_t ArrayBytes(const CUDA_ARRAY3D_DESCRIPTOR* array, unsigned levels = 1);
uint64_t ArrayBytes(const cudaChannelFormatDesc* format, size_t width, size_t height, unsigned flags);
uint64_t ArrayBytes(const cudaChannelFormatDesc* format, cudaExtent extent, unsigned flags);
uint64_t ArrayBytes(const cudaChannelFormatDesc* format, cudaExtent extent, unsigned levels, unsigned flags);

}  // namespace vramtrace
