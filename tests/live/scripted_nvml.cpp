// An old and partial NVML whose answers a test changes while the program runs. The file that SCRIPTED_NVML
// names holds: an error, the swing of utilisation in points, that of power in watts, the energy counter, and
// whether calls hang.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

struct Script {
  nvmlReturn_t error = NVML_SUCCESS;
  unsigned utilization_swing = 0;
  unsigned power_swing = 0;
  unsigned energy = 0;
  unsigned hangs = 0;
};

Script Read() {
  for (;; usleep(10'000)) {
    Script script;
    unsigned error = 0;
    if (FILE* file = std::fopen(std::getenv("SCRIPTED_NVML"), "re")) {
      if (std::fscanf(file, "%u %u %u %u %u", &error, &script.utilization_swing, &script.power_swing,
                      &script.energy, &script.hangs) != 5) {
        std::abort();
      }
      std::fclose(file);
    }
    script.error = static_cast<nvmlReturn_t>(error);
    if (script.hangs == 0) return script;
  }
}

bool unloaded = false;
[[gnu::destructor]] void OnUnload() {
  unloaded = true;
  usleep(20'000);  // Time for a sampler that has not stopped to give itself away.
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const nvmlReturn_t error = Read().error;
  if (const char* log = std::getenv("SCRIPTED_NVML_LOG")) {
    if (FILE* file = std::fopen(log, "ae")) {
      std::fprintf(file, "%ld.%09ld\n", now.tv_sec, now.tv_nsec);
      std::fclose(file);
    }
  }
  return error;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char*, nvmlDevice_t* device) {
  *device = reinterpret_cast<nvmlDevice_t>(&unloaded);
  return Read().error;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t, nvmlMemory_t* memory) {
  if (unloaded) std::abort();
  *memory = {.total = 8ULL << 30, .free = 7ULL << 30, .used = 1ULL << 30};
  return Read().error;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* rates) {
  static unsigned calls = 0;
  *rates = {50 + (++calls % 2) * Read().utilization_swing, 10};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned* milliwatts) {
  static unsigned calls = 0;
  *milliwatts = (200 + (++calls % 2) * Read().power_swing) * 1000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t, unsigned long long* millijoules) {
  *millijoules = Read().energy;
  return NVML_SUCCESS;
}

}  // extern "C"
