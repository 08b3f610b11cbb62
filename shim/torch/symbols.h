// The PyTorch functions that the shim stands in front of. A mangled name carries its signature, so a release
// that changes one simply goes unhooked.
#pragma once

#include <string_view>

#define VRAMTRACE_C10_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define VRAMTRACE_C10_OOM "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define VRAMTRACE_ENGINE_EXECUTE \
  "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"
#define VRAMTRACE_ENGINE_EXECUTE_WITH_FLAG VRAMTRACE_ENGINE_EXECUTE "b"

#define VRAMTRACE_ENGINE_THREAD_INIT \
  "_ZN5torch8autograd6Engine11thread_initEiRKSt10shared_ptrINS0_10ReadyQueueEEb"

namespace vramtrace {

inline constexpr std::string_view kC10Library = "libc10";
inline constexpr std::string_view kTorchLibrary = "libtorch";

// Empty unless the shim exports the name.
inline std::string_view HomeOfTorchExport(const char* symbol) {
  if (symbol[0] != '_' || symbol[1] != 'Z') return {};
  const std::string_view name = symbol;
  if (name == VRAMTRACE_C10_USAGE || name == VRAMTRACE_C10_OOM) return kC10Library;
  return name == VRAMTRACE_ENGINE_EXECUTE || name == VRAMTRACE_ENGINE_EXECUTE_WITH_FLAG ||
                 name == VRAMTRACE_ENGINE_THREAD_INIT
             ? kTorchLibrary
             : "";
}

}  // namespace vramtrace
