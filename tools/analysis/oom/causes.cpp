#include <algorithm>

#include "collector/base/arithmetic.h"
#include "tools/analysis/heaps.h"
#include "tools/analysis/oom/diagnosis.h"

namespace vramtrace {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kManyObjects = 20;
// More than a context and its modules take on any GPU so far.
constexpr uint64_t kLargestContextBytes = 2048 * kMiB;

uint64_t Percent(uint64_t bytes, uint64_t percent) { return bytes / 100 * percent; }

std::optional<uint64_t> Sampled(const OomResult& oom, Metric metric) {
  const SampleTotals* sample = FindSample(oom.samples, metric);
  return sample != nullptr ? std::optional(sample->last) : std::nullopt;
}

// A request that names no size needs an unknown amount, so only a real share of the device can be to blame.
bool Covers(uint64_t bytes, const Evidence& evidence) {
  return bytes >=
         (evidence.request != 0 ? evidence.shortfall : std::max<uint64_t>(Percent(evidence.total, 2), 1));
}

bool FailedWithRoomToSpare(const OomResult& oom, const Evidence& evidence) {
  if (!evidence.free || oom.failed_calls == 0) return false;
  if (evidence.request != 0) return *evidence.free / 2 >= evidence.request + 32 * kMiB;
  // A launch or a raised limit may need any amount of local memory.
  return oom.kind != Kind::kNone && oom.kind != Kind::kLimit && *evidence.free >= evidence.total / 2 &&
         (oom.kind != Kind::kContext ||
          *evidence.free >= std::min(kLargestContextBytes, Percent(evidence.total, 90)));
}

// A host always uses some of its memory, so that is to blame only if it is more than usual.
bool IsMostlyHost(const Evidence& evidence) {
  return Covers(evidence.host, evidence) && evidence.host > evidence.own_untracked.value_or(0) &&
         evidence.host > evidence.others &&
         (evidence.host > evidence.live ||
          (evidence.host >= Percent(evidence.total, 25) && evidence.host > kLargestContextBytes));
}

// Pinned and managed memory come out of an integrated GPU's like any other.
bool CompetesForDevice(const OomResult& oom, const Evidence& evidence) {
  if (TraitsOf(oom.kind).level != Level::kNotDevice) return true;
  return oom.integrated && !oom.refused && (IsPinned(oom.kind) || oom.kind == Kind::kManaged) &&
         evidence.free && *evidence.free < evidence.request;
}

bool IsMostlyUntracked(const Evidence& evidence) {
  const uint64_t untracked = evidence.own_untracked.value_or(0) + evidence.unattributed;
  if (!Covers(untracked, evidence)) return false;
  if (evidence.hoarded_objects != nullptr) return untracked >= Percent(evidence.total, 3);
  return untracked > evidence.live ||
         (untracked >= Percent(evidence.total, 25) && untracked > kLargestContextBytes);
}

bool IsScattered(uint64_t idle, uint64_t reserved, const Evidence& evidence) {
  return idle != 0 && Covers(idle, evidence) && idle >= Percent(reserved, 25);
}

}  // namespace

bool IsIdleToBlame(uint64_t idle, uint64_t whole, const Evidence& evidence) {
  return Covers(idle, evidence) && idle >= Percent(whole, 10);
}

bool IsLeaking(const Holder& holder, const OomResult& oom) {
  // Building a model layer by layer looks like a leak, until there are steps that free what they allocate.
  const bool builds_a_module = std::ranges::any_of(
      holder.stack, [](const Frame* frame) { return frame->python && frame->function == "__init__"; });
  if (builds_a_module && (!oom.clues.are_known || oom.clues.is_unexplained) && oom.steps < kStepsToJudgeALeak)
    return false;
  return holder.trend.verdict == Verdict::kGrowing && ShowsItsPace(holder.trend);
}

