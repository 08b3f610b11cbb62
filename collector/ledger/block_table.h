#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "collector/base/id_map.h"
#include "collector/ledger/block.h"

namespace vramtrace {

// The live blocks of one address space, by BlockKey. A program can have millions, so each takes about 117
// bytes, and the table grows a bucket at a time (linear hashing), with no pause to copy or rehash.
//
// Blocks go in and come out by value.
class BlockTable {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // The most blocks that it has held. Erasing frees no slot, and ForEach passes them all.
  size_t slots() const { return slots_; }
  size_t Bytes() const;

  std::optional<Block> Find(uint64_t key) const {
    const uint32_t index = IndexOf(key);
    return index != kEnd ? std::optional(Unpack(index)) : std::nullopt;
  }
  // Replaces any block that has its key.
  void Put(const Block& block);
  void Erase(uint64_t key);
  // The visitor must not change the table.
  void ForEach(const std::function<void(const Block&)>& visit) const;

  // Hints for a later Find. The second reads what the first has fetched.
  void PrefetchBucket(uint64_t key) const {
    if (size_ != 0) __builtin_prefetch(&heads_[BucketOf(key)]);
  }
  void PrefetchSlot(uint64_t key) const;

  // Goes through a table in slices while it changes. Each call reports the keys behind it that have changed
  // since the last, and goes on for up to `budget` slots, which it deducts. Applied in order, the reports
  // give the table as it is whenever a call returns true. A block that is gone has null.
  bool Sweep(size_t& budget, const std::function<void(uint64_t key, const Block*)>& report);
  void EndSweep();

 private:
  static constexpr uint32_t kEnd = UINT32_MAX;
  static constexpr size_t kSlotsPerChunk = 128;

  // The origin lies whole, so that it is copied in a few wide moves. Its spare bytes hold two more fields.
  struct Slot {
    Event origin;             // Of Kind::kNone in a vacant slot.
    uint64_t site_or_parent;  // A link has no site, and nothing else has a parent.

    HeapId arena_of() const { return origin.reserved[0]; }
    // In its bucket, or among the vacant.
    uint32_t next() const {
      uint32_t index = 0;
      std::memcpy(&index, &origin.reserved[1], sizeof(index));
      return index;
    }
    void set_next(uint32_t index) { std::memcpy(&origin.reserved[1], &index, sizeof(index)); }
  };
  using Chunk = std::array<Slot, kSlotsPerChunk>;

  Slot& At(uint32_t index) const { return (*chunks_[index / kSlotsPerChunk])[index % kSlotsPerChunk]; }
  uint64_t KeyAt(uint32_t index) const { return At(index).origin.*key_; }
  size_t BucketOf(uint64_t key) const {
    const size_t bucket = Scatter(key) >> 32 & mask_;
    return bucket < heads_.size() ? bucket : bucket & mask_ >> 1;
  }
  uint32_t IndexOf(uint64_t key) const {
    uint32_t index = size_ == 0 ? kEnd : heads_[BucketOf(key)];
    while (index != kEnd && KeyAt(index) != key) index = At(index).next();
    return index;
  }
  Block Unpack(uint32_t index) const {
    const Slot& slot = At(index);
    const bool is_link = TraitsOf(slot.origin.kind).level == Level::kLink;
    Block block{slot.origin, 1, is_link ? 0 : slot.site_or_parent, is_link ? slot.site_or_parent : 0,
                slot.arena_of()};
    block.origin.reserved = {};
    if (const auto more = references_.find(KeyAt(index)); more != references_.end())
      block.references = more->second;
    return block;
  }
  void AddSlot();
  void AddBucket();

  std::vector<std::unique_ptr<Chunk>> chunks_;
  std::vector<uint32_t> heads_;
  size_t mask_ = 0;  // bit_ceil(buckets) - 1.
  uint64_t Event::*key_ = &Event::address;
  IdMap<uint64_t> references_;  // By key, for the few blocks that do not have just one.
  uint32_t first_vacant_ = kEnd;
  uint32_t size_ = 0;
  uint32_t slots_ = 0;
  uint32_t swept_slots_ = 0;
  std::vector<uint64_t> changed_keys_;  // In those slots.
};

}  // namespace vramtrace
