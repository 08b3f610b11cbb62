// Reads a CPython code object that a running frame keeps alive. Nothing that is read here changes meanwhile.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shim/stack/memory.h"
#include "shim/stack/python_layout.h"

namespace vramtrace {

// A str as CPython stores it.
struct PythonText {
  std::string_view bytes;
  uint8_t character_bytes = 1;

  // Cut to a length that any real name or path fits in.
  std::string ToUtf8() const;
};

struct SourceLine {
  uint32_t number = 0;     // 0: the instruction belongs to no line.
  size_t table_bytes = 0;  // How much of the line table decided it.
};

class PythonCode {
 public:
  PythonCode(const PythonLayout& layout, uintptr_t object)
      : layout_(&layout), body_(object + layout.header_bytes) {}

  uintptr_t address() const { return body_; }
  uint32_t version() const {
    return layout_->code.version != 0 ? Peek<uint32_t>(body_ + layout_->code.version) : 0;
  }
  int32_t first_line() const { return Peek<int32_t>(body_ + layout_->code.first_line); }
  uintptr_t name_object() const { return Peek<uintptr_t>(body_ + layout_->code.name); }
  uintptr_t file_object() const { return Peek<uintptr_t>(body_ + layout_->code.file); }
  PythonText name() const { return ReadText(name_object()); }
  PythonText file() const { return ReadText(file_object()); }

  std::string_view line_table() const {
    constexpr uintptr_t kBytesData = 16;
    const uintptr_t table = Peek<uintptr_t>(body_ + layout_->code.line_table) + layout_->header_bytes;
    return {reinterpret_cast<const char*>(table + kBytesData), Peek<size_t>(table)};
  }

  // From 3.11.
  uintptr_t bytecode() const { return body_ + layout_->code.bytecode; }
  size_t bytecode_bytes() const { return 2 * Peek<size_t>(body_); }
  int32_t first_traceable_byte() const { return 2 * Peek<int32_t>(body_ + layout_->code.first_traceable); }

  // `offset` is in bytes from the start of the bytecode.
  SourceLine LineAt(int64_t offset) const;

 private:
  PythonText ReadText(uintptr_t object) const {
    constexpr uintptr_t kState = 16;
    constexpr uint32_t kCompact = 1 << 3;
    constexpr uint32_t kAscii = 1 << 4;
    const uintptr_t body = object + layout_->header_bytes;
    const uint32_t state = Peek<uint32_t>(body + kState) >> (layout_->is_free_threaded() ? 8 : 2);
    const uint8_t width = state & 7;
    // 3.12 dropped the wchar_t copy and its length.
    const bool has_wide_copy = layout_->minor < 12;
    uintptr_t data = body + (has_wide_copy ? 32 : 24);
    if ((state & (kCompact | kAscii)) != (kCompact | kAscii)) {
      data += has_wide_copy ? 24 : 16;
      if ((state & kCompact) == 0) data = Peek<uintptr_t>(data);
    }
    return {{reinterpret_cast<const char*>(data), Peek<size_t>(body) * width}, width};
  }

  const PythonLayout* layout_;
  uintptr_t body_;
};

}  // namespace vramtrace
