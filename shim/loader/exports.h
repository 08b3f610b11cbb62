// Exports a function under a name that C++ could not give it, such as one that a header declares otherwise.
#pragma once

#if defined(__x86_64__)
#define VRAMTRACE_ENTRY_MARK "endbr64\n"
#define VRAMTRACE_JUMP_THROUGH(pointer) "jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
#define VRAMTRACE_ENTRY_MARK "hint 34\n"
#define VRAMTRACE_JUMP_THROUGH(pointer) "adrp x16, " pointer "\nldr x16, [x16, :lo12:" pointer "]\nbr x16\n"
#else
#error "vramtrace supports x86-64 and aarch64"
#endif

#define VRAMTRACE_ASM_FUNCTION(name, body)                                                   \
  asm(".pushsection .text\n.globl " name "\n.type " name ", %function\n.p2align 4\n" name    \
      ":\n"                                                                                  \
      ".cfi_startproc\n" VRAMTRACE_ENTRY_MARK body ".cfi_endproc\n.size " name ", . - " name \
      "\n.popsection\n")

// NOLINTBEGIN(bugprone-macro-parentheses)
// A jump, so that `function` sees its true caller's return address.
#define VRAMTRACE_EXPORT(name, variable, function)                                              \
  extern "C" [[gnu::used, gnu::visibility("hidden")]] constinit const auto variable = function; \
  VRAMTRACE_ASM_FUNCTION(name, VRAMTRACE_JUMP_THROUGH(#variable))
// NOLINTEND(bugprone-macro-parentheses)
