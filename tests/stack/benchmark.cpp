// Prints what taking a native stack adds to a call, in nanoseconds, for each unwinder.
// With the arguments UNWINDER ROUNDS it only takes stacks, or none for -1, and prints how many.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <random>
#include <string>
#include <vector>

#include "tests/stack/call_chains.h"
#include "tests/stack/probe.h"

namespace {

using Chain = std::vector<Link>;

// main and the three frames of start-up code lie outside every chain, as does the loop that runs it.
constexpr size_t kOuterFrames = 5;

bool is_taking = false;

void MaybeTake(const Link*) {
  if (is_taking) ProbeTake();
}

std::vector<Chain> MakeChains(size_t depth, size_t count, std::minstd_rand& generator) {
  static constexpr auto kFunctions = PlainFrames<256>();
  std::vector<Chain> chains(count, Chain(depth - kOuterFrames));
  for (Chain& chain : chains) {
    for (Link& link : chain) link.function = kFunctions[generator() % kFunctions.size()];
    chain.push_back({MaybeTake});
  }
  return chains;
}

double CpuNanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

[[gnu::noinline]] double AddedNanoseconds(const std::vector<const Link*>& order) {
  constexpr int kRounds = 25;
  double best[2] = {1e18, 1e18};
  for (int round = 0; round < 2 * kRounds; ++round) {
    is_taking = round % 2 != 0;
    const double start = CpuNanoseconds();
    for (const Link* chain : order) CallLink(chain);
    best[round % 2] = std::min(best[round % 2], CpuNanoseconds() - start);
  }
  return (best[1] - best[0]) / static_cast<double>(order.size());
}

[[gnu::noinline]] void TakeForCounting(int unwinder, size_t rounds) {
  std::minstd_rand generator(1);
  const std::vector<Chain> chains = MakeChains(32, 20, generator);
  ProbeConfigure(64, 0, std::max(unwinder, 0));
  is_taking = unwinder >= 0;
  for (size_t call = 0; call < rounds * chains.size(); ++call) CallLink(chains[call % chains.size()].data());
  std::printf("%zu\n", rounds * chains.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 3) {
    TakeForCounting(std::stoi(argv[1]), std::stoul(argv[2]));
    return 0;
  }
  struct Case {
    size_t depth;
    size_t stacks;
    bool is_random;
  };
  std::printf("depth  stacks  order      fast  libunwind  libgcc\n");
  for (const auto [depth, stacks, is_random] :
       {Case{32, 1, false}, Case{32, 200, false}, Case{32, 1000, true}, Case{64, 200, false},
        Case{32, 20000, true}}) {
    std::minstd_rand generator(1);
    const std::vector<Chain> chains = MakeChains(depth, stacks, generator);
    std::printf("%5zu  %6zu  %-6s", depth, stacks, is_random ? "random" : "loop");
    for (const int unwinder : {0, 1, 2}) {
      std::vector<const Link*> order(unwinder == 2 ? 1000 : 20000);
      for (size_t at = 0; at < order.size(); ++at)
        order[at] = chains[(is_random ? generator() : at) % stacks].data();
      ProbeConfigure(64, 0, unwinder);
      std::printf(" %8.0f", AddedNanoseconds(order));
    }
    std::printf("\n");
  }
}
