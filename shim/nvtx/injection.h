// NVTX has no symbol to interpose: each module that uses it loads the library that a variable names.
#pragma once

namespace vramtrace {

// Makes that variable name the shim, and notes the tool that it named before, so that calls reach both.
void OfferNvtxInjection();

}  // namespace vramtrace
