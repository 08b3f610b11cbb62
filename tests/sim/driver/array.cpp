// Arrays and mipmapped arrays. They have a size and no contents.
#include <algorithm>
#include <bit>
#include <vector>

#include "tests/sim/driver/stream.h"
#include "tests/sim/driver/virtual_memory.h"
#include "tests/sim/machine/activity.h"

namespace sim {
namespace {

struct Array {
  const Context* context;
  CUDA_ARRAY3D_DESCRIPTOR shape;
  uint64_t bytes;
  bool mipmapped = false;
  Charge charge;  // empty if its memory comes from cuMemMapArrayAsync or from a parent
  const Array* parent = nullptr;
  std::vector<CUarray> levels;
  std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<Allocation>> tiles;
};

using Arrays = Handles<Array, CUarray>;
auto& arrays = immortal<Arrays>();

uint64_t element_bytes(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  require(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4);
  switch (shape.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return shape.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2 * shape.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4 * shape.NumChannels;
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

// Layers and the faces of a cube do not shrink from one level to the next.
bool depth_shrinks(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  return (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) == 0;
}

CUDA_ARRAY3D_DESCRIPTOR shape_of_level(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned level) {
  const auto halve = [level](size_t extent) {
    return extent == 0 ? 0 : std::max<size_t>(extent >> level, 1);
  };
  shape.Width = halve(shape.Width);
  shape.Height = halve(shape.Height);
  if (depth_shrinks(shape)) shape.Depth = halve(shape.Depth);
  return shape;
}

uint64_t bytes_of(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  uint64_t bytes = element_bytes(shape);
  for (const size_t extent : {shape.Width, shape.Height, shape.Depth}) {
    require(!__builtin_mul_overflow(bytes, std::max<size_t>(extent, 1), &bytes));
  }
  return bytes;
}

void announce(machine::Action action, const Array& array) {
  machine::announce({action, machine::MemoryKind::kArray, array.context->device, array.context->id,
                     reinterpret_cast<uint64_t>(&array), array.bytes});
}

Array& create_array(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  const Context& context = current_context();
  require(shape.Width > 0);
  forbid_unsafe_call();
  uint64_t bytes = 0;
  for (unsigned level = 0; level < levels; ++level) bytes += bytes_of(shape_of_level(shape, level));
  const bool backed = (shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) == 0;
  Array& array = arrays.add({&context, shape, bytes, false, Charge(context.device, backed ? bytes : 0)});
  if (backed) {
    add_live_bytes(context.device, bytes);
    ++books(context.device).allocations;
    announce(machine::Action::kAllocate, array);
  }
  return array;
}

void close_books(const Array& array) {
  if (array.charge.bytes() == 0) return;
  remove_live_bytes(array.context->device, array.bytes);
  ++books(array.context->device).frees;
  announce(machine::Action::kRelease, array);
}

Array& array_at(void* handle, bool mipmapped) {
  Array& array = arrays.at(static_cast<CUarray>(handle));
  require(array.mipmapped == mipmapped, CUDA_ERROR_INVALID_HANDLE);
  return array;
}

void destroy(const Array& array) {
  require(array.parent == nullptr);
  forbid_unsafe_call();
  close_books(array);
  for (CUarray level : array.levels) arrays.erase(arrays.at(level));
  arrays.erase(array);
}

void write_requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, const Array& array) {
  require((array.shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING) != 0);
  checked(requirements) = {round_up(array.bytes, kGranularity), kGranularity};
}

// Names the part of an array that a mapping covers, by its first tile.
std::pair<uint64_t, uint64_t> first_tile(const CUarrayMapInfo& request) {
  if (request.subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL) {
    return {~uint64_t{request.subresource.miptail.layer}, request.subresource.miptail.offset};
  }
  const auto& part = request.subresource.sparseLevel;
  return {uint64_t{part.level} << 48 | uint64_t{part.layer} << 24 | part.offsetZ,
          uint64_t{part.offsetY} << 32 | part.offsetX};
}

}  // namespace

void drop_arrays_of(const Context& context) {
  arrays.erase_if([&](const Array& array) {
    if (array.context == &context) close_books(array);
    return array.context == &context;
  });
}

namespace api {

void cuArray3DCreate_v2(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  require(handle != nullptr);
  *handle = Arrays::handle_of(create_array(checked(shape), 1));
}

void cuArrayCreate_v2(CUarray* handle, const CUDA_ARRAY_DESCRIPTOR* flat) {
  require(flat != nullptr);
  const CUDA_ARRAY3D_DESCRIPTOR shape{flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
  api::cuArray3DCreate_v2(handle, &shape);
}

void cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  require(handle != nullptr && shape != nullptr);
  const size_t longest = std::max({shape->Width, shape->Height, depth_shrinks(*shape) ? shape->Depth : 1});
  levels = std::max(1U, std::min<unsigned>(levels, std::bit_width(longest)));
  Array& array = create_array(*shape, levels);
  array.mipmapped = true;
  for (unsigned level = 0; level < levels; ++level) {
    const CUDA_ARRAY3D_DESCRIPTOR part = shape_of_level(*shape, level);
    array.levels.push_back(
        arrays.create({.context = array.context, .shape = part, .bytes = bytes_of(part), .parent = &array}));
  }
  *handle = reinterpret_cast<CUmipmappedArray>(&array);
}

void cuMipmappedArrayGetLevel(CUarray* level_handle, CUmipmappedArray handle, unsigned level) {
  const Array& array = array_at(handle, true);
  require(level < array.levels.size());
  checked(level_handle) = array.levels[level];
}

void cuArrayDestroy(CUarray handle) { destroy(array_at(handle, false)); }

void cuMipmappedArrayDestroy(CUmipmappedArray handle) { destroy(array_at(handle, true)); }

void cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR* shape, CUarray handle) {
  checked(shape) = array_at(handle, false).shape;
}

void cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR* flat, CUarray handle) {
  const CUDA_ARRAY3D_DESCRIPTOR& shape = array_at(handle, false).shape;
  checked(flat) = {shape.Width, shape.Height, shape.Format, shape.NumChannels};
}

void cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, CUarray handle, CUdevice) {
  write_requirements(requirements, array_at(handle, false));
}

void cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements,
                                           CUmipmappedArray handle, CUdevice) {
  write_requirements(requirements, array_at(handle, true));
}

void cuMemMapArrayAsync(CUarrayMapInfo* requests, unsigned count, CUstream stream) {
  forbid_capture_on(resolve_stream(stream));
  require(requests != nullptr);
  for (unsigned i = 0; i < count; ++i) {
    const CUarrayMapInfo& request = requests[i];
    Array& array = array_at(request.resource.array, request.resourceType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY);
    require((array.shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0);
    const bool sparse = (array.shape.Flags & CUDA_ARRAY3D_SPARSE) != 0;
    const auto tile = sparse ? first_tile(request) : std::pair<uint64_t, uint64_t>{};
    if (request.memOperationType == CU_MEM_OPERATION_TYPE_MAP) {
      array.tiles[tile] = allocation_of(request.memHandle.memHandle);
    } else {
      array.tiles.erase(tile);
    }
  }
}

}  // namespace api
}  // namespace sim
