#pragma once

#include <functional>

#include "tools/analysis/html/report.h"

namespace vramtrace::html {

// Where one device's blocks lie. `holder_of` gives a site's holder, or kNoHolder for a framework's cache.
AddressMap MapAddresses(const LedgerState& state, int16_t device,
                        const std::function<uint32_t(uint64_t site)>& holder_of);

}  // namespace vramtrace::html
