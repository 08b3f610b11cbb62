// Memory pools and each device's graph memory. What they reserve is read from the driver, never modelled.
#pragma once

#include "collector/format/event.h"
#include "shim/cuda/handle_table.h"
#include "shim/cuda/headers.h"
#include "shim/cuda/pool_history.h"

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
    // A free that is missed leaves both too high by the same amount, which only costs readings.
    std::atomic<uint64_t> used_bytes;
    std::atomic<uint64_t> most_used_bytes;  // At any reading since it last shrank.
    std::atomic<bool> has_repeated;         // Since it was last read.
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
  // `request` is as in PoolHistory.
  void ObserveAfter(uint64_t request, const Event& block);
  void ObserveAll();
  void ObserveAfterSync();

  // A pool has no need to grow for a request that it has answered with the same address before, if it has
  // also been this full before, both since it last shrank. Then this counts the block and gives the pool,
  // which is not read now. Should it have grown after all, ObserveRepeated reads that before it can shrink.
  const Pool* CountIfRepeat(uint64_t request, uint64_t address, uint64_t bytes);
  void ObserveRepeated();
  // Call it once, before the free. Returns whether the block was known.
  bool CountFree(uint64_t address);
  // Call it when a request may get another pool, or a pool have less, than it did before.
  void ForgetRepeats();

  // Returns how many bytes went back to the device.
  uint64_t TrimAll(int device);

 private:
  void ReadForAll(Pool& pool, bool even_if_same);
  void Read(Pool& pool, bool even_if_same);
  void RecordReserve(const Pool& pool, uint16_t flags);

  CudaState& cuda_;
  HandleTable<Pool, PoolHistory::kMostPools> table_;
  PoolHistory history_;
  std::atomic<uint64_t> next_id_{1};
  std::atomic<bool> learning_{false};
  std::array<char, kMaxDevices> graph_handles_{};  // Only their addresses are used.
};

// The kind of block that a pool at this location holds.
Kind PoolBlockKind(const CUmemLocation& location, CUmemAllocationType type);

}  // namespace vramtrace
