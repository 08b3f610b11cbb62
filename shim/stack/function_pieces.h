// Finds all the code of a function that an optimiser has split into hot and cold parts, without symbols.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "shim/stack/loaded_image.h"

namespace vramtrace {

struct FunctionPieces {
  std::array<AddressRange, 4> ranges{};

  bool Contains(uintptr_t address) const {
    return std::any_of(ranges.begin(), ranges.end(),
                       [=](AddressRange range) { return range.Contains(address); });
  }
};

// Empty if the function has no frame information.
FunctionPieces FindFunctionPieces(uintptr_t function);

}  // namespace vramtrace
