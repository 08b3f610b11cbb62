// All that unwinding has to know about x86-64 and AArch64.
#pragma once

#include <cstdint>

#include "shim/stack/memory.h"

namespace vramtrace {

// A function that is still running, and that keeps its caller's frame pointer and its return address side by
// side at `frame`.
struct RunningFrame {
  uintptr_t frame;
  uintptr_t caller_sp;
};

#if defined(__x86_64__)

// DWARF's numbers.
inline constexpr uint64_t kFpRegister = 6;
inline constexpr uint64_t kSpRegister = 7;
inline constexpr uint64_t kReturnAddressRegister = 16;
inline constexpr bool kSignsReturnAddresses = false;

#define VRAMTRACE_THIS_FRAME                                                            \
  RunningFrame {                                                                        \
    reinterpret_cast<uintptr_t>(__builtin_frame_address(0)),                            \
        reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) + 2 * sizeof(uintptr_t) \
  }

inline uintptr_t WithoutSignature(uintptr_t return_address) { return return_address; }
// The signal trampoline is the C library's, and has frame information.
inline bool ReturnsFromSignal(uintptr_t) { return false; }

#elif defined(__aarch64__)

inline constexpr uint64_t kFpRegister = 29;
inline constexpr uint64_t kSpRegister = 31;
inline constexpr uint64_t kReturnAddressRegister = 30;
// With pointer authentication, a saved return address has a signature in its upper bits.
inline constexpr bool kSignsReturnAddresses = true;

#ifdef __clang__
// Its __builtin_dwarf_cfa gives the frame pointer.
#define VRAMTRACE_CALLER_SP (reinterpret_cast<uintptr_t>(__builtin_sponentry()))
#else
#define VRAMTRACE_CALLER_SP (reinterpret_cast<uintptr_t>(__builtin_dwarf_cfa()))
#endif
#define VRAMTRACE_THIS_FRAME \
  RunningFrame { reinterpret_cast<uintptr_t>(__builtin_frame_address(0)), VRAMTRACE_CALLER_SP }

// XPACLRI, which leaves an unsigned address alone, and does nothing on a processor that cannot sign.
inline uintptr_t WithoutSignature(uintptr_t return_address) {
  asm("mov x30, %0\nhint 7\nmov %0, x30" : "+r"(return_address) : : "x30");
  return return_address;
}

// The kernel's signal trampoline has no frame information. It is `mov x8, #139` and `svc #0`.
inline bool ReturnsFromSignal(uintptr_t address) {
  return KernelCanRead(address) && Peek<uint64_t>(address) == 0xd4000001'd2801168;
}

#endif

}  // namespace vramtrace
