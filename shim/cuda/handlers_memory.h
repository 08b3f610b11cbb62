// The handlers of the calls that take and give back memory. Each is called as handler(call, arguments...),
// and serves every row of the hook table whose arguments fit it, the driver's and the runtime's alike. A
// handler always calls the real function, and reads an output only after success and if it is not null.
#pragma once

#include "collector/base/hash.h"
#include "shim/core/record.h"
#include "shim/cuda/array_size.h"
#include "shim/cuda/bookkeeping.h"
#include "shim/cuda/newer_cuda.h"

namespace vramtrace::handlers {

template <class Function>
struct Call;
template <class Result, class... Arguments>
struct Call<Result(Arguments...)> {
  Api api;
  bool per_thread;
  Result (*real)(Arguments...);

  Result IfAdmitted(Acquisition& acquisition, Arguments... arguments) const {
    return acquisition.Admit() ? real(arguments...) : static_cast<Result>(kOutOfMemory);
  }
  // In a per-thread variant, the null stream is the thread's own.
  CUstream Stream(CUstream stream) const {
    return stream == nullptr && per_thread ? CU_STREAM_PER_THREAD : stream;
  }
};

template <class... T>
auto Last(T... values) {
  return std::get<sizeof...(T) - 1>(std::tuple(values...));
}

template <class T>
uint64_t Digest(const T& shared) {
  return HashBytes({reinterpret_cast<const char*>(&shared), sizeof(shared)});
}

inline uint64_t Times(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

// The runtime answers a request for 0 bytes with a null pointer. These return whether they recorded a block.
bool CommitUnlessNull(Acquisition& acquisition, const auto* out) {
  const bool is_null = out == nullptr || Word(*out) == 0;
  is_null ? acquisition.Abandon() : acquisition.Commit(Word(*out));
  return !is_null;
}
bool Complete(Acquisition& acquisition, int result, const auto* out) {
  return acquisition.Succeeded(result) && CommitUnlessNull(acquisition, out);
}

inline constexpr auto OnlyFailures = [](auto call, auto... arguments) {
  const uint16_t failed_before = this_thread.failed_calls;
  const auto result = call.real(arguments...);
  if (static_cast<int>(result) == kOutOfMemory) [[unlikely]] {
    if (this_thread.failed_calls == failed_before) RecordFailedCall(call.api);
  }
  return result;
};

template <Kind kind>
inline constexpr auto Allocate = [](auto call, auto* out, size_t size, auto... rest) {
  Acquisition allocation(call.api, kind, size);
  const auto result = call.IfAdmitted(allocation, out, size, rest...);
  Complete(allocation, result, out);
  return result;
};

// Something whose size is unknown, or not ours to count.
template <Kind kind>
inline constexpr auto Create = [](auto call, auto* out, auto... rest) {
  Acquisition creation(call.api, kind, 0);
  const auto result = call.real(out, rest...);
  Complete(creation, result, out);
  return result;
};

template <Kind kind>
inline constexpr auto Free = [](auto call, auto handle, auto... rest) {
  Release release(call.api, kind, Word(handle));
  const auto result = call.real(handle, rest...);
  release.Finish(result);
  return result;
};

// The pitch is known only afterwards, so a limit is asked for rows of the usual alignment.
inline uint64_t LikelyPitchedBytes(uint64_t width, uint64_t rows) {
  constexpr uint64_t kUsualAlignment = 512;
  return Times(Times(width / kUsualAlignment + (width % kUsualAlignment != 0 ? 1 : 0), kUsualAlignment),
               rows);
}

inline constexpr auto AllocatePitched = [](auto call, auto* out, size_t* pitch, size_t width, size_t height,
                                           auto... rest) {
  Acquisition allocation(call.api, Kind::kPitched, LikelyPitchedBytes(width, height));
  allocation.event.requested = allocation.event.size;
  const auto result = call.IfAdmitted(allocation, out, pitch, width, height, rest...);
  if (static_cast<int>(result) == kSuccess && pitch != nullptr) allocation.event.size = *pitch * height;
  Complete(allocation, result, out);
  return result;
};

inline constexpr auto Allocate3d = [](auto call, cudaPitchedPtr* out, cudaExtent extent) {
  const uint64_t rows = Times(extent.height, extent.depth);
  Acquisition allocation(call.api, Kind::kPitched, LikelyPitchedBytes(extent.width, rows));
  allocation.event.requested = allocation.event.size;
  const auto result = call.real(out, extent);
  if (result == cudaSuccess && out != nullptr) allocation.event.size = out->pitch * rows;
  Complete(allocation, result, out != nullptr ? &out->ptr : nullptr);
  return result;
};

inline constexpr auto RegisterHost = [](auto call, void* address, size_t size, unsigned flags) {
  Acquisition registration(call.api, Kind::kRegistered, size);
  const auto result = call.IfAdmitted(registration, address, size, flags);
  Complete(registration, result, &address);
  return result;
};

inline constexpr auto GetInfo = [](auto call, size_t* free_bytes, size_t* total_bytes) {
  const CUresult result = OnlyFailures(call, free_bytes, total_bytes);
  if (result == CUDA_SUCCESS) AdjustForLimit(kNoDevice, free_bytes, total_bytes);
  return result;
};

inline constexpr auto GetTotal = [](auto call, size_t* total_bytes, CUdevice device) {
  const CUresult result = call.real(total_bytes, device);
  if (result == CUDA_SUCCESS) AdjustForLimit(device, nullptr, total_bytes);
  return result;
};

inline constexpr auto CreateArray = [](auto call, auto* out, auto... description) {
  const uint64_t bytes = ArrayBytes(description...);
  // A sparse or deferred array is no block of its own: like an imported one, it is a view of other memory.
  Acquisition allocation(call.api, bytes != 0 ? Kind::kArray : Kind::kImportedArray, bytes);
  if (bytes != 0) allocation.event.flags = flag::kEstimated;
  const auto result = call.IfAdmitted(allocation, out, description...);
  Complete(allocation, result, out);
  return result;
};

inline constexpr auto MapArrays = [](auto call, CUarrayMapInfo* mappings, unsigned count, CUstream stream) {
  const CUresult result = OnlyFailures(call, mappings, count, stream);
  if (result == CUDA_SUCCESS) RecordArrayMappings(call.api, mappings, count);
  return result;
};

inline constexpr auto IdentifyStream = [](auto call, CUstream stream, unsigned long long* id) {
  const CUresult result = call.real(stream, id);
  const bool is_named = result == CUDA_SUCCESS && stream != CU_STREAM_LEGACY;
  this_thread.identified_stream = is_named ? Word(call.Stream(stream)) : 0;
  return result;
};

inline CUmemoryPool PoolAmong(CUstream) { return nullptr; }
inline CUmemoryPool PoolAmong(CUmemoryPool pool, CUstream) { return pool; }

inline constexpr auto AllocateAsync = [](auto call, auto* out, size_t size, auto... pool_and_stream) {
  CUstream stream = call.Stream(Last(pool_and_stream...));
  if (IsCaptured(stream)) return OnlyFailures(call, out, size, pool_and_stream...);
  Acquisition allocation(call.api, Kind::kPoolBlock, size);
  allocation.event.stream = Word(stream);
  CUmemoryPool pool = PoolAmong(pool_and_stream...);
  // The runtime may have yet to make the context, and as a rule leaves the recording to the driver's hook.
  if (!call.api.is_runtime && allocation.HasLimit()) PlaceInPool(allocation, pool, stream, false);
  const auto result = call.IfAdmitted(allocation, out, size, pool_and_stream...);
  const bool is_unplaced = !call.api.is_runtime && !allocation.HasLimit();
  const bool is_repeat = is_unplaced && static_cast<int>(result) == kSuccess && out != nullptr &&
                         PlaceIfRepeat(allocation, pool, Word(*out));
  if (is_unplaced && !is_repeat) PlaceInPool(allocation, pool, stream, false);
  if (!allocation.Succeeded(result)) return result;
  if (allocation.event.pool == 0) PlaceInPool(allocation, pool, stream, true);
  if (CommitUnlessNull(allocation, out) && !is_repeat) ObservePoolOf(allocation, pool);
  return result;
};

inline constexpr auto FreeAsync = [](auto call, auto address, CUstream stream) {
  if (IsCaptured(call.Stream(stream))) return OnlyFailures(call, address, stream);
  Release release(call.api, Kind::kPoolBlock, Word(address), Word(call.Stream(stream)));
  if (release.IsRecorded()) BeforePoolFree(Word(address));
  const auto result = call.real(address, stream);
  if (static_cast<int>(result) != kSuccess) ForgetPoolRepeats();
  release.Finish(result);
  return result;
};

inline constexpr auto CreatePool = [](auto call, CUmemoryPool* out, const CUmemPoolProps* properties) {
  Acquisition creation(call.api, Kind::kPool, 0);
  if (properties != nullptr && DeviceAt(properties->location) != kNoDevice) {
    creation.At(PlaceOnDevice(DeviceAt(properties->location)));
  }
  const CUresult result = call.real(out, properties);
  if (creation.Succeeded(result) && out != nullptr && properties != nullptr) {
    creation.Commit(LearnPool(*out, properties->location, properties->allocType));
  }
  return result;
};

inline constexpr auto DestroyPool = [](auto call, CUmemoryPool pool) {
  BeforePoolsMayShrink();
  void* hidden = BeforePoolDestroy(pool);
  const CUresult result = call.real(pool);
  AfterPoolDestroy(call.api, hidden, pool, result);
  return result;
};

inline constexpr auto SetPool = [](auto call, auto... place_and_pool) {
  const CUresult result = OnlyFailures(call, place_and_pool...);
  ForgetPoolRepeats();
  return result;
};

inline constexpr auto TrimPool = [](auto call, CUmemoryPool pool, size_t bytes_to_keep) {
  BeforePoolsMayShrink();
  const auto result = call.real(pool, bytes_to_keep);
  if (static_cast<int>(result) == kSuccess) ObservePool(pool);
  return result;
};

inline constexpr auto SetPoolAttribute = [](auto call, CUmemoryPool pool, CUmemPool_attribute attribute,
                                            void* value) {
  const CUresult result = OnlyFailures(call, pool, attribute, value);
  if (result == CUDA_SUCCESS && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value != nullptr) {
    SetReleaseThreshold(pool, *static_cast<const cuuint64_t*>(value));
  }
  return result;
};

inline void LearnPoolAt(CUmemoryPool pool, CUdevice device) {
  LearnPool(pool, {CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ALLOCATION_TYPE_PINNED);
}
inline void LearnPoolAt(CUmemoryPool pool, const CUmemLocation* location, CUmemAllocationType type) {
  if (location != nullptr) LearnPool(pool, *location, type);
}

// No query tells where a pool is, so that is noted as the program asks for it.
inline constexpr auto GetPool = [](auto call, CUmemoryPool* out, auto... location) {
  const CUresult result = OnlyFailures(call, out, location...);
  if (result == CUDA_SUCCESS && out != nullptr) LearnPoolAt(*out, location...);
  return result;
};

inline constexpr auto Synchronize = [](auto call, auto... arguments) {
  BeforePoolsMayShrink();
  const CUresult result = OnlyFailures(call, arguments...);
  if (result == CUDA_SUCCESS) ObservePoolsAfterSync();
  return result;
};

inline constexpr auto CreateMemory = [](auto call, CUmemGenericAllocationHandle* out, size_t size,
                                        const CUmemAllocationProp* properties, unsigned long long flags) {
  const int device = properties != nullptr ? DeviceAt(properties->location) : kNoDevice;
  Acquisition allocation(call.api, device != kNoDevice ? Kind::kVmm : Kind::kHostVmm, size);
  allocation.At(PlaceOnDevice(device));
  const CUresult result = call.IfAdmitted(allocation, out, size, properties, flags);
  // Unlike a pointer, a handle may well be 0.
  if (allocation.Succeeded(result)) out != nullptr ? allocation.Commit(*out) : allocation.Abandon();
  return result;
};

inline constexpr auto Map = [](auto call, CUdeviceptr address, size_t size, size_t offset,
                               CUmemGenericAllocationHandle handle, unsigned long long flags) {
  Acquisition mapping(call.api, Kind::kMapping, size);
  const CUresult result = call.real(address, size, offset, handle, flags);
  if (mapping.Succeeded(result)) {
    mapping.event.type = EventType::kMap;
    mapping.event.handle = handle;
    mapping.Commit(address);
  }
  return result;
};

inline constexpr auto Unmap = [](auto call, CUdeviceptr address, size_t size) {
  Release release(call.api,
                  {.address = address, .size = size, .type = EventType::kUnmap, .kind = Kind::kMapping});
  const CUresult result = call.real(address, size);
  release.Finish(result);
  return result;
};

inline constexpr auto RetainHandle = [](auto call, CUmemGenericAllocationHandle* out, void* address) {
  Acquisition reference(call.api, Kind::kHandle, 0);
  const CUresult result = call.real(out, address);
  if (reference.Succeeded(result) && out != nullptr) {
    reference.event.type = EventType::kRetain;
    reference.event.handle = *out;
    reference.Commit(Word(address));
  }
  return result;
};

// The digest lets a report match an import to its export without the trace holding the handle itself.
inline constexpr auto ExportPointer = [](auto call, auto* shared, CUdeviceptr address) {
  const CUresult result = OnlyFailures(call, shared, address);
  if (result == CUDA_SUCCESS && shared != nullptr)
    RecordExport(call.api, Kind::kPlain, address, Digest(*shared));
  return result;
};

inline constexpr auto OpenIpc = [](auto call, auto* out, auto shared, unsigned flags) {
  Acquisition import(call.api, Kind::kImported, 0);
  import.event.digest = Digest(shared);
  const auto result = call.real(out, shared, flags);
  Complete(import, result, out);
  return result;
};

inline constexpr auto ImportPoolPointer = [](auto call, CUdeviceptr* out, CUmemoryPool pool,
                                             CUmemPoolPtrExportData* shared) {
  Acquisition import(call.api, Kind::kImported, 0);
  import.At({0, CurrentPlace().device});  // Like any pool block, it outlives the context.
  const CUresult result = call.real(out, pool, shared);
  if (result == CUDA_SUCCESS && shared != nullptr) import.event.digest = Digest(*shared);
  Complete(import, result, out);
  return result;
};

inline constexpr auto ExportHandle = [](auto call, void* shared, CUmemGenericAllocationHandle handle,
                                        auto... rest) {
  const CUresult result = OnlyFailures(call, shared, handle, rest...);
  if (result == CUDA_SUCCESS) RecordExport(call.api, Kind::kHandle, handle, 0);
  return result;
};

}  // namespace vramtrace::handlers
