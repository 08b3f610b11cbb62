// Finds a function's entry in a loaded .eh_frame section.
#pragma once

#include <cstdint>

#include "shim/stack/loaded_image.h"
#include "shim/stack/memory.h"

namespace vramtrace {

// Reads DWARF's encodings. Past the end, or at an encoding it does not know, it fails and gives zeros.
class DwarfReader {
 public:
  explicit DwarfReader(AddressRange bytes) : rest_(bytes) {}

  bool AtEnd() const { return rest_.start >= rest_.end; }
  bool failed() const { return failed_; }
  AddressRange rest() const { return rest_; }

  AddressRange Take(uint64_t length);
  template <class T>
  T Fixed() {
    const AddressRange bytes = Take(sizeof(T));
    return failed_ ? T{} : Peek<T>(bytes.start);
  }
  uint8_t Byte() { return Fixed<uint8_t>(); }
  uint64_t Unsigned() { return Leb128(false); }
  int64_t Signed() { return static_cast<int64_t>(Leb128(true)); }
  // These take a DW_EH_PE_* encoding. Number ignores what the value is relative to.
  uint64_t Number(uint8_t encoding);
  uintptr_t Pointer(uint8_t encoding);

 private:
  uint64_t Leb128(bool is_signed);
  void Fail();

  AddressRange rest_;
  bool failed_ = false;
};

// An FDE together with its CIE.
struct FunctionEntry {
  enum class Status : uint8_t { kFound, kAbsent, kUnreadable };

  Status status = Status::kAbsent;
  AddressRange code;
  AddressRange common_instructions;
  AddressRange instructions;
  uint64_t code_alignment = 1;
  int64_t data_alignment = 1;
  uint64_t return_address_column = 0;
  uint8_t pointer_encoding = 0;
  bool has_augmentation_data = false;
  bool is_signal_frame = false;
};

FunctionEntry FindFunctionEntry(uintptr_t eh_frame_header, uintptr_t address);

}  // namespace vramtrace
