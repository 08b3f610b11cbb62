// Contexts: each thread's stack of them, primary and green ones, and their limits.
#include <set>

#include "tests/sim/driver/driver.h"
#include "tests/sim/driver/stream.h"
#include "tests/sim/machine/machine.h"

namespace sim {
namespace {

// No destructor, so that it still works in a thread's own destructors.
struct ContextStack {
  static constexpr int kCapacity = 64;
  CUcontext entries[kCapacity];
  int depth;

  CUcontext top() const { return depth > 0 ? entries[depth - 1] : nullptr; }
  void push(CUcontext context) {
    require(depth < kCapacity);
    entries[depth++] = context;
  }
};

thread_local ContextStack stack;
auto& contexts = immortal<Contexts>();
auto& green_contexts = immortal<std::set<const Context*>>();
Context* primaries[kMaxDevices];
uint64_t last_context_id;

void activate(Context& context) {
  context.overhead = Charge(context.device, settings().context_bytes);
  context.active = true;
  context.id = ++last_context_id;
  machine::count_context(physical_device(context.device), 1);
}

void deactivate(Context& context) {
  if (!context.active) return;
  drop_blocks_of(context);
  drop_arrays_of(context);
  drop_streams_of(context);
  drop_modules_of(context);
  machine::count_context(physical_device(context.device), -1);
  context = Context{.device = context.device, .primary = context.primary, .references = context.references};
}

Context& primary_of(CUdevice device) {
  check_device(device);
  if (primaries[device] == nullptr) primaries[device] = &contexts.add({.device = device, .primary = true});
  return *primaries[device];
}

void destroy(Context& context) {
  require(!context.primary, CUDA_ERROR_INVALID_CONTEXT);
  if (stack.top() == Contexts::handle_of(context)) --stack.depth;
  deactivate(context);
  green_contexts.erase(&context);
  contexts.erase(context);
}

Context& known_context(CUcontext handle) { return contexts.at(handle, CUDA_ERROR_INVALID_CONTEXT); }

CUcontext or_current(CUcontext handle) { return handle != nullptr ? handle : stack.top(); }

size_t default_limit(CUlimit limit) {
  switch (limit) {
    case CU_LIMIT_STACK_SIZE:
      return 1024;
    case CU_LIMIT_PRINTF_FIFO_SIZE:
      return kMiB;
    case CU_LIMIT_MALLOC_HEAP_SIZE:
      return 8 * kMiB;
    case CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT:
      return 2048;
    default:
      return 0;
  }
}

// The device memory that one more unit of the limit takes.
uint64_t bytes_per_unit(CUlimit limit) {
  switch (limit) {
    case CU_LIMIT_STACK_SIZE:
      return machine::kMultiprocessors * machine::kThreadsPerMultiprocessor;
    case CU_LIMIT_PRINTF_FIFO_SIZE:
    case CU_LIMIT_MALLOC_HEAP_SIZE:
      return 1;
    case CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT:
      return 1024;
    default:
      return 0;
  }
}

}  // namespace

Context& active_context(CUcontext handle) {
  Context& context = known_context(handle);
  require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

// What is made while a green context is current belongs to the primary one.
Context& current_context() {
  Context& context = active_context(stack.top());
  return green_contexts.contains(&context) ? active_context(Contexts::handle_of(primary_of(context.device)))
                                           : context;
}

int current_device_or_first() {
  const Context* context = contexts.find(stack.top());
  return context != nullptr ? context->device : 0;
}

namespace api {

void cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  require(handle != nullptr);
  Context& context = primary_of(device);
  if (!context.active) activate(context);
  ++context.references;
  *handle = Contexts::handle_of(context);
}

void cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  Context& context = primary_of(device);
  require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.references == 0) deactivate(context);
}

void cuDevicePrimaryCtxReset_v2(CUdevice device) { deactivate(primary_of(device)); }

void cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) { primary_of(device).flags = flags; }

void cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  checked(flags) = primary_of(device).flags;
  checked(active) = primary_of(device).active ? 1 : 0;
}

void cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  require(handle != nullptr && stack.depth < ContextStack::kCapacity);
  check_device(device);
  Context context{.device = device, .references = 1, .flags = flags};
  activate(context);
  *handle = contexts.create(std::move(context));
  stack.push(*handle);
}

void cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam*, int, unsigned flags, CUdevice device) {
  api::cuCtxCreate_v2(handle, flags, device);
}

void cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams*, unsigned flags, CUdevice device) {
  api::cuCtxCreate_v2(handle, flags, device);
}

void cuCtxDestroy_v2(CUcontext handle) { destroy(known_context(handle)); }

void cuCtxAttach(CUcontext* handle, unsigned) {
  checked(handle) = stack.top();
  ++current_context().references;
}

void cuCtxDetach(CUcontext handle) {
  Context& context = known_context(handle);
  require(handle == stack.top() && !context.primary, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.references == 0) destroy(context);
}

void cuCtxPushCurrent_v2(CUcontext handle) {
  known_context(handle);
  stack.push(handle);
}

void cuCtxPopCurrent_v2(CUcontext* handle) {
  require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (handle != nullptr) *handle = stack.top();
  --stack.depth;
}

void cuCtxSetCurrent(CUcontext handle) {
  if (handle != nullptr) known_context(handle);
  if (stack.depth > 0) --stack.depth;
  if (handle != nullptr) stack.push(handle);
}

void cuCtxGetCurrent(CUcontext* handle) { checked(handle) = stack.top(); }

void cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  checked(device) = known_context(or_current(handle)).device;
}

void cuCtxGetDevice(CUdevice* device) { api::cuCtxGetDevice_v2(device, nullptr); }

void cuCtxGetId(CUcontext handle, unsigned long long* id) {
  checked(id) = active_context(or_current(handle)).id;
}

void cuCtxGetFlags(unsigned* flags) { checked(flags) = current_context().flags; }

void cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  known_context(or_current(handle));
  checked(version) = 3020;
}

void cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
}

void cuCtxSynchronize_v2(CUcontext handle) {
  forbid_captures_in(active_context(or_current(handle)));
  release_idle_pool_memory();
}

void cuCtxSynchronize() { api::cuCtxSynchronize_v2(nullptr); }

void cuCtxSetLimit(CUlimit limit, size_t value) {
  Context& context = current_context();
  const uint64_t extra_units = value > default_limit(limit) ? value - default_limit(limit) : 0;
  uint64_t bytes = 0;
  require(!__builtin_mul_overflow(extra_units, bytes_per_unit(limit), &bytes));
  Charge& memory = context.limit_memory.try_emplace(limit, context.device, 0).first->second;
  require(memory.try_resize(bytes), CUDA_ERROR_OUT_OF_MEMORY);
  context.limits[limit] = value;
}

void cuCtxGetLimit(size_t* value, CUlimit limit) {
  checked(value) = current_context().limits.try_emplace(limit, default_limit(limit)).first->second;
}

void cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  check_device(device);
  checked(resource) = {.type = type};
  resource->sm.smCount = machine::kMultiprocessors;
}

void cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resources, unsigned) {
  checked(description) = reinterpret_cast<CUdevResourceDesc>(&checked(resources));
}

// A green context is a context of its own that keeps the primary one retained, and is not made current.
void cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc, CUdevice device, unsigned) {
  require(handle != nullptr);
  CUcontext primary = nullptr;
  api::cuDevicePrimaryCtxRetain(&primary, device);
  Context context{.device = device, .references = 1};
  try {
    activate(context);
  } catch (const Failure&) {
    api::cuDevicePrimaryCtxRelease_v2(device);
    throw;
  }
  Context& green = contexts.add(std::move(context));
  green_contexts.insert(&green);
  *handle = reinterpret_cast<CUgreenCtx>(Contexts::handle_of(green));
}

void cuGreenCtxDestroy(CUgreenCtx handle) {
  Context& context = known_context(reinterpret_cast<CUcontext>(handle));
  const int device = context.device;
  destroy(context);
  api::cuDevicePrimaryCtxRelease_v2(device);
}

void cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx handle) {
  checked(context) = Contexts::handle_of(known_context(reinterpret_cast<CUcontext>(handle)));
}

}  // namespace api
}  // namespace sim
