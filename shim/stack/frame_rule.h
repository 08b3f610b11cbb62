// Reduces the call frame information at one instruction to what it takes to find the caller.
#pragma once

#include <cstdint>

#include "shim/stack/eh_frame.h"

namespace vramtrace {

// The CFA is the caller's stack pointer, and the return address lies at CFA + return_offset. "fp" is the
// frame pointer's register, whatever a function uses it for.
struct FrameRule {
  enum class Kind : uint8_t {
    kUnsupported,  // It takes a full unwinder.
    kSignal,       // So does this: the caller is the code that a signal interrupted.
    kOutermost,    // There is no caller, or no information about one.
    kFromSp,       // CFA = sp + cfa_offset; the caller's fp is at CFA + fp_offset, or in fp if that is 0.
    kFromFp,       // CFA = fp + cfa_offset; the caller's fp likewise.
    kRealigned,    // The CFA is stored at fp + cfa_offset, and the caller's fp at fp + fp_offset.
  };

  int32_t cfa_offset = 0;
  int32_t fp_offset = 0;
  int32_t return_offset = 0;
  Kind kind = Kind::kUnsupported;

  bool operator==(const FrameRule&) const = default;
};

FrameRule FrameRuleAt(const FunctionEntry& function, uintptr_t address);

}  // namespace vramtrace
