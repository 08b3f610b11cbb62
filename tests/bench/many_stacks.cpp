// One rank of a large job: 100,000 events from 1,000 stacks, each of which holds a block at the end.
// Usage: many_stacks [fail]
#include <cuda.h>

#include <vector>

#include "tests/stack/call_chains.h"

namespace {

constexpr size_t kStacks = 1000;
constexpr size_t kSteps = 50;
constexpr size_t kDepth = 24;
constexpr size_t kFunctions = 64;

CUdeviceptr latest = 0;

void Allocate(const Link* link) {
  cuMemAlloc(&latest, link->bytes);
  KeepAlive<0>(link);
}

}  // namespace

int main(int argc, char**) {
  CUcontext context = nullptr;
  if (cuInit(0) != CUDA_SUCCESS) return 1;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);

  constexpr auto kFrames = PlainFrames<kFunctions>();
  std::vector<std::vector<Link>> chains(kStacks);
  for (size_t stack = 0; stack < kStacks; ++stack) {
    for (size_t depth = 0; depth < kDepth; ++depth) {
      chains[stack].push_back(
          {kFrames[(depth + (depth % 2 == 0 ? stack : stack / kFunctions)) % kFunctions]});
    }
    chains[stack].push_back({Allocate, 4096 * (1 + stack % 40)});
  }
  std::vector<CUdeviceptr> held(kStacks);
  for (size_t call = 0; call < kSteps * kStacks + kStacks / 2; ++call) {
    const size_t stack = call % kStacks;
    if (held[stack] != 0) cuMemFree(held[stack]);
    CallLink(chains[stack].data());
    held[stack] = latest;
  }
  if (argc > 1) cuMemAlloc(&latest, size_t{8} << 30);
}
