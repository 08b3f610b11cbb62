// Allocations made by cuMemCreate. Whatever keeps one alive holds a pointer to it.
#pragma once

#include "tests/sim/driver/driver.h"

namespace sim {

struct Allocation;

std::shared_ptr<Allocation> allocation_of(CUmemGenericAllocationHandle handle);

}  // namespace sim
