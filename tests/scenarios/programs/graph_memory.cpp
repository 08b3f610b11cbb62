// Stream capture and graph memory, and the calls that only matter when they fail.
#include <thread>

#include "memory_helpers.h"

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
OLD_VARIANT(cuStreamBeginCapture_ptsz, CUstream);
#define old_cuStreamBeginCapture old_cuStreamBeginCapture_ptsz
#else
OLD_VARIANT(cuStreamBeginCapture, CUstream);
#endif
OLD_VARIANT(cuGraphAddNode, CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraphNodeParams*);
OLD_VARIANT(cuGraphInstantiate, CUgraphExec*, CUgraph, CUgraphNode*, char*, size_t);
OLD_VARIANT(cuGraphInstantiate_v2, CUgraphExec*, CUgraph, CUgraphNode*, char*, size_t);
OLD_VARIANT(cuGraphExecUpdate, CUgraphExec, CUgraph, CUgraphNode*, CUgraphExecUpdateResult*);
OLD_VARIANT(cuStreamDestroy, CUstream);

namespace {

constexpr CUmemPoolProps kOnFirstDevice{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

CUgraph NewGraph() {
  CUgraph graph = nullptr;
  CHECK(cuGraphCreate(&graph, 0));
  return graph;
}

void Launch(CUgraphExec executable, CUstream stream) {
  CHECK(cuGraphLaunch(executable, stream));
  CHECK(cuStreamSynchronize(stream));
}

void ExpectGraphMemory(uint64_t used_bytes, uint64_t allocations) {
  Expect("devices.0.graph.used_bytes", used_bytes);
  Expect("devices.0.graph.allocations", allocations);
  Expect("devices.0.graph.reserved_bytes", GraphReserve());
  Expect("devices.0.live_bytes", GraphReserve());
}

}  // namespace

SCENARIO(captured_and_never_launched, kAnywhere) {
  UseDevice();
  CUstream stream = NewStream();
  Instantiated(Captured(stream, [&] { AllocateOn(stream, 64 * kMiB); }));
  Expect("devices.0.peak_bytes", GraphReserve());
  Expect("devices.0.kinds.capture.frees", 1);
}

SCENARIO(alive_at_each_launch, kAnywhere) {
  UseDevice();
  CUstream stream = NewStream();
  CUdeviceptr kept = 0;
  CUgraph graph = Captured(stream, [&] {
    CHECK(cuMemFreeAsync(AllocateOn(stream, 100 * kMiB), stream));
    kept = AllocateOn(stream, 8 * kMiB);
  });
  CUgraphExec executable = Instantiated(graph);
  Launch(executable, stream);
  CHECK(cuMemFree(kept));
  Launch(executable, stream);
  CHECK(cuMemFreeAsync(kept, stream));
  Launch(executable, stream);
  CHECK(cuGraphExecDestroy(executable));
  CHECK(cuGraphDestroy(graph));
  CHECK(cuDeviceGraphMemTrim(0));
  ExpectGraphMemory(8 * kMiB, 3);
}

SCENARIO(freed_by_relaunch_or_another_graph, kAnywhere) {
  UseDevice();
  CUstream stream = NewStream();
  CUgraphExec relaunched = Instantiated(Captured(stream, [&] { AllocateOn(stream, 4 * kMiB); }),
                                        CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  for (int i = 0; i < 3; ++i) Launch(relaunched, stream);

  CUgraph allocating = NewGraph();
  CUgraph freeing = NewGraph();
  CUgraphNode node = nullptr;
  CUDA_MEM_ALLOC_NODE_PARAMS allocation{.poolProps = kOnFirstDevice, .bytesize = 32 * kMiB};
  CHECK(cuGraphAddMemAllocNode(&node, allocating, nullptr, 0, &allocation));
  CHECK(cuGraphAddMemFreeNode(&node, freeing, nullptr, 0, allocation.dptr));
  Launch(Instantiated(allocating), stream);
  Launch(Instantiated(freeing), stream);
  ExpectGraphMemory(4 * kMiB, 4);
}

SCENARIO(generic_and_nested_nodes, kOnSimulator) {
  UseDevice();
  CUgraph parent = NewGraph();
  CUgraph child = NewGraph();
  CUgraphNode node = nullptr;
  CUgraphNodeParams allocation{.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
  allocation.alloc = {.poolProps = kOnFirstDevice, .bytesize = 6 * kMiB};
  CHECK(old_cuGraphAddNode(&node, parent, nullptr, 0, &allocation));
  CHECK(cuGraphAddNode(&node, child, nullptr, nullptr, 0, &allocation));
  CUgraphNodeParams nested{.type = CU_GRAPH_NODE_TYPE_GRAPH};
  nested.graph = {child, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE};
  CHECK(cuGraphAddNode(&node, parent, nullptr, nullptr, 0, &nested));
  CHECK(cuStreamBeginCaptureToGraph(CU_STREAM_PER_THREAD, parent, nullptr, nullptr, 0,
                                    CU_STREAM_CAPTURE_MODE_GLOBAL));
  AllocateOn(CU_STREAM_PER_THREAD, 2 * kMiB);
  CHECK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &parent));
  Launch(Instantiated(parent), nullptr);
  ExpectGraphMemory(14 * kMiB, 3);
}

SCENARIO(upload_reserves, kOnSimulator) {
  UseDevice();
  CUstream stream = NewStream();
  CHECK(cuGraphUpload(Instantiated(Captured(stream, [&] { AllocateOn(stream, 64 * kMiB); })), stream));
  Allocate(2 * kMiB);
  CHECK(cuDeviceGraphMemTrim(0));
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS upload{.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD, .hUploadStream = stream};
  CHECK(cuGraphInstantiateWithParams(&executable, Captured(stream, [&] { AllocateOn(stream, 8 * kMiB); }),
                                     &upload));
  Expect("devices.0.peak_bytes", 66 * kMiB);
  Expect("devices.0.idle_bytes", 8 * kMiB);
}

SCENARIO(executables, kOnSimulator) {
  UseDevice();
  CUgraph graph = NewGraph();
  CUgraphExec executable = nullptr;
  for (int i = 0; i < 570; ++i)
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));  // mark: leaks executables
  CUgraphExecUpdateResultInfo outcome{};
  cuGraphExecUpdate(executable, graph, &outcome);
  old_cuGraphExecUpdate(executable, graph, &outcome.errorNode, &outcome.result);
  for (auto instantiate : {old_cuGraphInstantiate, old_cuGraphInstantiate_v2}) {
    CHECK(instantiate(&executable, graph, nullptr, nullptr, 0));
    CHECK(cuGraphExecDestroy(executable));
  }
  Expect("devices.0.kinds.graph_exec.allocations", 572);
  Expect("devices.0.kinds.graph_exec.frees", 2);
}

