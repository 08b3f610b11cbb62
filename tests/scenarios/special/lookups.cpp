// A program that links to nothing of CUDA's, and finds it all at run time.
#include <dlfcn.h>

#include <functional>

#include "tests/scenarios/special/workload_totals.h"

namespace {

// Takes a function's name as cuGetProcAddress wants it, its export, and the export's per-thread suffix.
using Finder = std::function<void*(const char* name, const char* symbol, bool has_per_thread)>;

#define FIND(name, suffix, has_per_thread) \
  reinterpret_cast<decltype(&name##suffix)>(find(#name, #name #suffix, has_per_thread))

void UseDriver(const Finder& find) {
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  void* host = nullptr;
  size_t pitch = 0;
  size_t total = 0;
  CHECK(FIND(cuInit, , false)(0));
  CHECK(FIND(cuDevicePrimaryCtxRetain, , false)(&context, 0));
  CHECK(FIND(cuCtxSetCurrent, , false)(context));
  CHECK(FIND(cuDeviceTotalMem, _v2, false)(&total, 0));
  CHECK(FIND(cuDeviceGetDefaultMemPool, , false)(&pool, 0));
  for (const bool keep : {false, true}) {
    CHECK(FIND(cuMemAlloc, _v2, false)(&block, 2 * kMiB));
    if (!keep) CHECK(FIND(cuMemFree, _v2, false)(block));
    CHECK(FIND(cuMemAllocPitch, _v2, false)(&block, &pitch, 1000, 100, 4));
    if (!keep) CHECK(FIND(cuMemFree, _v2, false)(block));
    CHECK(FIND(cuMemAllocManaged, , false)(&block, 3 * kMiB, CU_MEM_ATTACH_GLOBAL));
    if (!keep) CHECK(FIND(cuMemFree, _v2, false)(block));
    CHECK(FIND(cuMemHostAlloc, , false)(&host, 4 * kMiB, 0));
    if (!keep) CHECK(FIND(cuMemFreeHost, , false)(host));
    CHECK(FIND(cuMemAllocAsync, , true)(&block, 5 * kMiB, nullptr));
    if (!keep) CHECK(FIND(cuMemFreeAsync, , true)(block, nullptr));
    CHECK(FIND(cuMemAllocFromPoolAsync, , true)(&block, 6 * kMiB, pool, nullptr));
    if (!keep) CHECK(FIND(cuMemFreeAsync, , true)(block, nullptr));
  }
  CHECK(FIND(cuStreamSynchronize, , true)(nullptr));
  CHECK_FAILS(FIND(cuMemAlloc, _v2, false)(&block, 2 * total), CUDA_ERROR_OUT_OF_MEMORY);
  ExpectWorkloadTotals(pitch * 100);
}

void* Open(const char* library) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  CHECK(handle == nullptr);
  return handle;
}

void UseDlsym(const char* per_thread_suffix) {
  void* driver = Open("libcuda.so.1");
  UseDriver([&](const char*, const char* symbol, bool has_per_thread) {
    return dlsym(driver, (std::string(symbol) + (has_per_thread ? per_thread_suffix : "")).c_str());
  });
}

// `status` is nothing for the first form, and a null pointer for the second.
template <class... Status>
void UseGetProcAddress(const char* resolver, int version, cuuint64_t flags, Status... status) {
  using GetProcAddress = CUresult (*)(const char*, void**, int, cuuint64_t, Status...);
  const auto look_up = reinterpret_cast<GetProcAddress>(dlsym(Open("libcuda.so.1"), resolver));
  UseDriver([&](const char* name, const char*, bool) {
    void* function = nullptr;
    CHECK(look_up(name, &function, version, flags, status...));
    return function;
  });
}

template <class Result>
Result CallIn(void* plugin, const char* name) {
  return reinterpret_cast<Result (*)()>(dlsym(plugin, name))();
}

}  // namespace

SCENARIO(by_dlsym, kAnywhere) { UseDlsym(""); }
SCENARIO(by_dlsym_per_thread, kAnywhere) { UseDlsym("_ptsz"); }
SCENARIO(by_first_form, kAnywhere) {
  UseGetProcAddress("cuGetProcAddress", 11030, CU_GET_PROC_ADDRESS_DEFAULT);
}
SCENARIO(by_second_form, kAnywhere) {
  UseGetProcAddress<void*>("cuGetProcAddress_v2", 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
}
SCENARIO(by_second_form_per_thread, kAnywhere) {
  UseGetProcAddress<void*>("cuGetProcAddress_v2", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                           nullptr);
}

SCENARIO(local_library, kAnywhere) {
  ExpectWorkloadTotals(CallIn<size_t>(Open("libruntime_plugin.so"), "RunWorkload"));
}

// The last error is each runtime's own, so a call sent to the other one would leave it unset.
SCENARIO(local_libraries_of_two_majors, kOnSimulator) {
  void* plugins[] = {Open("libruntime_plugin.so"), Open("libruntime_plugin12.so")};
  CHECK(CallIn<size_t>(plugins[0], "RunWorkload") == 0);
  ExpectWorkloadTotals(CallIn<size_t>(plugins[1], "RunWorkload"), 2);
}
