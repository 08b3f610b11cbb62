#include "shim/stack/python_sites.h"

#include <cstring>

#include "collector/trace/hash.h"

namespace vramtrace {

bool PythonSites::MatchesCopies(const Slot& slot, const PythonCode& code) const {
  const PythonText name = code.name();
  const PythonText file = code.file();
  const std::string_view table = code.line_table();
  if (name.bytes.size() != slot.name_bytes || name.character_bytes != slot.name_width ||
      file.bytes.size() != slot.file_bytes || file.character_bytes != slot.file_width ||
      table.size() != slot.whole_table_bytes) {
    return false;
  }
  const char* const copy = &copies_[slot.copies];
  return std::memcmp(copy, name.bytes.data(), slot.name_bytes) == 0 &&
         std::memcmp(copy + slot.name_bytes, file.bytes.data(), slot.file_bytes) == 0 &&
         std::memcmp(copy + slot.name_bytes + slot.file_bytes, table.data(), slot.table_bytes) == 0;
}

uint64_t PythonSites::Learn(PythonCode code, int64_t offset) {
  const PythonText name = code.name();
  const PythonText file = code.file();
  const SourceLine line = code.LineAt(offset);
  const uint64_t hash = Mix(Mix(HashBytes(name.ToUtf8()), HashBytes(file.ToUtf8())), line.number);

  const size_t copy_bytes =
      code.version() == 0 ? name.bytes.size() + file.bytes.size() + line.table_bytes : 0;
  // One enormous function must not push out all the others.
  if (copy_bytes > copies_.size() / 4) return hash;
  if (table_.IsFull() || copies_end_ + copy_bytes > copies_.size()) {
    table_.Clear();
    copies_end_ = 0;
  }
  table_.Put({.key = {code.address(), static_cast<uint64_t>(offset)},
              .hash = hash,
              .file_object = code.file_object(),
              .version = code.version(),
              .first_line = code.first_line(),
              .copies = static_cast<uint32_t>(copies_end_),
              .name_bytes = static_cast<uint32_t>(name.bytes.size()),
              .file_bytes = static_cast<uint32_t>(file.bytes.size()),
              .table_bytes = static_cast<uint32_t>(line.table_bytes),
              .whole_table_bytes = static_cast<uint32_t>(code.line_table().size()),
              .name_width = name.character_bytes,
              .file_width = file.character_bytes});
  if (code.version() == 0) {
    for (const std::string_view part :
         {name.bytes, file.bytes, code.line_table().substr(0, line.table_bytes)}) {
      copies_end_ += part.copy(&copies_[copies_end_], part.size());
    }
  }
  return hash;
}

}  // namespace vramtrace
