// Reaches the driver as NVIDIA's runtime does: dlopen, one dlsym, and then cuGetProcAddress for everything.
#include <dlfcn.h>

#include <array>
#include <vector>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

struct Connection {
  PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;
  std::vector<std::array<void*, 2>> addresses;  // by slot: for the legacy and the per-thread stream
};

PFN_cuGetProcAddress_v12000 find_lookup_function() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return nullptr;
  if (settings().runtime_direct) {
    return reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cudasimDirectLookup"));
  }
  const auto first = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (first == nullptr) return nullptr;
  void* returned = nullptr;
  first("cuGetProcAddress", &returned, 12000, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  return returned != nullptr ? reinterpret_cast<PFN_cuGetProcAddress_v12000>(returned) : first;
}

const Connection* connect() {
  auto* connection = new Connection{find_lookup_function()};
  const auto get = connection->get_proc_address;
  if (get == nullptr) return connection;
  for (const auto& [base_name, version] : kDriverLookups) {
    auto& [legacy, per_thread] = connection->addresses.emplace_back();
    get(base_name, &legacy, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    get(base_name, &per_thread, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, nullptr);
  }
  // NVIDIA's runtime 13 also asks for the empty name.
  void* nothing = nullptr;
  if (kRuntimeMajor >= 13) get("", &nothing, 2000, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  return connection;
}

const Connection& connection() {
  static const Connection* const made = connect();
  require(made->get_proc_address != nullptr, cudaErrorInsufficientDriver);
  return *made;
}

}  // namespace

void* driver_address(int slot) {
  void* address = connection().addresses[slot][uses_per_thread_stream() ? 1 : 0];
  require(address != nullptr, cudaErrorCallRequiresNewerDriver);
  return address;
}

void look_up(const char* base_name, void** address, int version, uint64_t flags, void* status) {
  const CUresult result = connection().get_proc_address(base_name, address, version, flags,
                                                        static_cast<CUdriverProcAddressQueryResult*>(status));
  require(result == CUDA_SUCCESS, result);
}

void initialize_driver() {
  // If this throws, the next call tries again.
  [[maybe_unused]] static const bool initialized = (driver::cuInit(0), true);
}

}  // namespace sim
