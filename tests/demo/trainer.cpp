// The demo: a training loop that remembers every step's activations, until the GPU is full.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

struct Range {
  explicit Range(const std::string& name) { nvtxRangePushA(name.c_str()); }
  ~Range() { nvtxRangePop(); }
};

void Check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::printf("trainer: CUDA error %d\n", result);
  std::exit(1);
}

size_t unit;  // The sizes follow the GPU's, so that any GPU fills up in some dozens of steps.
std::vector<CUdeviceptr> history;

[[gnu::noinline]] void LoadWeights() {
  const Range range("load weights");
  CUdeviceptr layer = 0;
  for (int i = 0; i < 12; ++i) Check(cuMemAlloc(&layer, 8 * unit));
}

[[gnu::noinline]] void Forward() {
  const Range range("forward");
  CUdeviceptr activations = 0;
  Check(cuMemAlloc(&activations, 4 * unit));
  history.push_back(activations);  // The leak.
}

[[gnu::noinline]] void Backward() {
  const Range range("backward");
  CUdeviceptr gradients = 0;
  Check(cuMemAlloc(&gradients, 18 * unit));
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  Check(cuMemFree(gradients));
}

int main() {
  CUcontext context = nullptr;
  size_t total = 0;
  Check(cuInit(0));
  Check(cuDevicePrimaryCtxRetain(&context, 0));
  Check(cuCtxSetCurrent(context));
  Check(cuDeviceTotalMem(&total, 0));
  unit = total / 256;

  LoadWeights();
  for (int step = 1;; ++step) {
    const Range range("step " + std::to_string(step));
    Forward();
    Backward();
  }
}
