#include "shim/stack/python_sites.h"

#include "collector/base/hash.h"

namespace vramtrace {
namespace {

// One enormous function must not push out all the others.
constexpr size_t kMaxCopyBytes = 16 * 1024;

}  // namespace

uint64_t PythonSites::Learn(PythonCode code, int64_t offset) {
  const PythonText name = code.name();
  const PythonText file = code.file();
  const SourceLine line = code.LineAt(offset);
  const uint64_t hash = Mix(Mix(HashBytes(name.ToUtf8()), HashBytes(file.ToUtf8())), line.number);

  if (table_.IsFull() || copies_end_ + 3 * kMaxCopyBytes > copies_.size()) {
    table_.Clear();
    copies_end_ = 0;
  }
  const size_t copies_start = copies_end_;
  Slot slot{.key = {code.address(), static_cast<uint64_t>(offset)},
            .hash = hash,
            .file_body = code.file_body(),
            .version = code.version(),
            .first_line = code.first_line()};
  if (code.version() != 0 ||
      (TakeFingerprint(code.name_body(), name, slot.name) &&
       TakeFingerprint(code.file_body(), file, slot.file) &&
       TakeFingerprint(code.line_table_body(), code.line_table().substr(0, line.table_bytes),
                       slot.line_table))) {
    table_.Put(slot);
  } else {
    copies_end_ = copies_start;
  }
  return hash;
}

bool PythonSites::TakeFingerprint(uintptr_t body, const PythonText& text, Fingerprint& fingerprint) {
  // Characters that are kept outside the object would escape the comparison.
  return (text.is_inline || Peek<Head>(body).hash != -1) && TakeFingerprint(body, text.bytes, fingerprint);
}

bool PythonSites::TakeFingerprint(uintptr_t body, std::string_view contents, Fingerprint& fingerprint) {
  const auto head = Peek<Head>(body);
  const auto* const rest = reinterpret_cast<const char*>(body + sizeof head);
  const size_t rest_bytes = head.hash != -1 ? 0 : contents.data() + contents.size() - rest;
  if (rest_bytes > kMaxCopyBytes) return false;
  fingerprint = {head, static_cast<uint32_t>(copies_end_), static_cast<uint32_t>(rest_bytes)};
  std::memcpy(&copies_[copies_end_], rest, rest_bytes);
  copies_end_ += rest_bytes;
  return true;
}

}  // namespace vramtrace
