// Contexts, what ends with them, and the other things that take memory with no allocation call.
#include "memory_helpers.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

OLD_VARIANT(cuCtxCreate, CUcontext*, unsigned, CUdevice);
OLD_VARIANT(cuCtxCreate_v2, CUcontext*, unsigned, CUdevice);
OLD_VARIANT(cuCtxCreate_v3, CUcontext*, CUexecAffinityParam*, int, unsigned, CUdevice);
OLD_VARIANT(cuCtxDestroy, CUcontext);
OLD_VARIANT(cuDevicePrimaryCtxRelease, CUdevice);
OLD_VARIANT(cuDevicePrimaryCtxReset, CUdevice);

namespace {

constexpr char kEmptyKernel[] =
    ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry step() { ret; }\n";

// Three physical blocks of 5 MiB in all, and some managed and pinned memory.
void AllocateWhatEndsWithTheContext() {
  CUdeviceptr address = Allocate(2 * kMiB);
  size_t pitch = 0;
  void* pinned = nullptr;
  CUarray array = nullptr;
  const CUDA_ARRAY_DESCRIPTOR shape{512, 512, CU_AD_FORMAT_FLOAT, 1};
  CHECK(cuMemAllocPitch(&address, &pitch, 2048, 1024, 4));
  CHECK(cuArrayCreate(&array, &shape));
  CHECK(cuMemAllocManaged(&address, kMiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemAllocHost(&pinned, kMiB));
}

void ExpectContextsWorth(uint64_t live, uint64_t ended) {
  Expect("devices.0.live_bytes", live * 5 * kMiB);
  Expect("devices.0.frees", ended * 3);
  Expect("managed_live_bytes", live * kMiB);
  Expect("pinned_live_bytes", live * kMiB);
}

}  // namespace

SCENARIO(destroy_ends_only_its_own, kAnywhere) {
  UseDevice();
  AllocateWhatEndsWithTheContext();
  CUcontext context = nullptr;
  for (int i = 0; i < 2; ++i) {
    CHECK(cuCtxCreate(&context, nullptr, 0, 0));
    AllocateWhatEndsWithTheContext();
    CHECK(cuCtxDestroy(context));
  }
  ExpectContextsWorth(1, 2);
  Expect("devices.0.kinds.context.allocations", 3);
  Expect("devices.0.kinds.context.frees", 2);
}

SCENARIO(only_the_last_release_ends, kAnywhere) {
  UseDevice();
  AllocateWhatEndsWithTheContext();
  CHECK(cuDevicePrimaryCtxRelease(0));
  UseDevice();
  UseDevice();
  AllocateWhatEndsWithTheContext();
  CHECK(cuDevicePrimaryCtxRelease(0));
  ExpectContextsWorth(1, 1);
}

SCENARIO(reset_keeps_the_retain_count, kOnSimulator) {
  UseDevice();
  AllocateWhatEndsWithTheContext();
  CHECK(old_cuDevicePrimaryCtxReset(0));
  UseDevice();
  AllocateWhatEndsWithTheContext();
  CHECK(old_cuDevicePrimaryCtxRelease(0));
  ExpectContextsWorth(1, 1);
}

SCENARIO(vmm_and_async_survive_a_reset, kAnywhere) {
  UseDevice();
  AllocateWhatEndsWithTheContext();
  NewMemory(4 * kMiB);
  CUmemoryPool pool = NewPool();
  AllocateOn(nullptr, 3 * kMiB, pool);
  CHECK(cuStreamSynchronize(nullptr));
  CHECK(cuDevicePrimaryCtxReset(0));
  Expect("devices.0.frees", 3);
  Expect("devices.0.kinds.vmm.live_bytes", 4 * kMiB);
  Expect("devices.0.pool.used_bytes", 3 * kMiB);
}

SCENARIO(old_context_calls, kOnSimulator) {
  CHECK(cuInit(0));
  CUcontext context = nullptr;
  CHECK(old_cuCtxCreate(&context, 0, 0));
  AllocateWhatEndsWithTheContext();
  CHECK(old_cuCtxDestroy(context));
  CHECK(old_cuCtxCreate_v2(&context, 0, 0));
  AllocateWhatEndsWithTheContext();
  CHECK(cuCtxDetach(context));
  CHECK(old_cuCtxCreate_v3(&context, nullptr, 0, 0, 0));
  CHECK(cuCtxAttach(&context, 0));
  AllocateWhatEndsWithTheContext();
  CHECK(cuCtxDetach(context));
  ExpectContextsWorth(1, 2);
}

SCENARIO(green_contexts_share_the_primary, kOnSimulator) {
  CHECK(cuInit(0));
  const auto use_a_green_context = [] {
    CUdevResource resource{};
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    CUcontext context = nullptr;
    CUstream stream = nullptr;
    CHECK(cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(cuDevResourceGenerateDesc(&description, &resource, 1));
    CHECK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    CHECK(cuCtxFromGreenCtx(&context, green));
    CHECK(cuCtxSetCurrent(context));
    AllocateWhatEndsWithTheContext();
    CHECK(cuGreenCtxDestroy(green));
  };
  use_a_green_context();
  UseDevice();
  use_a_green_context();
  ExpectContextsWorth(1, 1);
}

SCENARIO(code_and_limits, kAnywhere) {
  UseDevice();
  CUmodule modules[2]{};
  CUlibrary libraries[2]{};
  CUfunction function = nullptr;
  CHECK(cuModuleLoadData(&modules[0], kEmptyKernel));
  CHECK(cuModuleLoadDataEx(&modules[1], kEmptyKernel, 0, nullptr, nullptr));
  for (CUlibrary& library : libraries)
    CHECK(cuLibraryLoadData(&library, kEmptyKernel, nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2 * kKiB));  // mark: sets a limit
  CHECK(cuModuleGetFunction(&function, modules[0], "step"));
  CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  CHECK(cuCtxSynchronize());
  CHECK(cuModuleUnload(modules[1]));
  CHECK(cuLibraryUnload(libraries[1]));
  Expect("devices.0.kinds.module.allocations", 4);
  Expect("devices.0.kinds.module.frees", 2);
  Expect("devices.0.kinds.limit.allocations", 1);
  Expect("devices.0.peak_bytes", 0);
}

SCENARIO(a_library_outlives_the_context, kOnSimulator) {
  UseDevice();
  CUmodule module = nullptr;
  CUlibrary library = nullptr;
  CHECK(cuModuleLoad(&module, "kernels.cubin"));
  CHECK(cuModuleLoadFatBinary(&module, ""));
  CHECK(cuLibraryLoadFromFile(&library, "kernels.cubin", nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK_FAILS(cuModuleGetGlobal(nullptr, nullptr, module, "absent"), CUDA_ERROR_NOT_FOUND);
  CHECK(cuFuncLoad(nullptr));
  CHECK(cuDevicePrimaryCtxReset(0));
  Expect("devices.0.kinds.module.allocations", 3);
  Expect("devices.0.kinds.module.frees", 2);
}

SCENARIO(memory_goes_where_it_is_asked_for, kDriven) {
  UseDevice(1);
  CUstream on_second = NewStream();
  UseDevice(0);
  Allocate(2 * kMiB);
  AllocateOn(on_second, 3 * kMiB);
  AllocateOn(nullptr, 5 * kMiB, NewPool(OnDevice(1)));
  NewMemory(16 * kMiB, OnDevice(2));
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAllocAsync(&address, 100 * kGiB, on_second), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuDevicePrimaryCtxReset(1));
  Expect("devices.0.live_bytes", 2 * kMiB);
  Expect("devices.1.pool.used_bytes", 8 * kMiB);
  Expect("devices.1.failures", 1);
  Expect("devices.2.live_bytes", 16 * kMiB);
}
