// Reduces the call frame information at one x86-64 instruction to what it takes to find the caller.
#pragma once

#include <cstdint>

#include "shim/stack/eh_frame.h"

namespace vramtrace {

#ifdef __x86_64__
inline constexpr bool kHasFrameRules = true;
#else
inline constexpr bool kHasFrameRules = false;
#endif

// The CFA is the caller's stack pointer, and the return address lies just below it.
struct FrameRule {
  enum class Kind : uint8_t {
    kUnsupported,  // It takes a full unwinder.
    kSignal,       // So does this: the caller is the code that a signal interrupted.
    kOutermost,    // There is no caller, or no information about one.
    kFromSp,       // CFA = rsp + cfa_offset; the caller's rbp is at CFA + fp_offset, or in rbp if that is 0.
    kFromFp,       // CFA = rbp + cfa_offset; the caller's rbp likewise.
    kRealigned,    // The CFA is stored at rbp + cfa_offset, and the caller's rbp at rbp + fp_offset.
  };

  int32_t cfa_offset = 0;
  int16_t fp_offset = 0;
  Kind kind = Kind::kUnsupported;

  bool operator==(const FrameRule&) const = default;
};

FrameRule FrameRuleAt(const FunctionEntry& function, uintptr_t address);

}  // namespace vramtrace
