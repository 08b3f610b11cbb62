// The calls that need no cuInit: entry point lookup, the version and error names.
#include "tests/sim/driver/lookup.h"

#include <algorithm>
#include <string_view>

#include "tests/sim/driver/driver.h"

namespace sim {
namespace {

constexpr int kFutureVersion = 14000;

std::span<const Variant> variants_named(std::string_view name) {
  const auto base_name = [](const Variant& variant) { return std::string_view(variant.base_name); };
  return {std::ranges::lower_bound(kVariants, name, {}, base_name),
          std::ranges::upper_bound(kVariants, name, {}, base_name)};
}

void* newest_variant(std::span<const Variant> variants, int version, bool per_thread) {
  void* newest = nullptr;
  for (const Variant& variant : variants) {
    if (variant.entry->since <= version && variant.entry->per_thread == per_thread) newest = variant.address;
  }
  return newest;
}

}  // namespace

namespace api {

void cuMemAlloc_v2(CUdeviceptr* address, size_t bytes);

namespace {

// A variant from a driver yet to come. Its parameters are in another order, so that a wrapper which
// takes it for cuMemAlloc_v2 fails.
CUresult future_mem_alloc(size_t bytes, unsigned /*flags*/, CUdeviceptr* address) {
  static constexpr EntryPoint kEntry{"cuMemAlloc_v3", kFutureVersion};
  return static_cast<CUresult>(dispatch(kEntry, Body([&] { api::cuMemAlloc_v2(address, bytes); })));
}

}  // namespace

void cuGetProcAddress_v2(const char* symbol, void** function, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* status) {
  require(symbol != nullptr && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  checked(function) = nullptr;
  require(version <= settings().driver_version);

  const std::string_view name = symbol;
  const std::span<const Variant> variants = variants_named(name);
  if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
    *function = newest_variant(variants, version, true);
  if (*function == nullptr) *function = newest_variant(variants, version, false);
  if (settings().future_variant && name == "cuMemAlloc" && version >= kFutureVersion) {
    *function = reinterpret_cast<void*>(&future_mem_alloc);
  }

  if (status == nullptr) return;
  const bool driver_has_it = newest_variant(variants, settings().driver_version, false) != nullptr;
  *status = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
            : driver_has_it      ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                 : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

void cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags) {
  api::cuGetProcAddress_v2(symbol, function, version, flags, nullptr);
}

void cuDriverGetVersion(int* version) { checked(version) = settings().driver_version; }

void cuGetErrorName(CUresult error, const char** name) {
  const auto found = std::ranges::find(kErrorNames, error, &ErrorName::code);
  checked(name) = found == kErrorNames.end() ? nullptr : found->name;
  require(*name != nullptr);
}

void cuGetErrorString(CUresult error, const char** text) {
  api::cuGetErrorName(error, text);
  if (error == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
}

}  // namespace api
}  // namespace sim

// The route of CUDASIM_RUNTIME_DIRECT: the same lookup, under a name that no interposer knows.
extern "C" [[gnu::visibility("default")]] CUresult cudasimDirectLookup(
    const char* symbol, void** function, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult* status) {
  return ::cuGetProcAddress_v2(symbol, function, version, flags, status);
}
