// Short forms of the calls whose arguments would otherwise hide what a scenario is about.
#pragma once

#include "scenario.h"

inline CUstream NewStream(unsigned flags = CU_STREAM_DEFAULT) {
  CUstream stream = nullptr;
  CHECK(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUmemLocation OnDevice(int device = 0) { return {CU_MEM_LOCATION_TYPE_DEVICE, device}; }
inline constexpr CUmemLocation kOnHost{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};

inline CUmemoryPool NewPool(CUmemLocation location = OnDevice(),
                            CUmemAllocationHandleType sharing = CU_MEM_HANDLE_TYPE_NONE) {
  const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, sharing, location};
  CUmemoryPool pool = nullptr;
  CHECK(cuMemPoolCreate(&pool, &properties));
  return pool;
}

inline uint64_t ReservedBy(CUmemoryPool pool) {
  cuuint64_t bytes = 0;
  CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
  return bytes;
}

inline uint64_t GraphReserve() {
  cuuint64_t bytes = 0;
  CHECK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
  return bytes;
}

// From the stream's current pool, unless one is given.
inline CUdeviceptr AllocateOn(CUstream stream, size_t bytes, CUmemoryPool pool = nullptr) {
  CUdeviceptr address = 0;
  CHECK(pool != nullptr ? cuMemAllocFromPoolAsync(&address, bytes, pool, stream)
                        : cuMemAllocAsync(&address, bytes, stream));
  return address;
}

inline CUmemGenericAllocationHandle NewMemory(size_t bytes, CUmemLocation location = OnDevice(),
                                              CUmemAllocationHandleType sharing = CU_MEM_HANDLE_TYPE_NONE) {
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, sharing, location};
  CUmemGenericAllocationHandle handle = 0;
  CHECK(cuMemCreate(&handle, bytes, &properties, 0));
  return handle;
}

inline CUdeviceptr ReserveAddresses(size_t bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

inline CUgraphExec Instantiated(CUgraph graph, unsigned long long flags = 0) {
  CUgraphExec executable = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, flags));
  return executable;
}

template <class Work>
CUgraph Captured(CUstream stream, Work&& work) {
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  work();
  CHECK(cuStreamEndCapture(stream, &graph));
  return graph;
}

// Calls an export that cuda.h hides behind a newer variant, or gives other parameters.
#define OLD_VARIANT(name, ...) extern "C" CUresult old_##name(__VA_ARGS__) asm(#name)
