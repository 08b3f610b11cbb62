// A scenario is a small program that uses CUDA as real ones do. One executable holds several:
// `PROGRAM NAME [ARGUMENT...]` runs one, and `PROGRAM --list` names them.
#pragma once

#include <cuda.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdint>
#include <string>
#include <vector>

inline constexpr size_t kKiB = 1 << 10;
inline constexpr size_t kMiB = 1 << 20;
inline constexpr size_t kGiB = 1 << 30;

// Every scenario but a driven one is run with and without the shim, and must behave the same, agree with the
// simulator's ledger and meet its own expectations.
enum class Runs : uint8_t {
  kAnywhere,     // Also on a real GPU, so it may rely on nothing that only the simulator promises.
  kOnSimulator,  // With the simulator's default settings.
  kDriven,       // Only by a test of its own, which gives it settings or arguments, or kills it.
};

struct Scenario {
  Scenario(const char* name, Runs runs, void (*body)()) noexcept;
};
#define SCENARIO(name, runs)                                   \
  void name();                                                 \
  const Scenario kScenario_##name(#name, Runs::runs, &(name)); \
  [[gnu::noinline]] void name()

// What follows the scenario's name.
const std::vector<std::string>& Arguments();

// What `vramtrace report --json` must say of this process. `path` is as in "devices.0.pool.used_bytes".
void Expect(const std::string& path, uint64_t value);

// Ends the program with status 70 unless the call gives that result.
void CheckResult(int result, int expected, const char* call, int line);
#define CHECK(call) CheckResult(static_cast<int>(call), 0, #call, __LINE__)
#define CHECK_FAILS(call, error) CheckResult(static_cast<int>(call), error, #call, __LINE__)

// Initialises CUDA, and makes the device's primary context current on this thread.
inline CUcontext UseDevice(int ordinal = 0) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, ordinal));
  CHECK(cuCtxSetCurrent(context));
  return context;
}

[[gnu::always_inline]] inline CUdeviceptr Allocate(size_t bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAlloc(&address, bytes));
  return address;
}

struct Range {
  explicit Range(const std::string& name) { nvtxRangePushA(name.c_str()); }
  ~Range() { nvtxRangePop(); }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
};
