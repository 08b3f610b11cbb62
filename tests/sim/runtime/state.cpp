// What happens around every runtime call: counting, the last error, and binding a primary context.
#include <atomic>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

thread_local bool per_thread_stream;
thread_local cudaError_t thread_error;
thread_local int thread_device;
std::atomic<CUcontext> retained[kMaxDevices];

// Also revives a primary context that was reset. This copy of the runtime keeps one reference at most.
CUcontext retain_primary(int device) {
  CUcontext context = nullptr;
  driver::cuDevicePrimaryCtxRetain(&context, device);
  if (retained[device].exchange(context) != nullptr) driver::cuDevicePrimaryCtxRelease(device);
  return context;
}

CUcontext current_context() {
  initialize_driver();
  CUcontext context = nullptr;
  driver::cuCtxGetCurrent(&context);
  return context;
}

int run(const Body& body) {
  try {
    body();
    return cudaSuccess;
  } catch (const Failure& failure) {
    return failure.code;
  }
}

}  // namespace

int dispatch(const EntryPoint& entry, Body body) {
  count_call(entry);
  per_thread_stream = entry.per_thread;
  int result = run(body);
  if (result == cudaErrorContextIsDestroyed) {
    // Another thread, or another copy of the runtime, has reset the device.
    result = run(Body([&] {
      retain_primary(current_device());
      body();
    }));
  }
  if (result != cudaSuccess && result != cudaErrorNotReady) thread_error = static_cast<cudaError_t>(result);
  return result;
}

int dispatch_stub(const EntryPoint& entry, int result) {
  return dispatch(entry, Body([result] { require(result == cudaSuccess, result); }));
}

bool uses_per_thread_stream() { return per_thread_stream; }

cudaError_t& last_error() { return thread_error; }

void bind_context() {
  if (current_context() == nullptr) select_device(thread_device);
}

void select_device(int device) {
  initialize_driver();
  require(device >= 0 && device < kMaxDevices, cudaErrorInvalidDevice);
  CUcontext context = retained[device];
  driver::cuCtxSetCurrent(context != nullptr ? context : retain_primary(device));
  thread_device = device;
}

int current_device() {
  int device = thread_device;
  if (current_context() != nullptr) driver::cuCtxGetDevice(&device);
  return device;
}

void reset_current_device() {
  thread_device = current_device();
  driver::cuDevicePrimaryCtxReset(thread_device);
  if (retained[thread_device].exchange(nullptr) != nullptr) driver::cuDevicePrimaryCtxRelease(thread_device);
  driver::cuCtxSetCurrent(nullptr);
}

namespace api {

void cudaSetDevice(int device) { select_device(device); }

void cudaGetDevice(int* device) { checked(device) = current_device(); }

void cudaDeviceReset() { reset_current_device(); }

void cudaInitDevice(int device, unsigned, unsigned) {
  initialize_driver();
  retain_primary(device);
}

void cudaRuntimeGetVersion(int* version) { checked(version) = kRuntimeMajor == 12 ? 12090 : 13000; }

void cudaDriverGetVersion(int* version) {
  checked(version) = 0;
  run(Body([&] { driver::cuDriverGetVersion(version); }));
}

void cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned version,
                                      unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  if (flags == cudaEnableDefault && per_thread_stream) flags = cudaEnablePerThreadDefaultStream;
  look_up(name, address, static_cast<int>(version), flags, status);
}

void cudaGetDriverEntryPoint(const char* name, void** address, unsigned long long flags,
                             cudaDriverEntryPointQueryResult* status) {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  cudaGetDriverEntryPointByVersion(name, address, version, flags, status);
}

void cudaGetDeviceProperties(cudaDeviceProp* result, int device) {
  initialize_driver();
  cudaDeviceProp& properties = checked(result) = {};
  driver::cuDeviceGetName(properties.name, sizeof properties.name, device);
  driver::cuDeviceGetUuid(&properties.uuid, device);
  driver::cuDeviceTotalMem_v2(&properties.totalGlobalMem, device);
  const auto read = [device](auto& field, int attribute) {
    int value = 0;
    driver::cuDeviceGetAttribute(&value, attribute, device);
    field = value;
  };
  for (int axis = 0; axis < 3; ++axis) {
    read(properties.maxThreadsDim[axis], cudaDevAttrMaxBlockDimX + axis);
    read(properties.maxGridSize[axis], cudaDevAttrMaxGridDimX + axis);
  }
  read(properties.major, cudaDevAttrComputeCapabilityMajor);
  read(properties.minor, cudaDevAttrComputeCapabilityMinor);
  read(properties.warpSize, cudaDevAttrWarpSize);
  read(properties.multiProcessorCount, cudaDevAttrMultiProcessorCount);
  read(properties.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock);
  read(properties.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor);
  read(properties.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor);
  read(properties.regsPerBlock, cudaDevAttrMaxRegistersPerBlock);
  read(properties.regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor);
  read(properties.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock);
  read(properties.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  read(properties.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  read(properties.totalConstMem, cudaDevAttrTotalConstantMemory);
  read(properties.memPitch, cudaDevAttrMaxPitch);
  read(properties.textureAlignment, cudaDevAttrTextureAlignment);
  read(properties.l2CacheSize, cudaDevAttrL2CacheSize);
  read(properties.pciBusID, cudaDevAttrPciBusId);
  read(properties.unifiedAddressing, cudaDevAttrUnifiedAddressing);
  read(properties.canMapHostMemory, cudaDevAttrCanMapHostMemory);
  read(properties.managedMemory, cudaDevAttrManagedMemory);
  read(properties.cooperativeLaunch, cudaDevAttrCooperativeLaunch);
  read(properties.streamPrioritiesSupported, cudaDevAttrStreamPrioritiesSupported);
  read(properties.memoryPoolsSupported, cudaDevAttrMemoryPoolsSupported);
}

}  // namespace api
}  // namespace sim
