// A driver function as the runtime holds it. Calling it throws on failure, and the codes are the same in
// both.
#pragma once

#include <driver_types.h>

#include <bit>
#include <span>
#include <type_traits>

#include "tests/sim/common/call.h"
#include "tests/sim/common/cuda_types.h"

namespace sim {

// The two APIs declare handles, enumerations and many structures twice, with the same layout.
template <typename To, typename From>
To driver_form(From value) {
  if constexpr (std::is_class_v<To>) {
    return std::bit_cast<To>(value);
  } else {
    return (To)value;
  }
}

// The address of the function in this slot, in its form for the default stream of the running call.
void* driver_address(int slot);

template <typename Pointer>
struct DriverFunction;

template <typename... Parameters>
struct DriverFunction<CUresult (*)(Parameters...)> {
  int slot;

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    const auto function = reinterpret_cast<CUresult (*)(Parameters...)>(driver_address(slot));
    const CUresult result = function(driver_form<Parameters>(arguments)...);
    require(result == CUDA_SUCCESS, result);
  }
};

struct DriverLookup {
  const char* base_name;
  int version;
};

// Every variant of every driver function, by slot. Generated.
extern const std::span<const DriverLookup> kDriverLookups;

}  // namespace sim
