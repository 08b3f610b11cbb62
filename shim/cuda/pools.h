// Memory pools and each device's graph memory. What they reserve is read from the driver, never modelled.
#pragma once

#include "collector/format/event.h"
#include "shim/cuda/handle_table.h"
#include "shim/cuda/headers.h"

namespace vramtrace {

struct CudaState;

class Pools {
 public:
  struct Pool {
    std::atomic<const void*> handle;
    std::atomic<uint64_t> id;  // Never reused, as a handle may be.
    std::atomic<Kind> kind;    // Of its blocks.
    std::atomic<int16_t> device;
    std::atomic<uint64_t> reserved_bytes;
    std::atomic<uint64_t> release_threshold;
    std::atomic<uint32_t> reads_wanted;
    std::atomic<int> background_readers;
    std::atomic<bool> has_repeated;  // Since it was last read.
  };

  explicit Pools(CudaState& cuda) : cuda_(cuda) {}

  // These return null only if there is no such pool, or no room for one more.
  Pool* Find(CUmemoryPool handle) { return table_.Find(handle); }
  Pool* Learn(CUmemoryPool handle, Kind kind, int device);
  Pool* CurrentOf(int device);
  // A pool that came by a route that we did not see. Unless it is a used device's own, it is taken for
  // `device`'s.
  Pool* LearnUnseen(CUmemoryPool handle, int device);
  Pool* GraphMemoryOf(int device);
  // Returns once nobody reads it any more.
  void Hide(Pool& pool);
  void Unhide(Pool& pool, CUmemoryPool handle) { pool.handle = handle; }
  void Destroy(Pool& pool);

  // These record the reserve if it has changed, unless a capture is open.
  void Observe(Pool& pool, bool even_if_same = false);
  // `request` is a hash of what was asked of the pool with that id, and of the address that it gave.
  void ObserveAfter(uint64_t request, uint64_t id);
  void ObserveAll();
  void ObserveAfterSync();

  // The pool that has answered the same request with the same address since any pool last shrank; or null.
  // It has most likely not grown, so it is not read now. ObserveRepeated reads it before it can shrink, and
  // so its peak is never missed.
  const Pool* Repeating(uint64_t request);
  void ObserveRepeated();

  // Returns how many bytes went back to the device.
  uint64_t TrimAll(int device);

 private:
  void ReadForAll(Pool& pool, bool even_if_same);
  void Read(Pool& pool, bool even_if_same);
  void RecordReserve(const Pool& pool, uint16_t flags);

  // An entry of `requests_` has a hash of a request and of `shrinks_` above the index of its pool.
  static constexpr uint64_t kMostPools = 1024;
  uint64_t TagOf(uint64_t request) const;
  std::atomic<uint64_t>& EntryOf(uint64_t request, uint64_t way) {
    return requests_[(request ^ way) % requests_.size()];
  }

  CudaState& cuda_;
  HandleTable<Pool, kMostPools> table_;
  std::array<std::atomic<uint64_t>, 8192> requests_{};
  std::atomic<uint64_t> shrinks_{0};
  std::atomic<uint64_t> next_id_{1};
  std::atomic<bool> learning_{false};
  std::array<char, kMaxDevices> graph_handles_{};  // Only their addresses are used.
};

// The kind of block that a pool at this location holds.
Kind PoolBlockKind(const CUmemLocation& location, CUmemAllocationType type);

}  // namespace vramtrace
