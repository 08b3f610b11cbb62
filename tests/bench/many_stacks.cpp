// One rank of a large job: 100,000 events from 1,000 stacks, each of which holds a block at the end.
// Usage: many_stacks [fail [STACKS]]
#include <cuda.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/stack/call_chains.h"

namespace {

constexpr size_t kAllocations = 50'000;
constexpr size_t kDepth = 24;
constexpr size_t kFunctions = 64;

CUdeviceptr latest = 0;

void Allocate(const Link* link) {
  cuMemAlloc(&latest, link->bytes);
  KeepAlive<0>(link);
}

}  // namespace

int main(int argc, char** argv) {
  const size_t stacks = argc > 2 ? std::stoul(argv[2]) : 1000;
  CUcontext context = nullptr;
  if (cuInit(0) != CUDA_SUCCESS) return 1;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);

  constexpr auto kFrames = PlainFrames<kFunctions>();
  std::vector<std::vector<Link>> chains(stacks);
  for (size_t stack = 0; stack < stacks; ++stack) {
    for (size_t depth = 0; depth < kDepth; ++depth) {
      const size_t digits[] = {stack, stack / kFunctions, stack / kFunctions / kFunctions};
      chains[stack].push_back({kFrames[(depth + digits[depth % 3]) % kFunctions]});
    }
    chains[stack].push_back({Allocate, 4096 * (1 + stack % 40)});
  }
  std::vector<CUdeviceptr> held(stacks);
  for (size_t call = 0; call < std::max(kAllocations + 500, stacks); ++call) {
    const size_t stack = call % stacks;
    if (held[stack] != 0) cuMemFree(held[stack]);
    CallLink(chains[stack].data());
    held[stack] = latest;
  }
  if (argc > 1) cuMemAlloc(&latest, size_t{8} << 30);
}
