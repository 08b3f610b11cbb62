#include "shim/cuda/bookkeeping.h"

#include "collector/base/harmless.h"
#include "shim/cuda/cuda_state.h"
#include "shim/cuda/newer_cuda.h"

namespace vramtrace {
namespace {

// Runs work(CudaState&) if there is a session, and gives its result. Otherwise, or if it throws, the default.
template <class Work>
auto InSession(Work&& work) {
  using Result = std::invoke_result_t<Work, CudaState&>;
  Session* session = ActiveSession();
  if constexpr (std::is_void_v<Result>) {
    if (session != nullptr) Harmlessly([&] { work(static_cast<CudaState&>(*session->vendor)); });
  } else {
    Result result{};
    if (session != nullptr) Harmlessly([&] { result = work(static_cast<CudaState&>(*session->vendor)); });
    return result;
  }
}

// The same for a mapping and the unmapping that names the same part of the same array.
uint64_t RegionOf(const CUarrayMapInfo& mapping) {
  uint64_t key = Mix(Word(mapping.resource.array), mapping.subresourceType);
  const auto& tail = mapping.subresource.miptail;
  if (mapping.subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL)
    return Mix(Mix(key, tail.layer), tail.offset);
  const auto& tile = mapping.subresource.sparseLevel;
  for (const unsigned part : {tile.level, tile.layer, tile.offsetX, tile.offsetY, tile.offsetZ})
    key = Mix(key, part);
  return key;
}

uint64_t RequestKey(CudaState& cuda, const Event& request, CUmemoryPool pool, uint64_t address) {
  // An implicit stream has the same handle on every device.
  CUcontext context = nullptr;
  if (pool == nullptr && request.stream <= Word(CU_STREAM_PER_THREAD)) cuda.driver.current_context(&context);
  return Mix(Mix(Mix(Word(pool) + Word(context), request.stream), request.size), address);
}

}  // namespace

void AdjustForLimit(int device, size_t* free_bytes, size_t* total_bytes) noexcept {
  InSession([&](CudaState& cuda) {
    if (!cuda.session.limit) return;
    cuda.session.limit->Adjust(device != kNoDevice ? device : cuda.CurrentPlace().device, free_bytes,
                               total_bytes);
  });
}

Place CurrentPlace() noexcept {
  return InSession([](CudaState& cuda) { return cuda.CurrentPlace(); });
}

Place PlaceOnDevice(int device) noexcept {
  return {0, IsDevice(device) ? static_cast<int16_t>(device) : kNoDevice};
}

bool IsCaptured(CUstream stream) noexcept {
  return InSession([&](CudaState& cuda) {
    const bool captured = cuda.captures.IsCapturing(stream);
    if (captured) cuda.graphs.ExpectMemoryNodes();
    return captured;
  });
}

void PlaceInPool(Acquisition& allocation, CUmemoryPool pool, CUstream stream, bool is_valid) noexcept {
  InSession([&](CudaState& cuda) {
    const Pools::Pool* known = pool != nullptr ? cuda.pools.Find(pool) : nullptr;
    int16_t device = kNoDevice;
    if (known == nullptr) {
      device = cuda.contexts.OfStream(stream).device;
      if (device == kNoDevice) return;
      // The handle may be a destroyed pool's, and go to a pool of another kind or device next.
      if (pool != nullptr && !is_valid) return allocation.At({0, device});
      known = pool != nullptr ? cuda.pools.LearnUnseen(pool, device) : cuda.pools.CurrentOf(device);
    }
    // Pool blocks outlive their context, so they are given none.
    allocation.At({0, known != nullptr ? known->device.load() : device});
    allocation.event.pool = known != nullptr ? known->id.load() : Mix(Word(pool), device);
    if (known != nullptr) allocation.event.kind = known->kind;
  });
}

bool PlaceIfRepeat(Acquisition& allocation, CUmemoryPool pool, uint64_t address) noexcept {
  return InSession([&](CudaState& cuda) {
    const Pools::Pool* known = cuda.pools.CountIfRepeat(RequestKey(cuda, allocation.event, pool, address),
                                                        address, allocation.event.size);
    if (known == nullptr) return false;
    allocation.At({0, known->device});
    allocation.event.pool = known->id;
    allocation.event.kind = known->kind;
    return true;
  });
}

void ObservePoolOf(const Acquisition& allocation, CUmemoryPool pool) noexcept {
  const Event& block = allocation.event;
  InSession(
      [&](CudaState& cuda) { cuda.pools.ObserveAfter(RequestKey(cuda, block, pool, block.address), block); });
}

void BeforePoolFree(uint64_t address) noexcept {
  InSession([&](CudaState& cuda) { cuda.pools.CountFree(address); });
}

void ForgetPoolRepeats() noexcept {
  InSession([](CudaState& cuda) { cuda.pools.ForgetRepeats(); });
}

void BeforePoolsMayShrink() noexcept {
  InSession([](CudaState& cuda) { cuda.pools.ObserveRepeated(); });
}

void ObservePool(CUmemoryPool pool) noexcept {
  InSession([&](CudaState& cuda) {
    if (Pools::Pool* known = cuda.pools.Find(pool)) cuda.pools.Observe(*known);
  });
}

void ObservePoolsAfterSync() noexcept {
  InSession([](CudaState& cuda) { cuda.pools.ObserveAfterSync(); });
}

void ObserveGraphMemory(CUdevice device) noexcept {
  InSession([&](CudaState& cuda) {
    if (Pools::Pool* memory = cuda.pools.GraphMemoryOf(device)) cuda.pools.Observe(*memory);
  });
}

uint64_t LearnPool(CUmemoryPool pool, CUmemLocation location, CUmemAllocationType type) noexcept {
  uint64_t id = 0;
  InSession([&](CudaState& cuda) {
    if (const auto* known = cuda.pools.Learn(pool, PoolBlockKind(location, type), DeviceAt(location)))
      id = known->id;
  });
  return id;
}

void SetReleaseThreshold(CUmemoryPool pool, uint64_t bytes) noexcept {
  InSession([&](CudaState& cuda) {
    Pools::Pool* known = cuda.pools.Find(pool);
    if (known != nullptr && known->release_threshold.exchange(bytes) != bytes)
      cuda.pools.Observe(*known, true);
  });
}

void* BeforePoolDestroy(CUmemoryPool pool) noexcept {
  Pools::Pool* known = nullptr;
  InSession([&](CudaState& cuda) {
    if ((known = cuda.pools.Find(pool)) != nullptr) cuda.pools.Hide(*known);
  });
  return known;
}

void AfterPoolDestroy(Api api, void* hidden, CUmemoryPool pool, int result) noexcept {
  if (hidden == nullptr) return;
  InSession([&](CudaState& cuda) {
    auto& known = *static_cast<Pools::Pool*>(hidden);
    if (result != kSuccess) return cuda.pools.Unhide(known, pool);
    Event end{.address = known.id, .type = EventType::kFree, .kind = Kind::kPool};
    RecordCall(cuda.session, api, end);
    cuda.pools.Destroy(known);
  });
}

void RecordArrayMappings(Api api, const CUarrayMapInfo* mappings, unsigned count) noexcept {
  InSession([&](CudaState& cuda) {
    for (const CUarrayMapInfo& mapping : std::span(mappings, mappings != nullptr ? count : 0)) {
      const bool maps = mapping.memOperationType == CU_MEM_OPERATION_TYPE_MAP;
      Event event{.address = RegionOf(mapping),
                  .pool = Word(mapping.resource.array),
                  .handle = maps ? mapping.memHandle.memHandle : 0,
                  .type = maps ? EventType::kMap : EventType::kFree,
                  .kind = Kind::kArrayMapping};
      RecordCall(cuda.session, api, event);
    }
  });
}

void RecordExport(Api api, Kind kind, uint64_t address, uint64_t digest) noexcept {
  Event event{.address = address, .digest = digest, .type = EventType::kExport, .kind = kind};
  InSession([&](CudaState& cuda) { RecordCall(cuda.session, api, event); });
}

void BeforeBeginCapture(Acquisition& capture) noexcept {
  if (capture.session != nullptr) ++capture.session->vendor->open_captures;
}

void AfterBeginCapture(Acquisition& capture, CUstream stream, int result) noexcept {
  Session* session = capture.session;
  const bool is_ours = capture.Succeeded(result);
  if (session == nullptr) return;
  if (!is_ours) return void(--session->vendor->open_captures);
  capture.Commit(static_cast<CudaState&>(*session->vendor).captures.Begin(stream, capture.event.context));
}

// A capture that was invalidated ends with an error, and a call from the wrong thread ends none.
void AfterEndCapture(Api api, CUstream stream, bool stream_is_gone) noexcept {
  InSession([&](CudaState& cuda) {
    if (!cuda.IsAnyCaptureOpen() || (!stream_is_gone && cuda.captures.IsCapturing(stream))) return;
    Event end{.address = cuda.captures.End(stream), .type = EventType::kFree, .kind = Kind::kCapture};
    if (end.address == 0) return;
    RecordCall(cuda.session, api, end);
    cuda.pools.ObserveAll();
  });
}

void ExpectMemoryNodes() noexcept {
  InSession([](CudaState& cuda) { cuda.graphs.ExpectMemoryNodes(); });
}

void InspectGraph(CUgraphExec executable, CUgraph graph) noexcept {
  InSession([&](CudaState& cuda) { cuda.graphs.Inspect(executable, graph); });
}

void ForgetGraph(CUgraphExec executable) noexcept {
  InSession([&](CudaState& cuda) { cuda.graphs.Forget(executable); });
}

int16_t DeviceOfGraph(CUgraphExec executable) noexcept {
  int16_t device = kNoDevice;
  InSession([&](CudaState& cuda) {
    const auto effect = cuda.graphs.EffectOf(executable);
    if (effect && effect->devices.size() == 1) device = PlaceOnDevice(effect->devices[0]).device;
  });
  return device;
}

void AfterGraphUpload(CUgraphExec executable) noexcept {
  InSession([&](CudaState& cuda) {
    if (const auto effect = cuda.graphs.EffectOf(executable)) {
      for (const int device : effect->devices) ObserveGraphMemory(device);
    }
  });
}

// Its frees can wait until after the call: a graph's addresses stay its own, so no other thread gets them.
void AfterGraphLaunch(Api api, CUgraphExec executable, CUstream stream) noexcept {
  InSession([&](CudaState& cuda) {
    const auto effect = cuda.graphs.EffectOf(executable);
    if (!effect) return;
    for (const uint64_t address : effect->freed) {
      Event free{
          .address = address, .stream = Word(stream), .type = EventType::kFree, .kind = Kind::kGraphBlock};
      RecordCall(cuda.session, api, free);
    }
    for (const GraphEffect::Allocation& kept : effect->kept) {
      const Pools::Pool* memory = cuda.pools.GraphMemoryOf(kept.device);
      Event allocation{.address = kept.address,
                       .size = kept.size,
                       .pool = memory != nullptr ? memory->id.load() : 0,
                       .stream = Word(stream),
                       .device = static_cast<int16_t>(kept.device),
                       .type = EventType::kAllocate,
                       .kind = Kind::kGraphBlock};
      RecordCall(cuda.session, api, allocation);
    }
    for (const int device : effect->devices) ObserveGraphMemory(device);
  });
}

void CommitContext(Acquisition& context, const void* handle, bool is_primary) noexcept {
  const int16_t device = context.event.device;
  const Place place = is_primary ? Contexts::Primary(device) : Place{Word(handle), device};
  InSession([&](CudaState& cuda) {
    cuda.contexts.Add(handle, place);
    if (is_primary && IsDevice(device)) ++cuda.contexts.PrimaryRetains(device);
  });
  context.Commit(place.context);
}

Place PlaceOfContext(const void* handle) noexcept {
  return InSession([&](CudaState& cuda) { return cuda.contexts.Of(handle); });
}

void NoteContext(const void* handle, Place place) noexcept {
  if (place.device != kNoDevice) InSession([&](CudaState& cuda) { cuda.contexts.Add(handle, place); });
}

uint64_t UnseenCurrentContext() noexcept {
  CUcontext handle = nullptr;
  InSession([&](CudaState& cuda) {
    cuda.driver.current_context(&handle);
    if (cuda.contexts.Of(handle).device != kNoDevice) handle = nullptr;
  });
  return Word(handle);
}

void ForgetContext(const void* handle) noexcept {
  InSession([&](CudaState& cuda) { cuda.contexts.Remove(handle); });
}

void AfterContextEnd(uint64_t context) noexcept {
  InSession([&](CudaState& cuda) {
    cuda.captures.EndAllIn(context);
    cuda.pools.ForgetRepeats();
    cuda.pools.ObserveAll();
  });
}

// A retain that we did not see keeps the context, and its memory, alive past the last release that we did.
void AfterPrimaryRelease(Release& release, CUdevice device) noexcept {
  InSession([&](CudaState& cuda) {
    if (!IsDevice(device) || !release.IsRecorded() || --cuda.contexts.PrimaryRetains(device) > 0) return;
    unsigned flags = 0;
    int active = 0;
    std::atomic<int>& retains = cuda.contexts.PrimaryRetains(device);
    if (cuda.driver.primary_state(device, &flags, &active) && active != 0 && retains <= 0) {
      ++retains;
      release.Cancel();
    } else {
      AfterContextEnd(Contexts::Primary(device).context);
    }
  });
}

}  // namespace vramtrace
