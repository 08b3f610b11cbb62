#include "shim/stack/stack_memo.h"

#include <algorithm>

namespace vramtrace {
namespace {

uintptr_t WordAt(uintptr_t base, uint64_t check) {
  static_assert(Trail::kDistanceBits == 16);
  return Peek<uintptr_t>(base + static_cast<uint16_t>(check) * sizeof(uintptr_t));
}

bool Holds(uintptr_t base, uint64_t check) { return WordAt(base, check) == check >> Trail::kDistanceBits; }

// Strictly in order: past a failed check, an address may be off the stack.
uint32_t FirstFailure(uintptr_t base, const uint64_t* checks, size_t from, size_t size) {
  size_t index = from;
  for (; index + 4 <= size; index += 4) {
    if (!Holds(base, checks[index])) return index;
    if (!Holds(base, checks[index + 1])) return index + 1;
    if (!Holds(base, checks[index + 2])) return index + 2;
    if (!Holds(base, checks[index + 3])) return index + 3;
  }
  while (index < size && Holds(base, checks[index])) ++index;
  return index;
}

}  // namespace

uint64_t StackMemo::Recall(uintptr_t base) {
  uint32_t entry = 0;
  uint32_t passed = 0;

  // Programs allocate in loops, so the stack that came next before saves a search of the tree.
  if (latest_ != 0 && At(latest_).successor_repeats && At(At(latest_).successor).base == base) {
    entry = At(latest_).successor;
    passed = FirstFailure(base, ChecksOf(entry), 0, At(entry).size);
    if (passed == At(entry).size) {
      latest_ = entry;
      return At(entry).id;
    }
    while (At(entry).parent != 0 && At(entry).branch >= passed) entry = At(entry).parent;
  } else {
    entry = edges_.Find(RootKey(base)).entry;
    if (entry == 0) {
      missing_edge_ = RootKey(base);
      missing_parent_ = missing_branch_ = 0;
      return 0;
    }
  }

  while (true) {
    passed = FirstFailure(base, ChecksOf(entry), passed, At(entry).size);
    if (passed == At(entry).size) return Visit(entry);
    const PairKey key = BranchKey(entry, passed, WordAt(base, ChecksOf(entry)[passed]));
    const uint32_t child = edges_.Find(key).entry;
    if (child == 0) {
      missing_edge_ = key;
      missing_parent_ = entry;
      missing_branch_ = passed;
      return 0;
    }
    entry = child;
    ++passed;
  }
}

void StackMemo::Remember(const Trail& trail, uint64_t id) {
  const std::span<const uint64_t> checks = trail.checks();
  if (!trail.is_whole() || checks.size() <= missing_branch_) return;
  if (edges_.IsFull() || arena_end_ + kEntryWords + checks.size() > arena_.size()) {
    Clear();
    missing_edge_ = RootKey(trail.base());
    missing_parent_ = missing_branch_ = 0;
  }
  const uint32_t entry = arena_end_;
  arena_end_ += kEntryWords + checks.size();
  new (&arena_[entry]) Entry{.id = id,
                             .base = trail.base(),
                             .parent = missing_parent_,
                             .size = static_cast<uint16_t>(checks.size()),
                             .branch = static_cast<uint16_t>(missing_branch_)};
  std::copy(checks.begin(), checks.end(), ChecksOf(entry));
  edges_.Put({missing_edge_, entry});
  Visit(entry);
}

void StackMemo::Clear() {
  edges_.Clear();
  arena_end_ = 1;
  latest_ = 0;
}

uint64_t StackMemo::Visit(uint32_t entry) {
  if (latest_ != 0) {
    Entry& previous = At(latest_);
    previous.successor_repeats = previous.successor == entry;
    previous.successor = entry;
  }
  latest_ = entry;
  return At(entry).id;
}

}  // namespace vramtrace
