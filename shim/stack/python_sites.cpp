#include "shim/stack/python_sites.h"

#include <algorithm>
#include <utility>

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
       TakeFingerprint(code.line_table_body(), code.line_table(), line.table_bytes, slot.line_table))) {
    table_.Put(slot);
  } else {
    copies_end_ = copies_start;
  }
  return hash;
}

bool PythonSites::TakeFingerprint(uintptr_t body, const PythonText& text, Fingerprint& fingerprint) {
  // Characters that are kept outside the object would escape the comparison.
  return (text.is_inline || Peek<Head>(body).hash != -1) &&
         TakeFingerprint(body, text.bytes, text.bytes.size(), fingerprint);
}

// The lines of one function share a copy of its line table, which then stays in the processor's cache.
bool PythonSites::TakeFingerprint(uintptr_t body, std::string_view contents, size_t bytes_that_matter,
                                  Fingerprint& fingerprint) {
  const auto head = Peek<Head>(body);
  fingerprint = {head};
  if (head.hash != -1) return true;
  const auto* const rest = reinterpret_cast<const char*>(body + sizeof head);
  const size_t before_contents = contents.data() - rest;
  const size_t rest_bytes = before_contents + std::min(bytes_that_matter, contents.size());
  if (rest_bytes > kMaxCopyBytes) return false;
  uint32_t& copy = latest_copies_[(Scatter(body) >> 32) % latest_copies_.size()];
  if (copy + rest_bytes > copies_end_ || std::memcmp(&copies_[copy], rest, rest_bytes) != 0) {
    const size_t bytes = std::min(before_contents + contents.size(), kMaxCopyBytes);
    copy = static_cast<uint32_t>(std::exchange(copies_end_, copies_end_ + bytes));
    std::memcpy(&copies_[copy], rest, bytes);
  }
  fingerprint = {head, copy, static_cast<uint32_t>(rest_bytes)};
  return true;
}

}  // namespace vramtrace
