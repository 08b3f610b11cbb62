#include "shim/stack/stack_memo.h"

#include <algorithm>

namespace vramtrace {

uint64_t StackMemo::SearchFromRoot(uintptr_t base) {
  if (const uint32_t root = edges_.Find(RootKey(base)).entry) return SearchBelow(base, root, 0);
  missing_edge_ = RootKey(base);
  missing_parent_ = missing_branch_ = 0;
  return 0;
}

uint64_t StackMemo::SearchNear(uintptr_t base, uint32_t entry, uint32_t passed) {
  while (At(entry).parent != 0 && At(entry).branch >= passed) entry = At(entry).parent;
  return SearchBelow(base, entry, passed);
}

uint64_t StackMemo::SearchBelow(uintptr_t base, uint32_t entry, uint32_t passed) {
  while (true) {
    passed = FirstFailure(base, entry, passed);
    if (passed == At(entry).size) return Visit(entry);
    const PairKey key = BranchKey(entry, passed, WordAt(base, ChecksOf(entry)[passed]));
    const uint32_t child = edges_.Find(key).entry;
    if (child == 0) {
      missing_edge_ = key;
      missing_parent_ = entry;
      missing_branch_ = passed;
      return 0;
    }
    Prefetch(entry = child);
    ++passed;
  }
}

void StackMemo::Remember(const Trail& trail, uint64_t id) {
  const std::span<const uint64_t> checks = trail.checks();
  if (!trail.is_whole() || checks.size() <= missing_branch_) return;
  if (edges_.IsFull() || arena_end_ + kEntryWords + checks.size() > kArenaWords) {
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
  if (arena_end_ != kEntryWords) history_.Zero();
  edges_.Clear();
  arena_end_ = kEntryWords;
}

}  // namespace vramtrace
