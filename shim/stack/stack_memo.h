// Recognises a stack without unwinding it.
//
// An unwinder's next read, and in the end its result, depend only on where it began and on the words that it
// has read so far. So the memo keeps those words and compares them in the same order: while they agree, it
// reads just what the unwinder would, and if all agree the stack is the same.
//
// Stacks from one starting point form a tree. Each branches off its parent at the first word that differs.
#pragma once

#include <cstdint>
#include <span>

#include "shim/stack/memory.h"

namespace vramtrace {

// The words that decided one unwinding, each packed above its distance from the starting point.
class Trail {
 public:
  static constexpr int kDistanceBits = 16;

  void Start(uintptr_t base) {
    base_ = base;
    size_ = 0;
    is_whole_ = true;
  }

  void Add(uintptr_t address, uintptr_t word) {
    const uintptr_t distance = (address - base_) / sizeof word;
    if (address % sizeof word != 0 || distance >> kDistanceBits != 0 || word >> (64 - kDistanceBits) != 0 ||
        size_ == checks_.size()) {
      Spoil();
    } else {
      checks_[size_++] = word << kDistanceBits | distance;
    }
  }

  // The result depended on more than these words.
  void Spoil() { is_whole_ = false; }

  bool is_whole() const { return is_whole_; }
  uintptr_t base() const { return base_; }
  std::span<const uint64_t> checks() const { return {checks_.data(), size_}; }

 private:
  uintptr_t base_ = 0;
  size_t size_ = 0;
  bool is_whole_ = false;
  ZeroedArray<uint64_t, 2048> checks_;
};

class StackMemo {
 public:
  // The id of the stack that lies at `base`, or 0.
  uint64_t Recall(uintptr_t base);

  // Adds the stack that Recall has just failed to find.
  void Remember(const Trail& trail, uint64_t id);

  void Clear();

 private:
  // Entries are named by their place in `arena_`; 0 is none. Each is followed by its checks.
  struct Entry {
    uint64_t id;
    uintptr_t base;
    uint32_t parent;
    uint32_t successor;  // The stack that came next, last time.
    uint16_t size;
    uint16_t branch;  // The first check that differs from the parent's.
    bool successor_repeats;
  };
  static constexpr uint32_t kEntryWords = sizeof(Entry) / sizeof(uint64_t);

  // From a check that failed and the word that was there instead, or from a base, to an entry.
  struct Edge {
    PairKey key;
    uint32_t entry;
  };

  static PairKey RootKey(uintptr_t base) { return {UINT32_MAX, base}; }
  static PairKey BranchKey(uint32_t entry, uint32_t check, uintptr_t word) { return {entry + check, word}; }

  Entry& At(uint32_t entry) const { return *reinterpret_cast<Entry*>(&arena_[entry]); }
  uint64_t* ChecksOf(uint32_t entry) const { return &arena_[entry + kEntryWords]; }
  uint64_t Visit(uint32_t entry);

  ZeroedArray<uint64_t, 56 * 1024> arena_;
  uint32_t arena_end_ = 1;
  SlotTable<Edge, 4096> edges_;
  uint32_t latest_ = 0;

  // Where Recall left the tree.
  PairKey missing_edge_{};
  uint32_t missing_parent_ = 0;
  uint32_t missing_branch_ = 0;
};

}  // namespace vramtrace
