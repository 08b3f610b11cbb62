// The simulated hardware, which the driver, NVML and CUPTI share through libcudasim.so.
// Devices are numbered physically here; CUDA_VISIBLE_DEVICES is the driver's business.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace sim::machine {

constexpr const char* kDeviceName = "Simulated GPU";
constexpr int kComputeMajor = 8;
constexpr int kComputeMinor = 0;
constexpr int kMultiprocessors = 108;
constexpr int kThreadsPerMultiprocessor = 2048;

std::array<unsigned char, 16> uuid(int device);
std::string uuid_text(int device);
constexpr int pci_bus(int device) { return 0x10 + device; }
// The device at a PCI address such as "0000:10:00.0", or -1.
int device_at(const char* pci_address);

// The driver calls these three under its lock. `take` fails if the device is too full.
bool take(int device, uint64_t bytes);
void give_back(int device, uint64_t bytes);
void count_context(int device, int change);

struct Tenant {
  int pid;
  uint64_t bytes;
};

// The living processes that have a context or memory on the device.
std::vector<Tenant> tenants(int device);
uint64_t used_bytes(int device);

}  // namespace sim::machine
#pragma GCC visibility pop