Evidence Weigh(const OomResult& oom) {
  Evidence evidence{.request = oom.requested_bytes, .total = oom.total_bytes, .live = oom.memory.live_bytes};
  evidence.free = oom.free_bytes ? oom.free_bytes : Sampled(oom, Metric::kFreeBytes);
  // A sample may be older than the last allocations.
  if (evidence.free) evidence.free = std::min(*evidence.free, SaturatingSub(evidence.total, evidence.live));
  evidence.shortfall = std::max<uint64_t>(SaturatingSub(evidence.request, evidence.free.value_or(0)), 1);
  for (const Holder& holder : oom.memory.holders)
    evidence.leaked += IsLeaking(holder, oom) ? holder.trend.grown_bytes : 0;
  for (const CacheResult& cache : oom.caches) {
    const auto keep_larger = [&](const CacheResult*& kept, uint64_t CacheResult::*bytes) {
      if (cache.*bytes > (kept != nullptr ? kept->*bytes : 0)) kept = &cache;
    };
    keep_larger(evidence.graph_cache, &CacheResult::private_idle_bytes);
    if (cache.heap == oom.heap.name) {
      evidence.own_cache = &cache;
    } else {
      keep_larger(evidence.other_cache, &CacheResult::idle_bytes);
    }
  }
  if (oom.IsAtCap() && oom.heap.name != kFrameworkHeap) {
    // Such a heap may have taken all but a margin that other libraries need.
    const uint64_t room = evidence.free.value_or(SaturatingSub(evidence.total, evidence.live));
    const uint64_t reusable = evidence.own_cache != nullptr ? evidence.own_cache->largest_free_block : 0;
    if (room >= Percent(evidence.total, 10) &&
        room - Percent(evidence.total, 5) + reusable >= evidence.request)
      evidence.room_past_cap = room;
    evidence.shortfall = std::max<uint64_t>(evidence.request, 1);
  }
  for (const PoolState& pool : oom.pools) {
    (pool.id == oom.pool ? evidence.own_pool_idle : evidence.other_pools_idle) +=
        pool.ReservedBytes() - pool.used_bytes;
  }
  for (const Holder& objects : oom.objects) {
    const bool is_hoard =
        (objects.kind == Kind::kGraphExec || objects.kind == Kind::kContext) && objects.count >= kManyObjects;
    if (evidence.hoarded_objects == nullptr && (is_hoard || objects.kind == Kind::kLimit))
      evidence.hoarded_objects = &objects;
  }

  uint64_t outside = SaturatingSub(SaturatingSub(evidence.total, evidence.live), evidence.free.value_or(0));
  if (const std::optional<uint64_t> own = Sampled(oom, Metric::kOwnBytes)) {
    // Older traces' checkpoints have only the whole figure.
    const uint64_t untracked =
        Sampled(oom, Metric::kOwnUntrackedBytes).value_or(SaturatingSub(*own, evidence.live));
    evidence.own_untracked = std::min(untracked, outside);
    outside -= *evidence.own_untracked;
  }
  // These come second: since the list was read, a neighbour is likelier to have shrunk than our context.
  for (const Neighbour& neighbour : oom.neighbours) evidence.others += neighbour.bytes.value_or(0);
  outside -= evidence.others = std::min(evidence.others, outside);
  (oom.integrated ? evidence.host : evidence.unattributed) = evidence.free ? outside : 0;
  for (const Holder& holder : oom.host_holders) {
    if (IsPinned(holder.kind) || holder.kind == Kind::kManaged) evidence.pinned += holder.bytes;
  }
  const uint64_t resident = Sampled(oom, Metric::kHostResidentBytes).value_or(0);
  evidence.own_host = std::min(std::max(resident, evidence.pinned), evidence.host);
  return evidence;
}

Cause CauseOf(const OomResult& oom, const Evidence& evidence) {
  if (!CompetesForDevice(oom, evidence)) return oom.refused ? Cause::kLimit : Cause::kNotDeviceMemory;
  if (evidence.total != 0 && evidence.request > evidence.total) return Cause::kOversized;
  if (oom.refused || (oom.IsAtCap() && oom.heap.name == kFrameworkHeap)) return Cause::kLimit;
  // Most of these have a cap by default, so what filled the heap comes first.
  if (evidence.room_past_cap != 0) {
    if (evidence.leaked >= evidence.shortfall) return Cause::kLeak;
    const CacheResult* own = evidence.own_cache;
    return own != nullptr && IsScattered(own->idle_bytes, own->reserved_bytes, evidence)
               ? Cause::kFragmentation
               : Cause::kLimit;
  }
  if (FailedWithRoomToSpare(oom, evidence)) return Cause::kNotDeviceMemory;
  // The program says that it ran out, as a pool of its own can, but the driver had room.
  if (oom.failed_calls == 0 && !oom.IsAtCap() && evidence.free > evidence.request) return Cause::kUnknown;

  const CacheResult* other = evidence.other_cache;
  if (other != nullptr && IsIdleToBlame(other->idle_bytes, other->reserved_bytes, evidence))
    return Cause::kFrameworkCache;
  if (IsIdleToBlame(evidence.other_pools_idle, evidence.live, evidence)) return Cause::kPoolIdle;

  const bool others_suffice =
      Covers(evidence.others, evidence) && evidence.others >= Percent(evidence.total, 5);
  const uint64_t in_graphs = evidence.graph_cache != nullptr ? evidence.graph_cache->private_idle_bytes : 0;
  const bool is_dwarfed = (others_suffice && evidence.others > 4 * evidence.leaked) ||
                          (Covers(in_graphs, evidence) && in_graphs > 4 * evidence.leaked);
  if (evidence.request != 0 && evidence.leaked >= evidence.request && !is_dwarfed) return Cause::kLeak;

  const CacheResult* own = evidence.own_cache;
  const uint64_t scattered = own != nullptr ? own->idle_bytes : evidence.own_pool_idle;
  const uint64_t reserved = own != nullptr ? own->reserved_bytes : evidence.live;
  if (IsScattered(scattered, reserved, evidence) && scattered >= evidence.others)
    return Cause::kFragmentation;
  if (Covers(evidence.leaked, evidence) && evidence.leaked >= Percent(evidence.live, 10) && !is_dwarfed)
    return Cause::kLeak;
  // Graphs need their pools, so this comes after the causes that are mistakes.
  if (IsIdleToBlame(in_graphs, evidence.live, evidence) && in_graphs >= evidence.others)
    return Cause::kPoolIdle;
  if (IsMostlyHost(evidence)) return Cause::kHostMemory;
  const bool has_stray_contexts = std::ranges::any_of(
      oom.neighbours, [](const Neighbour& it) { return it.never_allocated && !it.bytes; });
  const uint64_t untracked = evidence.own_untracked.value_or(0) + evidence.unattributed;
  if (others_suffice && (evidence.others >= untracked || !IsMostlyUntracked(evidence)))
    return Cause::kOtherProcess;
  if (has_stray_contexts && Covers(untracked, evidence) && untracked >= Percent(evidence.total, 5))
    return Cause::kOtherProcess;
  if (IsMostlyUntracked(evidence)) return Cause::kUntracked;

  // With neither the device's size nor its free memory there is nothing to go by.
  const bool is_full = evidence.free || (evidence.total != 0 &&
                                         evidence.live + evidence.request >= Percent(evidence.total, 75));
  return is_full ? Cause::kExhausted : Cause::kUnknown;
}

}  // namespace vramtrace
