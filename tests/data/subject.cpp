// The CUDA calls of the frozen traces. subject.py calls these, so that stacks hold Python frames too.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "include/vramtrace.h"
#include "shim/heaps/torch/torch_heap.h"
#include "tests/scenarios/programs/memory_helpers.h"

// What PyTorch's allocator calls. The shim defines them.
extern "C" void ReportTensor(CUdeviceptr, int64_t, size_t, size_t, uint64_t) asm(VRAMTRACE_C10_USAGE);
extern "C" void ReportTorchOom(int64_t, size_t, size_t, uint64_t) asm(VRAMTRACE_C10_OOM);
extern "C" void RunBackward(void*, void*, void*, void*, bool, bool, bool,
                            void*) asm(VRAMTRACE_ENGINE_EXECUTE);
constexpr uint64_t kFirstCudaDevice = 1;

void CheckResult(int result, int expected, const char* call, int line) {
  if (result == expected) return;
  std::fprintf(stderr, "line %d: %s gave %d\n", line, call, result);
  _exit(70);
}

namespace {

void TakePhysicalMemory() {
  CUdeviceptr address = 0;
  size_t pitch = 0;
  CHECK(cuMemAllocPitch(&address, &pitch, 1000, 1024, 4));
  CUarray array = nullptr;
  const CUDA_ARRAY_DESCRIPTOR shape{1024, 512, CU_AD_FORMAT_FLOAT, 1};
  CHECK(cuArrayCreate(&array, &shape));
  const CUdeviceptr base = ReserveAddresses(kGiB);
  for (size_t i = 0; i < 3; ++i) {
    const CUmemGenericAllocationHandle handle = NewMemory(4 * kMiB);
    CHECK(cuMemMap(base + i * 4 * kMiB, 4 * kMiB, 0, handle, 0));
    CHECK(cuMemRelease(handle));
  }
  CHECK(cuMemUnmap(base, 8 * kMiB));
}

void TakeReservedMemory() {
  CUstream stream = NewStream();
  CUmemoryPool pool = NewPool();
  CHECK(cuMemFreeAsync(AllocateOn(stream, 20 * kMiB, pool), stream));
  AllocateOn(stream, 3 * kMiB, pool);
  CHECK(cuGraphLaunch(Instantiated(Captured(stream, [&] { AllocateOn(stream, 6 * kMiB); })), stream));
  CHECK(cuStreamSynchronize(stream));
}

void TakeHostMemory() {
  CUdeviceptr managed = 0;
  CHECK(cuMemAllocManaged(&managed, 5 * kMiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemHostRegister(std::aligned_alloc(4096, kMiB), kMiB, 0));
  void* pinned = nullptr;
  CHECK(cuMemAllocHost(&pinned, 2 * kMiB));
  // The wrong call for this memory, so the free is cancelled.
  CHECK_FAILS(cuMemFree(reinterpret_cast<CUdeviceptr>(pinned)), CUDA_ERROR_INVALID_VALUE);
}

void TakeTensors() {
  const CUdeviceptr segment = Allocate(20 * kMiB);
  for (size_t i = 0; i < 3; ++i) ReportTensor(segment + i * 4 * kMiB, 4 * kMiB, 0, 0, kFirstCudaDevice);
  ReportTensor(segment + 4 * kMiB, -int64_t{4 * kMiB}, 0, 0, kFirstCudaDevice);
}

}  // namespace

extern "C" {

void take_every_kind(const char* name) {
  UseDevice();
  const Range range(name);
  Allocate(32 * kMiB);
  TakePhysicalMemory();
  TakeReservedMemory();
  TakeHostMemory();
  TakeTensors();
  nvtxMarkA(name);
}

void use_second_device(const char* name) {
  std::thread([name] {
    pthread_setname_np(pthread_self(), name);
    UseDevice(1);
    const Range range(name);
    CHECK(cuMemFree(Allocate(150 * kMiB)));
    Allocate(7 * kMiB);
  }).join();
}

// Sizes vary, so that segments fill. One step in `leak_period` keeps a block.
void train(uint64_t steps, uint64_t leak_period) {
  static uint64_t step = 0;
  for (uint64_t left = steps; left > 0; --left) {
    const Range outer("step " + std::to_string(++step));
    const Range inner("forward");
    const CUdeviceptr activation = Allocate(step * step * 0x9e3779b97f4a7c15 % 65'521 + 1);
    if (step % leak_period == 0) Allocate(2 * kMiB);
    CHECK(cuMemFree(activation));
  }
}

void run_out_of_memory() {
  const Range range("evaluate");
  CHECK(vramtrace_snapshot("before evaluation"));
  const CUdeviceptr ballast = Allocate(600 * kMiB);
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, 500 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(cuMemAlloc(&address, 500 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  ReportTorchOom(499 * kMiB, 0, 0, kFirstCudaDevice);
  CHECK(cuMemFree(ballast));
}

// A heap inside another, and PyTorch's beside them, with memory that is unmapped under a tensor. The inner
// heap leaks until it is full.
void use_heaps() {
  const Range range("heaps");
  const auto at = [](CUdeviceptr address) { return reinterpret_cast<const void*>(address); };
  const int outer = vramtrace_register_heap("outer", nullptr);
  const int inner = vramtrace_register_heap("inner", "outer");
  CHECK(vramtrace_heap_begin_growth(outer));
  const CUdeviceptr arena = Allocate(128 * kMiB);
  CHECK(vramtrace_heap_end_growth());
  CHECK(vramtrace_heap_allocate(outer, 0, at(arena), 64 * kMiB, NewStream()));
  CHECK(vramtrace_heap_allocate(outer, 0, at(arena + 64 * kMiB), 10 * kMiB, nullptr));

  const CUdeviceptr sleeper = ReserveAddresses(kGiB);
  const CUmemGenericAllocationHandle memory = NewMemory(8 * kMiB);
  CHECK(cuMemMap(sleeper, 8 * kMiB, 0, memory, 0));
  CHECK(cuMemRelease(memory));
  ReportTensor(sleeper, 6 * kMiB, 0, 0, kFirstCudaDevice);
  std::array<void*, 3> results{};
  RunBackward(&results, nullptr, nullptr, nullptr, false, false, false, nullptr);
  CHECK(cuMemUnmap(sleeper, 8 * kMiB));

  for (CUdeviceptr top = arena; top + 8 * kMiB <= arena + 64 * kMiB; top += 4 * kMiB) {
    CHECK(vramtrace_heap_allocate(inner, 0, at(top), 8 * kMiB, nullptr));
    CHECK(vramtrace_heap_free(inner, at(top)));
    CHECK(vramtrace_heap_allocate(inner, 0, at(top), 4 * kMiB, nullptr));
  }
  CHECK(vramtrace_heap_fail(inner, 0, 8 * kMiB));
}

}  // extern "C"
