// Hash tables keyed by an id or an address.
#pragma once

#include <tsl/robin_set.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "collector/base/hash.h"

namespace vramtrace {

// Aligned device addresses all collide under the identity hash.
struct MixingHash {
  size_t operator()(uint64_t key) const { return Mix(0, key); }
};
using IdSet = tsl::robin_set<uint64_t, MixingHash>;

// Out of line, since the hooks include this header with exceptions off.
[[noreturn]] void ThrowTooManyEntries();

// For values of hundreds of bytes. An open-addressed table would move a value's neighbours as it comes
// and goes, and leave most of its slots empty; here values lie densely and only small links change.
//
// Inserting may move the values. Erasing moves none, and leaves other iterators valid.
template <class Value>
class IdMap {
  template <class Map, class Entry>
  class Cursor;

 public:
  using value_type = std::pair<uint64_t, Value>;
  using iterator = Cursor<IdMap, value_type>;
  using const_iterator = Cursor<const IdMap, const value_type>;

  IdMap() = default;
  IdMap(const IdMap&) = default;
  IdMap(IdMap&& other) noexcept { Swap(other); }
  IdMap& operator=(IdMap other) noexcept {
    Swap(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // The most entries that it has held. Erasing frees none, and iterating passes them all.
  size_t slots() const { return links_.size(); }
  // Without what the values point to.
  size_t Bytes() const {
    return slots() * (sizeof(value_type) + sizeof(Link)) + heads_.size() * sizeof(uint32_t);
  }
  void clear() {
    entries_.clear();
    links_.clear();
    heads_.assign(heads_.size(), kEnd);
    first_vacant_ = kEnd;
    size_ = 0;
  }

  iterator begin() { return {this, FirstUsedFrom(0)}; }
  iterator end() { return {this, kEnd}; }
  const_iterator begin() const { return {this, FirstUsedFrom(0)}; }
  const_iterator end() const { return {this, kEnd}; }

  iterator find(uint64_t key) { return {this, IndexOf(key)}; }
  const_iterator find(uint64_t key) const { return {this, IndexOf(key)}; }
  bool contains(uint64_t key) const { return IndexOf(key) != kEnd; }
  const Value& at(uint64_t key) const { return entries_.at(IndexOf(key)).second; }
  Value& at(uint64_t key) { return entries_.at(IndexOf(key)).second; }
  Value& operator[](uint64_t key) { return try_emplace(key).first->second; }

  template <class... Arguments>
  std::pair<iterator, bool> try_emplace(uint64_t key, Arguments&&... arguments) {
    if (const uint32_t index = IndexOf(key); index != kEnd) return {{this, index}, false};
    return {Add(key, Value(std::forward<Arguments>(arguments)...)), true};
  }

  // For a key that is known to be absent. `value` must not lie in this map.
  template <class Given>
  iterator Add(uint64_t key, Given&& value) {
    if (first_vacant_ == kEnd) [[unlikely]]
      Grow();
    const uint32_t index = first_vacant_;
    entries_[index].first = key;
    entries_[index].second = std::forward<Given>(value);
    first_vacant_ = links_[index].next;
    links_[index] = {std::exchange(heads_[BucketOf(key)], index), true};
    ++size_;
    return {this, index};
  }

  void erase(iterator position) {
    const uint32_t index = position.index_;
    Link& link = links_[index];
    uint32_t* before = &heads_[BucketOf(entries_[index].first)];
    while (*before != index) before = &links_[*before].next;
    *before = link.next;
    link = {std::exchange(first_vacant_, index), false};
    --size_;
    if constexpr (!std::is_trivially_destructible_v<Value>) Value gone = std::move(entries_[index].second);
  }
  size_t erase(uint64_t key) {
    const iterator position = find(key);
    if (position == end()) return 0;
    erase(position);
    return 1;
  }
  template <class Predicate>
  void EraseIf(Predicate&& is_unwanted) {
    for (iterator position = begin(); position != end(); ++position) {
      if (is_unwanted(*position)) erase(position);
    }
  }

 private:
  static constexpr uint32_t kEnd = UINT32_MAX;
  // Collisions cause mispredicted branches.
  static constexpr size_t kBucketsPerEntry = 8;

  struct Link {
    uint32_t next;  // In its bucket, or among the vacant.
    bool is_used;
  };

  template <class Map, class Entry>
  class Cursor {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = IdMap::value_type;
    using difference_type = ptrdiff_t;
    using pointer = Entry*;
    using reference = Entry&;

    Cursor(Map* map, uint32_t index) : map_(map), index_(index) {}

    Entry& operator*() const { return map_->entries_[index_]; }
    Entry* operator->() const { return &**this; }
    Cursor& operator++() {
      index_ = map_->FirstUsedFrom(index_ + 1);
      return *this;
    }
    bool operator==(const Cursor& other) const { return index_ == other.index_; }

   private:
    friend IdMap;
    Map* map_;
    uint32_t index_;
  };

  size_t BucketOf(uint64_t key) const { return Scatter(key) >> shift_; }

  uint32_t IndexOf(uint64_t key) const {
    if (size_ == 0) return kEnd;
    uint32_t index = heads_[BucketOf(key)];
    while (index != kEnd && entries_[index].first != key) index = links_[index].next;
    return index;
  }

  uint32_t FirstUsedFrom(size_t index) const {
    while (index < links_.size() && !links_[index].is_used) ++index;
    return index < links_.size() ? static_cast<uint32_t>(index) : kEnd;
  }

  // Adds one vacant entry. If memory runs out, the map still holds what it did.
  [[gnu::noinline]] void Grow() {
    const size_t count = links_.size() + 1;
    if (count == kEnd) ThrowTooManyEntries();
    if (count * kBucketsPerEntry > heads_.size()) {
      heads_ = std::vector<uint32_t>(std::bit_ceil(count * kBucketsPerEntry), kEnd);
      shift_ = 64 - std::countr_zero(heads_.size());
      for (uint32_t index = 0; index < links_.size(); ++index) {
        links_[index].next = std::exchange(heads_[BucketOf(entries_[index].first)], index);
      }
    }
    entries_.resize(count);
    links_.push_back({kEnd, false});
    first_vacant_ = static_cast<uint32_t>(count - 1);
  }

  void Swap(IdMap& other) {
    std::swap(entries_, other.entries_);
    std::swap(links_, other.links_);
    std::swap(heads_, other.heads_);
    std::swap(first_vacant_, other.first_vacant_);
    std::swap(size_, other.size_);
    std::swap(shift_, other.shift_);
  }

  std::vector<value_type> entries_;
  std::vector<Link> links_;  // One for each entry.
  std::vector<uint32_t> heads_;
  uint32_t first_vacant_ = kEnd;
  uint32_t size_ = 0;
  int shift_ = 0;
};

}  // namespace vramtrace
