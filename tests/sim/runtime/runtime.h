// What the parts of the simulated runtime share. Each copy of the runtime in a process has its own state.
// A function in `sim::api` implements the export of the same name; forwarded.txt lists those that need none.
#pragma once

#include <vector_types.h>

#include "sim_generated/driver_functions.h"

namespace sim {

// The one parameter type that cuda_runtime_api.h, which the runtime does not include, declares itself.
using cudaStreamCallback_t = void (*)(cudaStream_t, cudaError_t, void*);

// 12 or 13. Defined with the exports, the only part that differs between the copies.
extern const int kRuntimeMajor;

// connection.cpp: these load the driver on first use.
void look_up(const char* base_name, void** address, int version, uint64_t flags, void* status);
void initialize_driver();

// state.cpp
bool uses_per_thread_stream();
cudaError_t& last_error();
// Gives the thread a current context, the primary one of its device if it has none.
void bind_context();
void select_device(int device);
int current_device();
void reset_current_device();

// The kernel that stands for a host stub.
CUkernel kernel_for(const void* host_function);

}  // namespace sim
