#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

namespace vramtrace {

// A few of the driver's handles, each with what we know of it. Finding one takes no lock.
// An Entry has a `std::atomic<const void*> handle`, which is null while the entry is free.
template <class Entry, size_t capacity>
class HandleTable {
 public:
  Entry* Find(const void* handle) {
    for (Entry& entry : Used()) {
      if (handle != nullptr && entry.handle.load(std::memory_order_acquire) == handle) return &entry;
    }
    return nullptr;
  }

  // Null if the table is full. The entry can be found only once `fill` has run.
  template <class Fill>
  Entry* Add(const void* handle, Fill&& fill) {
    for (size_t i = 0; i < capacity; ++i) {
      const void* free = nullptr;
      if (!entries_[i].handle.compare_exchange_strong(free, this)) continue;
      for (size_t used = used_; used <= i && !used_.compare_exchange_weak(used, i + 1);) {
      }
      fill(entries_[i]);
      entries_[i].handle.store(handle, std::memory_order_release);
      return &entries_[i];
    }
    return nullptr;
  }

  std::span<Entry> Used() { return std::span(entries_).first(used_.load(std::memory_order_acquire)); }
  // Null if the entry is free or still being filled.
  const void* HandleOf(const Entry& entry) const {
    const void* handle = entry.handle;
    return handle != this ? handle : nullptr;
  }

 private:
  std::array<Entry, capacity> entries_{};
  std::atomic<size_t> used_{0};
};

}  // namespace vramtrace
