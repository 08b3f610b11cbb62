// Why a request ran out of memory, and what to do. docs/oom.md states the rules and their order.
#pragma once

#include "tools/analysis/results.h"

namespace vramtrace {

// The device at a failure, in the terms that the rules use.
struct Evidence {
  uint64_t request = 0;
  uint64_t total = 0;
  std::optional<uint64_t> free;
  uint64_t shortfall = 0;  // At least 1.
  uint64_t live = 0;
  uint64_t leaked = 0;
  // What the device still had for a heap that stopped at its cap. Not for PyTorch.
  uint64_t room_past_cap = 0;
  const CacheResult* own_cache = nullptr;    // Of the allocator that asked.
  const CacheResult* other_cache = nullptr;  // Of the others, the one with the most idle memory.
  const CacheResult* graph_cache = nullptr;  // The one with the most idle memory in graphs' pools.
  uint64_t own_pool_idle = 0;                // In the pool that the request was for.
  uint64_t other_pools_idle = 0;
  uint64_t others = 0;
  std::optional<uint64_t> own_untracked;  // Known only through NVML.
  uint64_t unattributed = 0;
  // On an integrated GPU these take the place of `unattributed`.
  uint64_t host = 0;
  uint64_t own_host = 0;                    // The part of `host` that this process holds.
  uint64_t pinned = 0;                      // By this process, with its managed memory.
  const Holder* hoarded_objects = nullptr;  // Enough of them, or a raised limit, to explain untracked memory.
};

Evidence Weigh(const OomResult& oom);
Cause CauseOf(const OomResult& oom, const Evidence& evidence);
// Idle memory that the request cannot use is to blame if it would have sufficed, and is no mere margin.
bool IsIdleToBlame(uint64_t idle, uint64_t whole, const Evidence& evidence);
// Whether the holder's growth shows a loop at work, and not just a long loading of weights.
bool IsLeaking(const Holder& holder, const OomResult& oom);

// Fills in the cause, its explanation, the table and the fixes. The neighbours must be there already.
// `heaps` are those of its process.
void Diagnose(OomResult& oom, std::span<const HeapInfo> heaps);

}  // namespace vramtrace
