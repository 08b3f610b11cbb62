// PyTorch's calls are always passed on, so that its own profiler sees what it would without us.
#include <unwind.h>

#include <cstddef>

#include "shim/loader/exports.h"
#include "shim/loader/symbols.h"
#include "shim/torch/symbols.h"
#include "shim/torch/tensors.h"

namespace vramtrace {
namespace {

// c10::Device, a type and an index of one byte each, arrives in one register.
using Device = uint64_t;
bool IsCuda(Device device) { return (device & 0xff) == 1; }
int IndexOf(Device device) { return static_cast<int8_t>(device >> 8); }

template <class Function>
Function* Real(const char* name, const void* caller, std::string_view home) {
  return reinterpret_cast<Function*>(HiddenCache::Find(name, caller, home));
}

void OnUsage(void* address, int64_t size, size_t allocated, size_t reserved, Device device) {
  if (IsCuda(device)) RecordTensor(address, size, IndexOf(device));
  if (auto* real = Real<decltype(OnUsage)>(VRAMTRACE_C10_USAGE, __builtin_return_address(0), kC10Library)) {
    real(address, size, allocated, reserved, device);
  }
}

void OnOutOfMemory(int64_t size, size_t allocated, size_t reserved, Device device) {
  if (IsCuda(device)) RecordTorchOom(size, IndexOf(device));
  if (auto* real =
          Real<decltype(OnOutOfMemory)>(VRAMTRACE_C10_OOM, __builtin_return_address(0), kC10Library)) {
    real(size, allocated, reserved, device);
  }
}

void OnWorkerStart(void* engine, int device, const void* queue, bool should_count) {
  BecomeBackwardWorker();
  Real<decltype(OnWorkerStart)>(VRAMTRACE_ENGINE_THREAD_INIT, __builtin_return_address(0), kTorchLibrary)(
      engine, device, queue, should_count);
}

// Returned as a std::vector is, through memory that the caller provides, and never copied on the way.
struct TensorList {
  TensorList(const TensorList&);
  void* words[3];
};

// Exceptions pass through Engine::execute. A cleanup would run them through our private copy of the unwinder,
// so this stands in as the frame's personality routine: it is told that the frame is going, and does no more.
extern "C" [[gnu::used, gnu::visibility("hidden")]] _Unwind_Reason_Code vramtrace_backward_unwound(
    int, _Unwind_Action actions, uint64_t, _Unwind_Exception*, _Unwind_Context*) {
  if ((actions & _UA_CLEANUP_PHASE) != 0) LeaveBackward();
  return _URC_CONTINUE_UNWIND;
}

template <class... Flag>
TensorList Execute(void* engine, const void* roots, const void* inputs, bool keep_graph, bool create_graph,
                   bool accumulate, const void* outputs, Flag... flag) {
  asm(".cfi_personality 0x1b, vramtrace_backward_unwound");
  struct Scope {
    Scope() { EnterBackward(); }
    ~Scope() { LeaveBackward(); }
  };
  auto* real = Real<decltype(Execute<Flag...>)>(
      sizeof...(Flag) == 0 ? VRAMTRACE_ENGINE_EXECUTE : VRAMTRACE_ENGINE_EXECUTE_WITH_FLAG,
      __builtin_return_address(0), kTorchLibrary);
  const Scope scope;
  return real(engine, roots, inputs, keep_graph, create_graph, accumulate, outputs, flag...);
}

}  // namespace

VRAMTRACE_EXPORT(VRAMTRACE_C10_USAGE, vramtrace_entry_c10_usage, &OnUsage);
VRAMTRACE_EXPORT(VRAMTRACE_C10_OOM, vramtrace_entry_c10_oom, &OnOutOfMemory);
VRAMTRACE_EXPORT(VRAMTRACE_ENGINE_THREAD_INIT, vramtrace_entry_thread_init, &OnWorkerStart);
VRAMTRACE_EXPORT(VRAMTRACE_ENGINE_EXECUTE, vramtrace_entry_execute, &Execute<>);
VRAMTRACE_EXPORT(VRAMTRACE_ENGINE_EXECUTE_WITH_FLAG, vramtrace_entry_execute_with_flag, &Execute<bool>);

}  // namespace vramtrace