// Any query that the shim made at the wrong moment would invalidate the capture.
SCENARIO(others_work_during_a_global_capture, kAnywhere) {
  CUcontext context = UseDevice();
  CUstream captured = NewStream(CU_STREAM_NON_BLOCKING);
  CUstream other = NewStream(CU_STREAM_NON_BLOCKING);
  CUmemoryPool pool = NewPool();
  CHECK(cuMemFreeAsync(AllocateOn(other, kMiB, pool), other));
  Captured(captured, [&] {
    CHECK(cuMemFreeAsync(AllocateOn(captured, kMiB), captured));
    std::thread([&] {
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      CHECK(cuCtxSetCurrent(context));
      CHECK(cuThreadExchangeStreamCaptureMode(&mode));
      AllocateOn(other, 300 * kMiB, pool);
      Allocate(2 * kMiB);
    }).join();
  });
  Expect("devices.0.pool.used_bytes", 300 * kMiB);
  Expect("devices.0.live_bytes", ReservedBy(pool) + 2 * kMiB);
}

SCENARIO(failure_during_a_capture, kOnSimulator) {
  UseDevice();
  CUstream captured = NewStream();
  CUstream other = NewStream();
  AllocateOn(other, kMiB);
  Captured(captured, [&] {
    CUdeviceptr address = 0;
    CHECK_FAILS(cuMemAllocAsync(&address, 100 * kGiB, other), CUDA_ERROR_OUT_OF_MEMORY);
    AllocateOn(other, 100 * kMiB);
  });
  Expect("devices.0.failures", 1);
}

