// The handlers of the calls that deal in contexts, code, graphs and function pointers.
#pragma once

#include "shim/cuda/handlers_memory.h"
#include "shim/cuda/lookups.h"

namespace vramtrace::handlers {

inline constexpr auto Init = [](auto call, unsigned flags) {
  const CUresult result = call.real(flags);
  if (result == CUDA_SUCCESS) StartSession();
  return result;
};

inline CUresult LookUp(CUresult (*real)(const char*, void**, int, cuuint64_t), const char* name, void** out,
                       cuuint64_t flags) {
  return real(name, out, kNewestKnownCuda, flags);
}
inline CUresult LookUp(PFN_cuGetProcAddress_v12000 real, const char* name, void** out, cuuint64_t flags) {
  return real(name, out, kNewestKnownCuda, flags, nullptr);
}

inline constexpr auto GetProcAddress = [](auto call, const char* name, void** out, int version,
                                          cuuint64_t flags, auto... status) {
  const CUresult result = call.real(name, out, version, flags, status...);
  if (result != CUDA_SUCCESS || name == nullptr || out == nullptr || *out == nullptr) return result;
  // Past that version there may be a variant with another signature.
  void* newest_known = *out;
  if (version > kNewestKnownCuda && LookUp(call.real, name, &newest_known, flags) != CUDA_SUCCESS)
    newest_known = nullptr;
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  *out = WrapEntryPoint(name, version, per_thread, *out, newest_known);
  return result;
};

// The runtime asks the driver through our hook, so its answer is as a rule a wrapper already. If not, the
// pointer tells which variant it is.
inline constexpr auto GetEntryPoint = [](auto call, const char* name, void** out, auto... rest) {
  const cudaError_t result = call.real(name, out, rest...);
  if (result == cudaSuccess && name != nullptr && out != nullptr && *out != nullptr)
    *out = WrapByAddress(name, *out);
  return result;
};

inline constexpr auto BeginCapture = [](auto call, CUstream stream, auto... rest) {
  Acquisition capture(call.api, Kind::kCapture, 0);
  BeforeBeginCapture(capture);
  const CUresult result = call.real(stream, rest...);
  AfterBeginCapture(capture, call.Stream(stream), result);
  return result;
};

inline constexpr auto EndCapture = [](auto call, CUstream stream, auto... rest) {
  const CUresult result = OnlyFailures(call, stream, rest...);
  AfterEndCapture(call.api, call.Stream(stream), false);
  return result;
};

inline constexpr auto DestroyStream = [](auto call, CUstream stream) {
  const CUresult result = call.real(stream);
  if (result == CUDA_SUCCESS) AfterEndCapture(call.api, stream, true);
  ForgetPoolRepeats();  // Its handle may go to a stream of another device.
  return result;
};

inline constexpr auto AddNode = [](auto call, auto... arguments) {
  ExpectMemoryNodes();
  return OnlyFailures(call, arguments...);
};

inline constexpr auto Instantiate = [](auto call, CUgraphExec* out, CUgraph graph, auto... rest) {
  Acquisition creation(call.api, Kind::kGraphExec, 0);
  const CUresult result = call.real(out, graph, rest...);
  if (Complete(creation, result, out)) {
    InspectGraph(*out, graph);
    AfterGraphUpload(*out);  // A flag may have asked for one.
  }
  return result;
};

inline constexpr auto UpdateGraph = [](auto call, CUgraphExec executable, CUgraph graph, auto... rest) {
  const CUresult result = OnlyFailures(call, executable, graph, rest...);
  if (result == CUDA_SUCCESS) InspectGraph(executable, graph);
  return result;
};

// As OnlyFailures, but it is the device of the graph's memory that is full, whichever is current.
inline constexpr auto RunGraph = [](auto call, CUgraphExec executable, CUstream stream) {
  const uint16_t failed_before = this_thread.failed_calls;
  const CUresult result = call.real(executable, stream);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && this_thread.failed_calls == failed_before)
    RecordFailedCall(call.api, DeviceOfGraph(executable));
  return result;
};

inline constexpr auto UploadGraph = [](auto call, CUgraphExec executable, CUstream stream) {
  const CUresult result = RunGraph(call, executable, stream);
  if (result == CUDA_SUCCESS) AfterGraphUpload(executable);
  return result;
};

inline constexpr auto LaunchGraph = [](auto call, CUgraphExec executable, CUstream stream) {
  const uint16_t launched_before = this_thread.graph_launches;
  const CUresult result = RunGraph(call, executable, stream);
  if (result == CUDA_SUCCESS && this_thread.graph_launches++ == launched_before)
    AfterGraphLaunch(call.api, executable, call.Stream(stream));
  return result;
};

inline constexpr auto DestroyGraph = [](auto call, CUgraphExec executable) {
  ForgetGraph(executable);
  return Free<Kind::kGraphExec>(call, executable);
};

inline constexpr auto TrimGraphMemory = [](auto call, CUdevice device) {
  const CUresult result = call.real(device);
  if (result == CUDA_SUCCESS) ObserveGraphMemory(device);
  return result;
};

