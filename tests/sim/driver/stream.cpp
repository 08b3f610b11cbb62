// Streams and events.
#include "tests/sim/driver/stream.h"

#include <ctime>

namespace sim {
namespace {

struct Event {
  const Context* context;
  std::weak_ptr<Capture> capture;
  double recorded_ms = 0;
};

auto& streams = immortal<Handles<Stream, CUstream>>();
auto& events = immortal<Handles<Event, CUevent>>();
// By context and thread; the legacy stream belongs to thread 0.
auto& default_streams = immortal<std::map<std::pair<const Context*, pthread_t>, Stream>>();
uint64_t last_stream_id;

void create_stream(CUstream* handle, Context& context, unsigned flags, int priority) {
  require(handle != nullptr);
  *handle = streams.create(
      {&context, flags, priority, ++last_stream_id, false, Charge(context.device, settings().stream_bytes)});
}

Stream& uncaptured_stream(CUstream handle) {
  Stream& stream = resolve_stream(handle);
  forbid_capture_on(stream);
  return stream;
}

void check_uncaptured_event(CUevent handle) {
  if (const auto capture = events.at(handle).capture.lock()) {
    capture->invalidated = true;
    record_violation(current_entry().name, "invalidated a stream capture");
    throw Failure{CUDA_ERROR_CAPTURED_EVENT};
  }
  forbid_unsafe_call();
}

}  // namespace

Stream& resolve_stream(CUstream handle) {
  if (handle == nullptr) handle = current_entry().per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) return streams.at(handle);
  Context& context = current_context();
  const bool legacy = handle == CU_STREAM_LEGACY;
  Stream& stream = default_streams[{&context, legacy ? pthread_t{} : pthread_self()}];
  if (stream.id == 0) stream = {.context = &context, .id = ++last_stream_id, .legacy = legacy};
  return stream;
}

void drop_streams_of(const Context& context) {
  const auto drop = [&](Stream& stream) {
    if (stream.context == &context) abandon_capture(stream);
    return stream.context == &context;
  };
  streams.erase_if(drop);
  for (auto next = default_streams.begin(); next != default_streams.end();) {
    next = drop(next->second) ? default_streams.erase(next) : std::next(next);
  }
  events.erase_if([&](const Event& event) { return event.context == &context; });
}

namespace api {

void cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  create_stream(handle, current_context(), flags, priority);
}

void cuStreamCreate(CUstream* handle, unsigned flags) { create_stream(handle, current_context(), flags, 0); }

void cuGreenCtxStreamCreate(CUstream* handle, CUgreenCtx green, unsigned flags, int priority) {
  create_stream(handle, active_context(reinterpret_cast<CUcontext>(green)), flags, priority);
}

void cuStreamDestroy_v2(CUstream handle) {
  Stream& stream = streams.at(handle);
  abandon_capture(stream);
  streams.erase(stream);
}

void cuStreamGetCtx(CUstream handle, CUcontext* context) {
  checked(context) = Contexts::handle_of(*resolve_stream(handle).context);
}

void cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  api::cuStreamGetCtx(handle, context);
  if (green != nullptr) *green = nullptr;
}

void cuStreamGetFlags(CUstream handle, unsigned* flags) { checked(flags) = resolve_stream(handle).flags; }

void cuStreamGetPriority(CUstream handle, int* priority) {
  checked(priority) = resolve_stream(handle).priority;
}

void cuStreamGetDevice(CUstream handle, CUdevice* device) {
  checked(device) = uncaptured_stream(handle).context->device;
}

void cuStreamGetId(CUstream handle, unsigned long long* id) { checked(id) = uncaptured_stream(handle).id; }

void cuStreamQuery(CUstream handle) {
  uncaptured_stream(handle);
  forbid_unsafe_call();
}

void cuStreamSynchronize(CUstream handle) {
  api::cuStreamQuery(handle);
  release_idle_pool_memory();
}

void cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  Stream& stream = resolve_stream(handle);
  if (const auto capture = events.at(event).capture.lock()) join_capture(stream, capture);
}

void cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* argument, unsigned) {
  require(callback != nullptr);
  uncaptured_stream(handle);
  const Unlocked unlocked;
  callback(handle, CUDA_SUCCESS, argument);
}

void cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  require(function != nullptr);
  if (capture_work(handle, CU_GRAPH_NODE_TYPE_HOST)) return;
  const Unlocked unlocked;
  function(argument);
}

void cuEventCreate(CUevent* handle, unsigned) {
  require(handle != nullptr);
  *handle = events.create({&current_context()});
}

void cuEventDestroy_v2(CUevent handle) { events.erase(events.at(handle)); }

void cuEventRecord(CUevent handle, CUstream stream) {
  Event& event = events.at(handle);
  event.capture = resolve_stream(stream).capture;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  event.recorded_ms = static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) / 1e6;
}

void cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned) { api::cuEventRecord(handle, stream); }

void cuEventQuery(CUevent handle) { check_uncaptured_event(handle); }

void cuEventSynchronize(CUevent handle) {
  check_uncaptured_event(handle);
  release_idle_pool_memory();
}

void cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  checked(milliseconds) = static_cast<float>(events.at(end).recorded_ms - events.at(start).recorded_ms);
}

}  // namespace api
}  // namespace sim
