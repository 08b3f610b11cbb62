// Many threads and many events.
#include <atomic>
#include <chrono>
#include <random>
#include <thread>

#include "scenario.h"

// Each thread puts its blocks in shared slots and frees whichever it finds there, so that most frees are of
// another thread's block and the address is reused at once.
SCENARIO(trade_blocks, kAnywhere) {
  constexpr int kThreads = 64;
  constexpr int kRounds = 1000;
  CUcontext context = UseDevice();
  std::atomic<CUdeviceptr> slots[16]{};
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int seed = 0; seed < kThreads; ++seed) {
    threads.emplace_back([&, seed] {
      CHECK(cuCtxSetCurrent(context));
      std::minstd_rand random(seed + 1);
      for (int round = 0; round < kRounds; ++round) {
        const CUdeviceptr found =
            slots[random() % std::size(slots)].exchange(Allocate((1 + random() % 4) * 512));
        if (found != 0) CHECK(cuMemFree(found));
        if (round % 64 == 0) std::this_thread::yield();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  // The order of calls that overlap is not defined, so the peak is set afterwards.
  for (std::atomic<CUdeviceptr>& slot : slots) CHECK(cuMemFree(slot));
  Allocate(2 * kMiB);
  Expect("devices.0.allocations", kThreads * kRounds + 1);
  Expect("devices.0.frees", kThreads * kRounds);
  Expect("devices.0.live_bytes", 2 * kMiB);
  Expect("devices.0.peak_bytes", 2 * kMiB);
}

[[gnu::noinline]] void LoadWeights() {
  const Range range("load weights");
  Allocate(3 * kGiB);
}

[[gnu::noinline]] CUdeviceptr WarmUp() {
  const Range range("warm up");
  return Allocate(4 * kGiB);
}

SCENARIO(early_peak_then_churn, kDriven) {
  UseDevice();
  LoadWeights();
  const CUdeviceptr scratch = WarmUp();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(cuMemFree(scratch));
  std::minstd_rand random(1);
  for (int step = 0; step < 40'000; ++step) {
    const Range range("step " + std::to_string(step));
    CHECK(cuMemFree(Allocate(1 + random() % kMiB)));
  }
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, 6 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
}

// Three plateaus, with a spike of an instant in the middle one.
SCENARIO(stairs, kDriven) {
  UseDevice();
  for (const char* name : {"low", "middle", "high"}) {
    const Range range(name);
    Allocate(kGiB);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (name[0] == 'm') CHECK(cuMemFree(Allocate(5 * kGiB)));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, 6 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
}