template <bool is_primary>
inline constexpr auto NewContext = [](auto call, CUdevice device, auto* out, auto... rest) {
  Acquisition creation(call.api, Kind::kContext, 0);
  creation.At(PlaceOnDevice(device));
  const CUresult result = call.real(out, rest...);
  if (creation.Succeeded(result) && out != nullptr) CommitContext(creation, *out, is_primary);
  return result;
};

inline constexpr auto CreateContext = [](auto call, CUcontext* out, auto... rest) {
  return NewContext<false>(call, Last(rest...), out, rest...);
};

inline constexpr auto RetainPrimary = [](auto call, CUcontext* out, CUdevice device) {
  return NewContext<true>(call, device, out, device);
};

// A green context is a share of its device's primary context, which it retains and which owns its memory.
inline constexpr auto CreateGreen = [](auto call, CUgreenCtx* out, CUdevResourceDesc resources,
                                       CUdevice device, unsigned flags) {
  return NewContext<true>(call, device, out, resources, device, flags);
};

inline constexpr auto ConvertGreen = [](auto call, CUcontext* out, CUgreenCtx green) {
  const CUresult result = OnlyFailures(call, out, green);
  if (result == CUDA_SUCCESS && out != nullptr) NoteContext(*out, PlaceOfContext(green));
  return result;
};

inline constexpr auto AttachContext = [](auto call, CUcontext* out, unsigned flags) {
  Acquisition reference(call.api, Kind::kContext, 0);
  const CUresult result = call.real(out, flags);
  if (reference.Succeeded(result)) reference.Commit(reference.event.context);
  return result;
};

inline constexpr auto DetachContext = [](auto call, CUcontext context) {
  const uint64_t id = PlaceOfContext(context).context;
  Release release(call.api, Kind::kContext, id);
  const CUresult result = call.real(context);
  release.Finish(result);
  // Only the current context can be detached, and it stops being current when it ends.
  if (result == CUDA_SUCCESS && CurrentPlace().context != id) AfterContextEnd(id);
  return result;
};

inline constexpr auto DestroyContext = [](auto call, CUcontext context) {
  const Place place = PlaceOfContext(context);
  Release release(call.api, {.address = place.context,
                             .flags = flag::kEveryReference,
                             .type = EventType::kFree,
                             .kind = Kind::kContext});
  // Beforehand, since another thread's new context may get the handle at once.
  ForgetContext(context);
  const CUresult result = call.real(context);
  release.Finish(result);
  if (result == CUDA_SUCCESS) AfterContextEnd(place.context);
  if (result != CUDA_SUCCESS) NoteContext(context, place);
  return result;
};

inline constexpr auto ReleasePrimaryOf = [](auto call, CUdevice device, auto argument) {
  Release release(call.api, Kind::kContext, Contexts::Primary(device).context);
  const CUresult result = call.real(argument);
  release.Finish(result);
  if (result == CUDA_SUCCESS) AfterPrimaryRelease(release, device);
  return result;
};

inline constexpr auto ReleasePrimary = [](auto call, CUdevice device) {
  return ReleasePrimaryOf(call, device, device);
};

inline constexpr auto DestroyGreen = [](auto call, CUgreenCtx green) {
  const Place place = PlaceOfContext(green);
  ForgetContext(green);
  const CUresult result = ReleasePrimaryOf(call, place.device, green);
  if (result != CUDA_SUCCESS) NoteContext(green, place);
  return result;
};

inline constexpr auto ResetContext = [](auto call, uint64_t context, auto... arguments) {
  Release release(call.api, {.context = context, .type = EventType::kResetContext, .kind = Kind::kContext});
  const auto result = call.real(arguments...);
  release.Finish(result);
  if (static_cast<int>(result) == kSuccess) AfterContextEnd(context);
  return result;
};

inline constexpr auto ResetPrimary = [](auto call, CUdevice device) {
  return ResetContext(call, Contexts::Primary(device).context, device);
};

// Only a context that no driver hook saw being made needs this hook to end its blocks.
inline constexpr auto ResetDevice = [](auto call) { return ResetContext(call, UnseenCurrentContext()); };

// One object per context and limit, whose stack is that of the latest change.
inline constexpr auto SetLimit = [](auto call, CUlimit limit, size_t value) {
  Acquisition change(call.api, Kind::kLimit, 0);
  const CUresult result = call.real(limit, value);
  if (change.Succeeded(result)) {
    change.event.pool = limit;
    change.event.detail = value;
    change.Commit(Mix(change.event.context, limit));
  }
  return result;
};

// Unlike a module, a library belongs to no one context.
inline constexpr auto LoadLibrary = [](auto call, CUlibrary* out, auto... rest) {
  Acquisition creation(call.api, Kind::kModule, 0);
  creation.At({0, CurrentPlace().device});
  const CUresult result = call.real(out, rest...);
  Complete(creation, result, out);
  return result;
};

}  // namespace vramtrace::handlers
