#include "collector/ledger/block_table.h"

#include <algorithm>

namespace vramtrace {
namespace {

// Collisions cause mispredicted branches, so a small table has room to spare.
size_t BucketsFor(size_t slots) { return std::max(std::min<size_t>(8 * slots, 1 << 16), slots + slots / 4); }

}  // namespace

size_t BlockTable::Bytes() const {
  return chunks_.size() * sizeof(Chunk) + heads_.size() * sizeof(uint32_t) + references_.Bytes();
}

void BlockTable::Put(const Block& block) {
  const KindTraits& traits = TraitsOf(block.origin.kind);
  if (traits.level == Level::kNone) return;
  key_ = traits.space == Kind::kVmm ? &Event::sequence : &Event::address;
  const uint64_t key = BlockKey(block.origin);
  uint32_t index = IndexOf(key);
  uint32_t next = 0;
  if (index == kEnd) {
    if (first_vacant_ == kEnd) [[unlikely]]
      AddSlot();
    index = std::exchange(first_vacant_, At(first_vacant_).next());
    next = std::exchange(heads_[BucketOf(key)], index);
    ++size_;
  } else {
    next = At(index).next();
  }
  Slot& slot = At(index);
  const bool is_link = traits.level == Level::kLink;
  slot.origin = block.origin;
  slot.site_or_parent = is_link ? block.parent : block.site;
  slot.origin.type = is_link && block.origin.kind != Kind::kHandle ? EventType::kMap : EventType::kAllocate;
  slot.origin.heap = ValidHeapOrNone(block.origin.heap);
  slot.origin.reserved[0] = ValidHeapOrNone(block.arena_of);
  slot.set_next(next);
  if (block.references != 1) {
    references_[key] = block.references;
  } else if (!references_.empty()) {
    references_.erase(key);
  }
  if (index < swept_slots_) changed_keys_.push_back(key);
}

void BlockTable::Erase(uint64_t key) {
  if (size_ == 0) return;
  uint32_t& head = heads_[BucketOf(key)];
  uint32_t before = kEnd;
  uint32_t index = head;
  while (index != kEnd && KeyAt(index) != key) before = std::exchange(index, At(index).next());
  if (index == kEnd) return;
  Slot& slot = At(index);
  if (before == kEnd) {
    head = slot.next();
  } else {
    At(before).set_next(slot.next());
  }
  slot.set_next(std::exchange(first_vacant_, index));
  slot.origin.kind = Kind::kNone;
  --size_;
  if (!references_.empty()) references_.erase(key);
  if (index < swept_slots_) changed_keys_.push_back(key);
}

void BlockTable::ForEach(const std::function<void(const Block&)>& visit) const {
  for (uint32_t index = 0; index < slots_; ++index) {
    if (At(index).origin.kind != Kind::kNone) visit(Unpack(index));
  }
}

void BlockTable::PrefetchSlot(uint64_t key) const {
  if (size_ == 0) return;
  // With no branch on whether the bucket is empty, which would be a guess.
  const Slot& slot = At(std::min(heads_[BucketOf(key)], slots_ - 1));
  __builtin_prefetch(&slot.origin.sequence);
  __builtin_prefetch(&slot.origin.pool);
  __builtin_prefetch(&slot.site_or_parent);
}

bool BlockTable::Sweep(size_t& budget, const std::function<void(uint64_t, const Block*)>& report) {
  const auto report_slot = [&](uint32_t index) {
    const Block block = Unpack(index);
    report(KeyAt(index), &block);
  };
  std::ranges::sort(changed_keys_);
  changed_keys_.erase(std::unique(changed_keys_.begin(), changed_keys_.end()), changed_keys_.end());
  for (const uint64_t key : changed_keys_) {
    // One that now lies ahead is reported when the sweep gets there, if it is still alive.
    const uint32_t index = IndexOf(key);
    index < swept_slots_ ? report_slot(index) : report(key, nullptr);
  }
  changed_keys_.clear();
  for (; swept_slots_ < slots_ && budget != 0; ++swept_slots_, --budget) {
    if (At(swept_slots_).origin.kind != Kind::kNone) report_slot(swept_slots_);
  }
  return swept_slots_ == slots_;
}

void BlockTable::EndSweep() {
  swept_slots_ = 0;
  changed_keys_.clear();
}

// If memory runs out, the table still holds what it did.
[[gnu::noinline]] void BlockTable::AddSlot() {
  if (slots_ + 1 == kEnd) ThrowTooManyEntries();
  while (heads_.size() < BucketsFor(slots_ + 1)) AddBucket();
  if (slots_ == chunks_.size() * kSlotsPerChunk) chunks_.push_back(std::make_unique<Chunk>());
  At(slots_).set_next(kEnd);
  first_vacant_ = slots_++;
}

// The new bucket takes its share of the one bucket that has stood in for it.
void BlockTable::AddBucket() {
  const size_t added = heads_.size();
  heads_.push_back(kEnd);
  if (added > mask_) mask_ = 2 * mask_ + 1;
  for (uint32_t index = std::exchange(heads_[added & mask_ >> 1], kEnd); index != kEnd;) {
    const uint32_t moved = std::exchange(index, At(index).next());
    At(moved).set_next(std::exchange(heads_[BucketOf(KeyAt(moved))], moved));
  }
}

}  // namespace vramtrace
