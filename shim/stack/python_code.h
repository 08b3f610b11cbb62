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
  bool is_inline = true;  // The bytes are part of the object.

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

  // An object's body is what follows its header.
  uintptr_t name_body() const { return BodyAt(layout_->code.name); }
  uintptr_t file_body() const { return BodyAt(layout_->code.file); }
  uintptr_t line_table_body() const { return BodyAt(layout_->code.line_table); }

  PythonText name() const { return ReadText(name_body()); }
  PythonText file() const { return ReadText(file_body()); }
  std::string_view line_table() const;

  // From 3.11.
  uintptr_t bytecode() const { return body_ + layout_->code.bytecode; }
  size_t bytecode_bytes() const { return 2 * Peek<size_t>(body_); }
  int32_t first_traceable_byte() const { return 2 * Peek<int32_t>(body_ + layout_->code.first_traceable); }

  // `offset` is in bytes from the start of the bytecode.
  SourceLine LineAt(int64_t offset) const;

 private:
  uintptr_t BodyAt(uintptr_t field) const { return Peek<uintptr_t>(body_ + field) + layout_->header_bytes; }
  PythonText ReadText(uintptr_t body) const;

  const PythonLayout* layout_;
  uintptr_t body_;
};

}  // namespace vramtrace
