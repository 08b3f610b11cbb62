// Stream capture, and the calls that break it.
#include <set>

#include "tests/sim/driver/graph.h"
#include "tests/sim/driver/stream.h"

namespace sim {
namespace {

auto& capturing_streams = immortal<std::set<Stream*>>();
uint64_t last_capture_id;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <typename Predicate>
void fail_if_captured(Predicate forbids, int error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
  bool forbidden = false;
  for (Stream* stream : capturing_streams) {
    if (forbids(*stream)) forbidden = stream->capture->invalidated = true;
  }
  if (!forbidden) return;
  record_violation(current_entry().name, "invalidated a stream capture");
  throw Failure{error};
}

// The legacy stream waits for every blocking stream of its context.
bool waits_for(const Stream& waiter, const Stream& other) {
  return waiter.legacy && other.context == waiter.context && (other.flags & CU_STREAM_NON_BLOCKING) == 0;
}

void forbid_implicit_dependency(const Stream& stream) {
  fail_if_captured([&](const Stream& other) { return waits_for(stream, other); },
                   CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void begin_capture(CUstream handle, Graph* graph, CUstreamCaptureMode mode) {
  Stream& stream = resolve_stream(handle);
  require(!stream.legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(stream.capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
  join_capture(stream,
               std::make_shared<Capture>(Capture{graph != nullptr ? graph : &create_graph(), graph == nullptr,
                                                 mode, pthread_self(), &stream, ++last_capture_id}));
}

Capture close_capture(Stream& origin) {
  const std::shared_ptr<Capture> capture = origin.capture;
  std::erase_if(capturing_streams, [&](Stream* stream) {
    if (stream->capture == capture) stream->capture.reset();
    return stream->capture == nullptr;
  });
  if (capture->invalidated && capture->owns_graph) destroy_graph(*capture->graph);
  return *capture;
}

}  // namespace

Graph* capturing_graph(Stream& stream) {
  forbid_implicit_dependency(stream);
  if (stream.capture == nullptr) return nullptr;
  require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return stream.capture->graph;
}

bool capture_work(CUstream handle, CUgraphNodeType type) {
  Graph* graph = capturing_graph(resolve_stream(handle));
  if (graph != nullptr) add_node(*graph, {.type = type});
  return graph != nullptr;
}

void forbid_unsafe_call() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  fail_if_captured([](const Stream& stream) {
    const Capture& capture = *stream.capture;
    if (pthread_equal(capture.thread, pthread_self()) != 0)
      return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void forbid_capture_on(Stream& stream) {
  fail_if_captured([&](const Stream& other) { return &other == &stream; });
  forbid_implicit_dependency(stream);
}

void forbid_captures_in(const Context& context) {
  fail_if_captured([&](const Stream& stream) { return stream.context == &context; });
}

void join_capture(Stream& stream, const std::shared_ptr<Capture>& capture) {
  require(!stream.legacy, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  require(stream.capture == nullptr || stream.capture == capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  stream.capture = capture;
  capturing_streams.insert(&stream);
}

void abandon_capture(Stream& stream) {
  if (stream.capture != nullptr && stream.capture->origin == &stream) {
    stream.capture->invalidated = true;
    close_capture(stream);
  }
  capturing_streams.erase(&stream);
}

namespace api {

void cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  begin_capture(handle, nullptr, mode);
}

void cuStreamBeginCapture(CUstream handle) { begin_capture(handle, nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL); }

void cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph, const CUgraphNode*, const CUgraphEdgeData*,
                                 size_t, CUstreamCaptureMode mode) {
  begin_capture(handle, &graph_at(graph), mode);
}

void cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  Stream& stream = resolve_stream(handle);
  require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(stream.capture->origin == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(stream.capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              pthread_equal(stream.capture->thread, pthread_self()) != 0,
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  const Capture capture = close_capture(stream);
  if (graph != nullptr) *graph = capture.invalidated ? nullptr : Graphs::handle_of(*capture.graph);
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  const Stream& stream = resolve_stream(handle);
  for (const Stream* other : capturing_streams) {
    require(!waits_for(stream, *other), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  checked(status) = stream.capture == nullptr     ? CU_STREAM_CAPTURE_STATUS_NONE
                    : stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                               const CUgraphNode** dependencies, const CUgraphEdgeData** edges,
                               size_t* count) {
  api::cuStreamIsCapturing(handle, status);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  const Capture& capture = *resolve_stream(handle).capture;
  if (id != nullptr) *id = capture.id;
  if (graph != nullptr) *graph = Graphs::handle_of(*capture.graph);
  if (dependencies != nullptr) *dependencies = nullptr;
  if (edges != nullptr) *edges = nullptr;
  if (count != nullptr) *count = 0;
}

void cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                               const CUgraphNode** dependencies, size_t* count) {
  api::cuStreamGetCaptureInfo_v3(handle, status, id, graph, dependencies, nullptr, count);
}

void cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id) {
  api::cuStreamGetCaptureInfo_v3(handle, status, id, nullptr, nullptr, nullptr, nullptr);
}

void cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { std::swap(checked(mode), thread_mode); }

}  // namespace api
}  // namespace sim