// While a capture seems open, no reserve is read.
SCENARIO(captures_that_end_oddly, kOnSimulator) {
  UseDevice();
  CUstream streams[] = {NewStream(), NewStream()};
  CUgraph graph = nullptr;
  CHECK_FAILS(old_cuStreamBeginCapture(CU_STREAM_LEGACY), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(old_cuStreamBeginCapture(streams[0]));
  std::thread([&] {
    CHECK_FAILS(cuStreamEndCapture(streams[0], &graph), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }).join();
  CHECK(cuStreamDestroy(streams[0]));
  CHECK(cuStreamBeginCapture(streams[1], CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(old_cuStreamDestroy(streams[1]));

  CHECK(cuStreamBeginCapture(NewStream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(cuDevicePrimaryCtxReset(0));
  UseDevice();
  CUcontext detached = nullptr;
  CHECK(cuCtxCreate(&detached, nullptr, 0, 0));
  CHECK(cuStreamBeginCapture(NewStream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  CHECK(cuCtxDetach(detached));

  CUmemoryPool pool = NewPool();
  AllocateOn(nullptr, kMiB, pool);
  Expect("devices.0.live_bytes", ReservedBy(pool));
  Expect("devices.0.kinds.capture.frees", 4);
}

SCENARIO(null_stream_under_capture, kAnywhere) {
  UseDevice();
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  CUstream stream = nullptr;
#else
  CUstream stream = CU_STREAM_PER_THREAD;
#endif
  Launch(Instantiated(Captured(stream, [&] { AllocateOn(stream, 2 * kMiB); })), stream);
  ExpectGraphMemory(2 * kMiB, 1);
}

// Each of these takes memory of the simulator's, if its settings say so.
SCENARIO(full_device, kDriven) {
  UseDevice();
  CUmodule module = nullptr;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUstream stream = NewStream();
  CHECK(cuModuleLoadData(&module, ""));
  CHECK(cuLibraryLoadData(&library, "", nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK(cuLibraryGetKernel(&kernel, library, "step"));
  CUgraphExec hungry = Instantiated(Captured(stream, [&] { AllocateOn(stream, kGiB); }));
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  CHECK(cuMemGetInfo(&free_bytes, &total_bytes));
  Allocate(free_bytes);

  // On a thread of its own, each failure is an incident.
  CUcontext context = nullptr;
  CHECK(cuCtxGetCurrent(&context));
#define FAILS(call)                              \
  std::thread([&] {                              \
    CHECK(cuCtxSetCurrent(context));             \
    CHECK_FAILS(call, CUDA_ERROR_OUT_OF_MEMORY); \
    std::printf("fails %s\n", #call);            \
  }).join()
  CUfunction function = nullptr;
  CUdeviceptr address = 0;
  CUgraphExec executable = nullptr;
  CUcontext second = nullptr;
  const CUlaunchConfig configuration{};
  FAILS(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  FAILS(cuLaunchKernelEx(&configuration, function, nullptr, nullptr));
  FAILS(cuLaunchCooperativeKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr));
  FAILS(cuModuleGetFunction(&function, module, "step"));
  FAILS(cuKernelGetFunction(&function, kernel));
  FAILS(cuLibraryGetModule(&module, library));
  FAILS(cuLibraryGetGlobal(&address, nullptr, library, "table"));
  FAILS(cuModuleLoadData(&module, ""));
  FAILS(cuStreamCreate(&stream, 0));
  FAILS(cuStreamCreateWithPriority(&stream, 0, 0));
  FAILS(cuGraphInstantiateWithFlags(&executable, NewGraph(), 0));
  FAILS(cuGraphUpload(hungry, stream));
  FAILS(cuGraphLaunch(hungry, stream));
  FAILS(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 16 * kKiB));
  FAILS(cuCtxCreate(&second, nullptr, 0, 0));
}

SCENARIO(a_stream_keeps_its_id, kAnywhere) {
  UseDevice();
  CUstream streams[] = {NewStream(), NewStream()};
  unsigned long long ids[3]{};
  for (const int i : {0, 1, 2}) CHECK(cuStreamGetId(streams[i % 2], &ids[i]));
  CHECK(ids[0] == ids[1] || ids[0] != ids[2]);
}
