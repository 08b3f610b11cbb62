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
#include <utility>

#include "shim/stack/memory.h"
#include "shim/stack/processor.h"

namespace vramtrace {

// The words that decided one unwinding, each packed above its distance from the starting point.
class Trail {
 public:
  static constexpr int kDistanceBits = 16;

  // What is compared of a word. The rest of a signature follows from the address and from where it lies.
  static uintptr_t Compared(uintptr_t word) {
    return kSignsReturnAddresses ? word & UINT64_MAX >> kDistanceBits : word;
  }

  void Start(uintptr_t base) {
    base_ = base;
    size_ = 0;
    is_whole_ = true;
  }

  void Add(uintptr_t address, uintptr_t word) {
    const uintptr_t distance = (address - base_) / sizeof word;
    if (address % sizeof word != 0 || distance >> kDistanceBits != 0 ||
        WithoutSignature(word) >> (64 - kDistanceBits) != 0 || size_ == checks_.size()) {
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
  uint64_t Recall(uintptr_t base) {
    // Programs allocate in loops, so the stack that came next the last time round saves a search of the tree.
    const uint32_t entry = history_[guess_].entry;
    if (At(entry).base != base) return SearchFromRoot(base);
    const uint32_t passed = FirstFailure(base, entry, 0);
    return passed == At(entry).size ? Visit(entry) : SearchNear(base, entry, passed);
  }

  // Adds the stack that Recall has just failed to find.
  void Remember(const Trail& trail, uint64_t id);

  // The caller may keep the low bits of its own id with each stack, and gets them back ahead of the next one,
  // when there is still time to prefetch by it.
  uint16_t ExchangeHint(uint16_t hint) {
    history_[(history_end_ - 1) % kHistorySize].hint = hint;
    return history_[guess_].hint;
  }

  void Clear();

 private:
  // Entries are named by their place in `arena_`; 0 is none, and has no base. Each is followed by its checks.
  struct Entry {
    uint64_t id;
    uintptr_t base;
    uint32_t parent;
    uint16_t size;
    uint16_t branch;  // The first check that differs from the parent's.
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

  static uintptr_t WordAt(uintptr_t base, uint64_t check) {
    static_assert(Trail::kDistanceBits == 16);
    return Trail::Compared(Peek<uintptr_t>(base + static_cast<uint16_t>(check) * sizeof(uintptr_t)));
  }

  // Strictly in order: past a failed check, an address may be off the stack.
  uint32_t FirstFailure(uintptr_t base, uint32_t entry, size_t index) const {
    const uint64_t* checks = ChecksOf(entry);
    const auto holds = [&](size_t at) {
      return WordAt(base, checks[at]) == checks[at] >> Trail::kDistanceBits;
    };
    const size_t size = At(entry).size;
    for (; index + kChecksPerRound <= size; index += kChecksPerRound) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kChecksPerRound; ++i) {
        if (!holds(index + i)) [[unlikely]]
          return index + i;
      }
    }
    while (index < size && holds(index)) ++index;
    return index;
  }

  // While its guesses are right it only moves along the history, whose lines can be fetched ahead.
  uint64_t Visit(uint32_t entry) {
    const bool was_guessed = history_[guess_].entry == entry;
    const uint32_t before = history_[(history_end_ - 1) % kHistorySize].entry;
    history_[history_end_].entry = static_cast<uint16_t>(entry);
    history_end_ = (history_end_ + 1) % kHistorySize;
    if (was_guessed) [[likely]] {
      guess_ = (guess_ + 1) % kHistorySize;
    } else {
      const uint32_t pair = (before << 16 | entry) * 0x9e3779b1 >> (32 - kPairBits);
      guess_ = std::exchange(after_pairs_[pair], static_cast<uint16_t>(history_end_));
    }
    // The program has other work before it allocates again.
    Prefetch(history_[guess_].entry);
    __builtin_prefetch(&history_[(guess_ + kVisitsPerLine) % kHistorySize]);
    __builtin_prefetch(&history_[(history_end_ + kVisitsPerLine) % kHistorySize], 1);
    return At(entry).id;
  }

  void Prefetch(uint32_t entry) const {
#pragma GCC unroll 8
    for (size_t line = 0; line < kLinesPerEntry; ++line) __builtin_prefetch(&arena_[entry + line * 8]);
  }

  uint64_t SearchFromRoot(uintptr_t base);
  // The first `passed` checks of `entry` hold, and the next does not.
  uint64_t SearchNear(uintptr_t base, uint32_t entry, uint32_t passed);
  uint64_t SearchBelow(uintptr_t base, uint32_t entry, uint32_t passed);

  static constexpr size_t kChecksPerRound = 8;
  static constexpr size_t kLinesPerEntry = 8;
  static constexpr int kPairBits = 13;
  static constexpr uint32_t kHistorySize = 1 << 13;
  static constexpr uint32_t kVisitsPerLine = 16;
  static constexpr size_t kArenaWords = 56 * 1024;
  static_assert(kArenaWords <= UINT16_MAX);

  ZeroedArray<uint64_t, kArenaWords + kLinesPerEntry * 8> arena_;
  uint32_t arena_end_ = kEntryWords;
  SlotTable<Edge, 4096> edges_;

  struct PastVisit {
    uint16_t entry;
    uint16_t hint;
  };
  ZeroedArray<PastVisit, kHistorySize> history_;  // A ring of the latest stacks.
  uint32_t history_end_ = 0;
  uint32_t guess_ = 0;  // The place in it that the next stack is expected to repeat.
  // By a hash of two entries, the place after the latest time that they came in a row unexpectedly.
  ZeroedArray<uint16_t, 1 << kPairBits> after_pairs_;

  // Where Recall left the tree.
  PairKey missing_edge_{};
  uint32_t missing_parent_ = 0;
  uint32_t missing_branch_ = 0;
};

}  // namespace vramtrace
