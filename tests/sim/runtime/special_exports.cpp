// The exports that cannot be generated: those that nvcc's output calls, those that return no status of their
// own, and those that only runtime 12 has. Compiled once for each copy of the runtime.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "sim_generated/runtime_errors.h"
#include "tests/sim/runtime/runtime.h"

namespace sim {

const int kRuntimeMajor = SIM_RUNTIME_MAJOR;

namespace api {
void cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t);
void cudaGetDeviceProperties(cudaDeviceProp*, int);
}  // namespace api

namespace {

struct CallConfiguration {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};

thread_local CallConfiguration pushed_configuration;

template <typename Callable>
int call(const EntryPoint& entry, const Callable& callable) {
  return dispatch(entry, Body(callable));
}

#if SIM_RUNTIME_MAJOR == 12
// Runtime 13 dropped eight fields from the structure. These are the runs that remain, and where they were.
void write_old_properties(char* old, const cudaDeviceProp& properties) {
  constexpr size_t kOldSize = 1032;
  constexpr struct {
    size_t from, to, old_offset;
  } kRuns[] = {
      {0, offsetof(cudaDeviceProp, multiProcessorCount), 0},
      {offsetof(cudaDeviceProp, multiProcessorCount), offsetof(cudaDeviceProp, integrated), 388},
      {offsetof(cudaDeviceProp, integrated), offsetof(cudaDeviceProp, maxTexture1D), 396},
      {offsetof(cudaDeviceProp, concurrentKernels), offsetof(cudaDeviceProp, memoryBusWidth), 576},
      {offsetof(cudaDeviceProp, memoryBusWidth), offsetof(cudaDeviceProp, localL1CacheSupported), 612},
      {offsetof(cudaDeviceProp, sharedMemPerMultiprocessor), offsetof(cudaDeviceProp, pageableMemoryAccess),
       640},
      {offsetof(cudaDeviceProp, pageableMemoryAccess), offsetof(cudaDeviceProp, cooperativeLaunch) + 4, 672},
      {offsetof(cudaDeviceProp, sharedMemPerBlockOptin), offsetof(cudaDeviceProp, deviceNumaConfig), 696},
  };
  std::memset(old, 0, kOldSize);
  for (const auto& [from, to, old_offset] : kRuns) {
    std::memcpy(old + old_offset, reinterpret_cast<const char*>(&properties) + from, to - from);
  }
}

int get_capture_info(const EntryPoint& entry, cudaStream_t stream, void* status, void* id,
                     void* graph = nullptr, void* dependencies = nullptr, void* count = nullptr) {
  return call(entry, [&] {
    bind_context();
    driver::cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, count);
  });
}
#endif

}  // namespace
}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaGetLastError() {
  count_call(EntryPoint(__func__));
  return std::exchange(last_error(), cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  count_call(EntryPoint(__func__));
  return last_error();
}

const char* cudaGetErrorName(cudaError_t error) {
  count_call(EntryPoint(__func__));
  const auto* found = std::ranges::find(kRuntimeErrors, error, &RuntimeError::code);
  return found == std::end(kRuntimeErrors) ? "unrecognized error code" : found->name;
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* name = cudaGetErrorName(error);
  return error == cudaSuccess ? "no error" : (error == cudaErrorMemoryAllocation ? "out of memory" : name);
}

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

int cudaProfilerStart() { return dispatch_stub(EntryPoint(__func__), cudaSuccess); }
int cudaProfilerStop() { return dispatch_stub(EntryPoint(__func__), cudaSuccess); }

// No device code is ever run, so there is nothing to register.
void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
void __cudaRegisterManagedVar() {}
char __cudaInitModule() { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  pushed_configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pushed_configuration.grid;
  *block = pushed_configuration.block;
  *shared_bytes = pushed_configuration.shared_bytes;
  *stream = pushed_configuration.stream;
  return cudaSuccess;
}

// The host stub serves as its own handle.
cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

int __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                       cudaStream_t stream) {
  return call(EntryPoint(__func__),
              [&] { api::cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream); });
}

int __cudaLaunchKernel_ptsz(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                            cudaStream_t stream) {
  return call(EntryPoint(__func__, 0, true),
              [&] { api::cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream); });
}

#if SIM_RUNTIME_MAJOR == 12
int cudaThreadExit() {
  return call(EntryPoint(__func__), [] { reset_current_device(); });
}

int cudaGetDeviceProperties_v2(char* old, int device) {
  return call(EntryPoint(__func__), [&] {
    cudaDeviceProp properties;
    api::cudaGetDeviceProperties(&properties, device);
    write_old_properties(&checked(old), properties);
  });
}

int cudaStreamGetCaptureInfo(cudaStream_t stream, void* status, void* id) {
  return get_capture_info(EntryPoint(__func__), stream, status, id);
}

int cudaStreamGetCaptureInfo_v2(cudaStream_t stream, void* status, void* id, void* graph, void* dependencies,
                                void* count) {
  return get_capture_info(EntryPoint(__func__), stream, status, id, graph, dependencies, count);
}

int cudaGraphAddNode(void* node, void* graph, const void* dependencies, size_t count, void* parameters) {
  return call(EntryPoint(__func__), [&] {
    bind_context();
    driver::cuGraphAddNode(node, graph, dependencies, count, parameters);
  });
}
#endif

}  // extern "C"
