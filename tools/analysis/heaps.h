// What reports call each heap, and what they advise about it. One with no row in heaps.cpp gets neutral
// words.
#pragma once

#include "collector/format/definitions.h"
#include "collector/ledger/totals.h"

namespace vramtrace {

// In advice, {heap} stands for the title, {site} for a line of the program, and {asker} for the library whose
// request failed. Empty advice is not given.
struct HeapWording {
  std::string_view key;    // HeapInfo::name.
  std::string_view title;  // "PyTorch"
  std::string_view block = "block";
  std::string_view arena = "arena";
  std::string_view store = "pool";  // All its arenas together.
  std::string_view cap = "a cap of its own";

  std::string_view release_idle = "Have {heap} give back its idle memory before {site}.";
  std::string_view leave_headroom = "Cap {heap}, so that it leaves {asker} headroom.";
  std::string_view raise_cap = "Raise or remove {heap}'s size limit.";
  std::string_view use_mappings;           // Against fragmentation, unless its arenas are mappings already.
  std::string_view against_fragmentation;  // Whatever its arenas are.
  std::string_view settings_variable;
  std::string_view share_graph_pool = "Capture the graphs that never run together into one pool.";
  std::string_view stop_keeping;  // Against a leak. Without it, the advice is to free.
  std::string_view keepers;       // What usually keeps its leaked blocks alive.

  bool releases_arenas = true;  // Those that are wholly idle, when it is short of memory.
  bool shows_steps = true;      // Otherwise its blocks come and go with each layer, and nothing marks a step.

  // Its error, as Stormlog names it.
  std::string_view error_module = "cuda";
  std::string_view error_type = "CUDA_ERROR_OUT_OF_MEMORY";
  std::string_view error_reason = "message_pattern:out of memory";
};

// The title of a heap with no row points into `name`.
HeapWording WordingOf(std::string_view name);

// The heap that a report's `framework` key describes.
// Only its tensors have roles and phases, and only its allocator is modelled.
inline constexpr std::string_view kFrameworkHeap = "pytorch";

struct HeapUse {
  const HeapInfo* info = nullptr;
  HeapTotals totals;
};
// Those that have had a block on the device, or hold memory there.
std::vector<HeapUse> HeapsInUse(const ProcessInfo& process, const DeviceTotals& device);

// kNoHeap if the process lists none.
HeapId FrameworkHeapOf(const Definitions& definitions);

// Empty for kNoHeap.
std::string HeapName(const Definitions& definitions, HeapId heap);

// Whether it is an allocator in the program, with blocks of its own, and not one of CUDA's pools.
inline bool IsAllocator(const HeapInfo& heap) { return heap.id != kNoHeap && heap.kind == Kind::kHeapBlock; }

}  // namespace vramtrace
