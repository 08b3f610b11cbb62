// Remembers the hash of the function, file and line at each place in Python bytecode.
//
// A code object may be freed and another take its address, as may its names and its line table, and nothing
// tells us. From 3.12 each has a serial number to check. Before that we keep what we read, and compare.
#pragma once

#include <cstdint>
#include <string_view>

#include "shim/stack/memory.h"
#include "shim/stack/python_code.h"

namespace vramtrace {

class PythonSites {
 public:
  uint64_t HashAt(const PythonCode& code, int64_t offset) {
    const Slot& slot = table_.Find({code.address(), static_cast<uint64_t>(offset)});
    return slot.key && IsCurrent(slot, code) ? slot.hash : Learn(code, offset);
  }

 private:
  struct Slot {
    PairKey key;
    uint64_t hash;
    uintptr_t file_object;  // Import may rename the file of an existing code object.
    uint32_t version;
    int32_t first_line;
    // Without a version: the name, the file and the start of the line table, one after another in `copies_`.
    uint32_t copies;
    uint32_t name_bytes;
    uint32_t file_bytes;
    uint32_t table_bytes;
    uint32_t whole_table_bytes;
    uint8_t name_width;
    uint8_t file_width;
  };

  bool IsCurrent(const Slot& slot, const PythonCode& code) const {
    if (slot.version != code.version() || slot.first_line != code.first_line()) return false;
    return slot.version != 0 ? slot.file_object == code.file_object() : MatchesCopies(slot, code);
  }

  bool MatchesCopies(const Slot& slot, const PythonCode& code) const;
  uint64_t Learn(PythonCode code, int64_t offset);

  SlotTable<Slot, 2048> table_;
  ZeroedArray<char, 160 * 1024> copies_;
  size_t copies_end_ = 0;
};

}  // namespace vramtrace
