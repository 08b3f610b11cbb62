// Preloaded into a real program, this compares the unwinders at each of the main thread's calls of malloc. It
// also walks the Python frames there, in states of the interpreter that no call from Python code can reach.
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "tests/stack/probe.h"

extern "C" void* __libc_malloc(size_t size);

namespace {

[[gnu::tls_model("initial-exec")]] thread_local bool is_armed = false;

[[gnu::constructor]] void Start() {
  ProbeConfigure(64, 1, 0);
  is_armed = true;
}

[[gnu::destructor]] void Report() {
  is_armed = false;
  const ProbeTotals totals = ProbeThreadTotals();
  std::printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", totals.comparisons, totals.differences,
              totals.unwindings, totals.fallbacks);
}

}  // namespace

extern "C" void* malloc(size_t size) noexcept {
  if (is_armed) {
    is_armed = false;
    ProbeCompare(true);
    if (ProbeTake() == 0) std::abort();
    is_armed = true;
  }
  return __libc_malloc(size);
}
