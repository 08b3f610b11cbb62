// The tables behind cuGetProcAddress and cuGetErrorName, generated from the headers.
#pragma once

#include <span>

#include "tests/sim/common/ledger.h"

namespace sim {

struct Variant {
  const char* base_name;
  const EntryPoint* entry;
  void* address;
};

struct ErrorName {
  int code;
  const char* name;
};

// Sorted by base name, then by version.
extern const std::span<const Variant> kVariants;
extern const std::span<const ErrorName> kErrorNames;

}  // namespace sim
