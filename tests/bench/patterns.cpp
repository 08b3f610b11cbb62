// Allocates from stacks 32 frames deep, and prints the CPU time of its threads per event, in nanoseconds.
#include <cuda.h>
#include <malloc.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>
#include <thread>
#include <vector>

#include "tests/stack/call_chains.h"

namespace {

constexpr size_t kChainDepth = 26;  // The thread's own frames make up the rest.
constexpr size_t kFunctions = 128;

bool use_cuda = false;
thread_local size_t next_bytes = 0;
thread_local void* latest = nullptr;

void Allocate(const Link* link) {
  if (use_cuda) {
    cuMemAlloc(reinterpret_cast<CUdeviceptr*>(&latest), next_bytes);
  } else {
    latest = std::malloc(next_bytes);
  }
  KeepAlive<0>(link);
}

struct Call {
  uint32_t stack;
  uint32_t slot;  // What it holds is freed first.
  uint32_t bytes;
};

struct Pattern {
  size_t stacks;
  size_t slots;
  size_t calls;  // Before it repeats.
  size_t sizes;
  size_t size_step;
};
constexpr Pattern kTrain{200, 250, 1000, 40, 512};
constexpr Pattern kRandom{1000, 10'000, 500'000, 4096, 16};

uint64_t ThreadNs() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

uint64_t RunThread(const Pattern& pattern, size_t events, unsigned seed) {
  std::minstd_rand random(seed);
  constexpr auto kFrames = PlainFrames<kFunctions>();
  std::vector<std::vector<Link>> chains(pattern.stacks);
  for (std::vector<Link>& chain : chains) {
    while (chain.size() < kChainDepth) chain.push_back({kFrames[random() % kFunctions]});
    chain.push_back({Allocate});
  }
  std::vector<Call> calls(pattern.calls);
  const auto below = [&](size_t bound) { return static_cast<uint32_t>(random() % bound); };
  for (Call& call : calls) {
    call = {below(pattern.stacks), below(pattern.slots),
            static_cast<uint32_t>((1 + below(pattern.sizes)) * pattern.size_step)};
  }
  std::vector<void*> held(pattern.slots);

  const uint64_t start_ns = ThreadNs();
  for (size_t done = 0, next = 0; done < events; done += 2, next = next + 1 == calls.size() ? 0 : next + 1) {
    const Call& call = calls[next];
    if (use_cuda) {
      cuMemFree(reinterpret_cast<CUdeviceptr>(held[call.slot]));
    } else {
      std::free(held[call.slot]);
    }
    next_bytes = call.bytes;
    CallLink(chains[call.stack].data());
    held[call.slot] = latest;
  }
  return ThreadNs() - start_ns;
}

}  // namespace

extern "C" void RunPattern(int with_cuda, int is_random, int thread_count, int events) {
  use_cuda = with_cuda != 0;
  mallopt(M_TRIM_THRESHOLD, -1);
  CUcontext context = nullptr;
  if (use_cuda && (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS))
    std::abort();

  std::atomic<uint64_t> total_ns{0};
  std::vector<std::jthread> threads;
  for (int seed = 1; seed <= thread_count; ++seed) {
    threads.emplace_back(
        [&, seed] { total_ns += RunThread(is_random != 0 ? kRandom : kTrain, events / thread_count, seed); });
  }
  threads.clear();
  std::printf("ns %.1f\n", static_cast<double>(total_ns) / events);
}
