// Kernels, streams, events and graphs, where the runtime's arguments differ from the driver's.
#include <cstddef>
#include <cstdio>
#include <cstring>

#include "tests/sim/runtime/runtime.h"

namespace sim {

// All of a program's kernels live in one library, named by the address of their host stub.
CUkernel kernel_for(const void* host_function) {
  bind_context();
  static const CUlibrary library = [] {
    CUlibrary loaded = nullptr;
    driver::cuLibraryLoadData(&loaded, "", nullptr, nullptr, 0, nullptr, nullptr, 0);
    return loaded;
  }();
  char name[32];
  std::snprintf(name, sizeof name, "kernel_%p", host_function);
  CUkernel kernel = nullptr;
  driver::cuLibraryGetKernel(&kernel, library, name);
  return kernel;
}

namespace api {

void cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                      cudaStream_t stream) {
  driver::cuLaunchKernel(kernel_for(function), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                         shared_bytes, stream, arguments, nullptr);
}

void cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                 size_t shared_bytes, cudaStream_t stream) {
  driver::cuLaunchCooperativeKernel(kernel_for(function), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                    shared_bytes, stream, arguments);
}

void cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* function, void** arguments) {
  driver::cuLaunchKernelEx(configuration, kernel_for(function), arguments, nullptr);
}

void cudaGetKernel(cudaKernel_t* kernel, const void* function) { checked(kernel) = kernel_for(function); }

void cudaGetFuncBySymbol(cudaFunction_t* result, const void* function) {
  driver::cuKernelGetFunction(result, kernel_for(function));
}

void cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  cudaFunction_t loaded = nullptr;
  cudaGetFuncBySymbol(&loaded, function);
  std::memset(&checked(attributes), 0, offsetof(cudaFuncAttributes, reserved));
  driver::cuFuncGetAttribute(&attributes->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                             loaded);
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 80;
}

void cudaStreamCreate(cudaStream_t* stream) {
  bind_context();
  driver::cuStreamCreate(stream, 0);
}

void cudaEventCreate(cudaEvent_t* event) {
  bind_context();
  driver::cuEventCreate(event, 0);
}

void cudaDeviceEnablePeerAccess(int peer, unsigned) {
  int reachable = 0;
  driver::cuDeviceCanAccessPeer(&reachable, current_device(), peer);
  require(reachable != 0, cudaErrorInvalidDevice);
}

void cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                            size_t count, const cudaKernelNodeParams* request) {
  const CUDA_KERNEL_NODE_PARAMS parameters{.kern = kernel_for(checked(request).func)};
  driver::cuGraphAddKernelNode_v2(node, graph, dependencies, count, &parameters);
}

}  // namespace api
}  // namespace sim
