// Remembers the hash of the function, file and line at each place in Python bytecode.
//
// A code object may be freed and another take its address, as may its names and its line table, and nothing
// tells us. From 3.12 each has a serial number to check. Before that we keep what we read, and compare.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "shim/stack/memory.h"
#include "shim/stack/python_code.h"

namespace vramtrace {

class PythonSites {
 public:
  // The frames of one stack keep their code alive, so a place that it passes twice is compared once.
  void BeginStack() { ++stack_count_; }

  uint64_t HashAt(const PythonCode& code, int64_t offset) {
    Slot& slot = table_.Find({code.address(), static_cast<uint64_t>(offset)});
    if (!slot.key || (slot.compared_in != stack_count_ && !IsCurrent(slot, code))) return Learn(code, offset);
    slot.compared_in = stack_count_;
    return slot.hash;
  }

 private:
  // The body of a str or bytes begins with its length and its hash, or -1 if nobody has asked for that yet.
  struct Head {
    uint64_t length;
    int64_t hash;
  };

  // What it takes to know a str or bytes again: its head, and without a hash the rest of its body too.
  struct Fingerprint {
    Head head;
    uint32_t rest;  // In `copies_`.
    uint32_t rest_bytes;
  };

  struct alignas(64) Slot {
    PairKey key;
    uint64_t hash;
    uintptr_t file_body;  // Import may rename the file of an existing code object.
    uint32_t version;
    int32_t first_line;
    uint64_t compared_in;  // A value of `stack_count_`.
    // These serve where there is no version.
    Fingerprint name;
    Fingerprint file;
    Fingerprint line_table;
  };

  bool IsCurrent(const Slot& slot, const PythonCode& code) const {
    if (slot.version != code.version() || slot.first_line != code.first_line()) return false;
    if (code.version() != 0) return slot.file_body == code.file_body();
    return Matches(slot.name, code.name_body()) && Matches(slot.file, code.file_body()) &&
           Matches(slot.line_table, code.line_table_body());
  }

  bool Matches(const Fingerprint& fingerprint, uintptr_t body) const {
    const auto head = Peek<Head>(body);
    if (head.length != fingerprint.head.length || head.hash != fingerprint.head.hash) return false;
    if (fingerprint.rest_bytes == 0) return true;
    const char* const copy = &copies_[fingerprint.rest];
    const auto* const rest = reinterpret_cast<const char*>(body + sizeof head);
    // A str's first byte here gives the width of its characters, and so says whether it is as long as the
    // copy.
    return *copy == *rest && std::memcmp(copy, rest, fingerprint.rest_bytes) == 0;
  }

  [[gnu::noinline]] uint64_t Learn(PythonCode code, int64_t offset);
  bool TakeFingerprint(uintptr_t body, const PythonText& text, Fingerprint& fingerprint);
  bool TakeFingerprint(uintptr_t body, std::string_view contents, size_t bytes_that_matter,
                       Fingerprint& fingerprint);

  SlotTable<Slot, 2048> table_;
  ZeroedArray<char, 160 * 1024> copies_;
  uint64_t stack_count_ = 0;
  std::array<uint32_t, 256>
      latest_copies_{};  // By a hash of the body. Only a comparison tells if one is its.
  size_t copies_end_ = 0;
};

}  // namespace vramtrace
