// What happens around every driver call: counting, the lock, and the states in which calls are refused.
#include <pthread.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "tests/sim/driver/driver.h"

namespace sim {
namespace {

enum class Phase : uint8_t { kLoaded, kInitialized, kForked, kUnloading };

std::atomic<Phase> phase{Phase::kLoaded};
std::mutex driver_lock;
thread_local const EntryPoint* running_entry;
thread_local int blamed_device;

bool is_named(const EntryPoint& entry, const char* prefix) {
  return std::strncmp(entry.name, prefix, std::strlen(prefix)) == 0;
}

// These touch no state, so they work before cuInit and in a forked child.
bool is_stateless(const EntryPoint& entry) {
  return is_named(entry, "cuGet") || is_named(entry, "cuDriverGetVersion");
}

int run(const Body& body) {
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.code;
  }
}

int run_locked(const EntryPoint& entry, const Body& body) {
  const std::lock_guard lock(driver_lock);
  if (entry.since > settings().driver_version) {
    record_violation(entry.name, "does not exist in this driver version");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  running_entry = &entry;
  blamed_device = -1;
  collect_closed_exports();
  const int result = run(body);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    ++books(blamed_device >= 0 ? blamed_device : current_device_or_first()).failures;
  }
  return result;
}

[[gnu::destructor]] void refuse_calls_at_exit() {
  if (phase == Phase::kInitialized) phase = Phase::kUnloading;
}

}  // namespace

int dispatch(const EntryPoint& entry, Body body) {
  count_call(entry);
  if (is_stateless(entry)) return run(body);
  const Phase now = phase;
  if (now == Phase::kUnloading) return CUDA_ERROR_DEINITIALIZED;
  if (now == Phase::kForked || (now == Phase::kLoaded && !is_named(entry, "cuInit"))) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  return run_locked(entry, body);
}

int dispatch_stub(const EntryPoint& entry, int result) {
  return dispatch(entry, Body([result] { require(result == CUDA_SUCCESS, result); }));
}

const EntryPoint& current_entry() { return *running_entry; }

void mark_initialized() {
  pthread_atfork(nullptr, nullptr, [] { phase = Phase::kForked; });
  phase = Phase::kInitialized;
}

void blame_device(int ordinal) { blamed_device = ordinal; }

Unlocked::Unlocked() { driver_lock.unlock(); }

Unlocked::~Unlocked() { driver_lock.lock(); }

}  // namespace sim
