// What the handlers do before and after the real call, where that needs the session's tables.
// None of these throws, changes errno, or does anything while there is no session.
#pragma once

#include "shim/core/operation.h"
#include "shim/cuda/contexts.h"

namespace vramtrace {

// kNoDevice is the current one.
void AdjustForLimit(int device, size_t* free_bytes, size_t* total_bytes) noexcept;
Place CurrentPlace() noexcept;
Place PlaceOnDevice(int device) noexcept;

// Pools. A captured allocation or free only adds a node to a graph.
bool IsCaptured(CUstream stream) noexcept;
// `is_valid`: the driver has accepted `pool`.
void PlaceInPool(Acquisition& allocation, CUmemoryPool pool, CUstream stream, bool is_valid) noexcept;
// Asks the driver nothing. Returns whether the same request has had the same address: see
// Pools::CountIfRepeat.
bool PlaceIfRepeat(Acquisition& allocation, CUmemoryPool pool, uint64_t address) noexcept;
void ObservePoolOf(const Acquisition& allocation, CUmemoryPool pool) noexcept;
void BeforePoolFree(uint64_t address) noexcept;
void ForgetPoolRepeats() noexcept;
void BeforePoolsMayShrink() noexcept;
void ObservePool(CUmemoryPool pool) noexcept;
void ObservePoolsAfterSync() noexcept;
void ObserveGraphMemory(CUdevice device) noexcept;
uint64_t LearnPool(CUmemoryPool pool, CUmemLocation location,
                   CUmemAllocationType type) noexcept;  // Its id, or 0.
void SetReleaseThreshold(CUmemoryPool pool, uint64_t bytes) noexcept;
void* BeforePoolDestroy(CUmemoryPool pool) noexcept;
void AfterPoolDestroy(Api api, void* hidden, CUmemoryPool pool, int result) noexcept;

void RecordArrayMappings(Api api, const CUarrayMapInfo* mappings, unsigned count) noexcept;
void RecordExport(Api api, Kind kind, uint64_t address, uint64_t digest) noexcept;

// Capture and graphs.
void BeforeBeginCapture(Acquisition& capture) noexcept;
void AfterBeginCapture(Acquisition& capture, CUstream stream, int result) noexcept;
void AfterEndCapture(Api api, CUstream stream, bool stream_is_gone) noexcept;
void ExpectMemoryNodes() noexcept;
void InspectGraph(CUgraphExec executable, CUgraph graph) noexcept;
void ForgetGraph(CUgraphExec executable) noexcept;
int16_t DeviceOfGraph(CUgraphExec executable) noexcept;  // kNoDevice unless it allocates on just one.
void AfterGraphUpload(CUgraphExec executable) noexcept;
void AfterGraphLaunch(Api api, CUgraphExec executable, CUstream stream) noexcept;

// Contexts.
void CommitContext(Acquisition& context, const void* handle, bool is_primary) noexcept;
Place PlaceOfContext(const void* handle) noexcept;
void ForgetContext(const void* handle) noexcept;
void NoteContext(const void* handle, Place place) noexcept;
uint64_t UnseenCurrentContext() noexcept;  // 0 if we saw the current context being made.
void AfterContextEnd(uint64_t context) noexcept;
void AfterPrimaryRelease(Release& release, CUdevice device) noexcept;

}  // namespace vramtrace
