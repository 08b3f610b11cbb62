#include "collector/ledger/accounts.h"

#include <algorithm>

namespace vramtrace {
namespace {

constexpr uint16_t kSiteFlags = flag::kRuntimeOnly | flag::kEstimated | flag::kDuringCapture |
                                flag::kBorrowed | flag::kArena | flag::kUnbacked | flag::kInPrivateArena;
constexpr size_t kMaxDeadSites = 8192;

[[gnu::always_inline]] inline uint64_t SiteId(int16_t device, Kind kind, uint16_t flags, uint64_t group,
                                              uint64_t library, uint64_t path) {
  const uint64_t traits = uint64_t{static_cast<uint16_t>(device)} << 32 | KindIndex(kind) << 16 | flags;
  return Mix(Mix(traits + library, group), path);
}

}  // namespace

void MergeSite(const Site& site, Site& rest) {
  rest.device = site.device;
  rest.kind = site.kind;
  rest.flags = site.flags;
  rest.heap = site.heap;
  rest.arena_of = site.arena_of;
  rest.lived_into_backward += site.lived_into_backward;
  rest.outlived_backward += site.outlived_backward;
  rest.live_bytes += site.live_bytes;
  rest.live_count += site.live_count;
  rest.allocations += site.allocations;
  rest.allocated_bytes += site.allocated_bytes;
  rest.last_us = std::max(rest.last_us, site.last_us);
}

void Accounts::SelectDevice(int16_t ordinal) {
  latest_device_ = &state_.devices[ordinal];
  latest_device_->ordinal = ordinal;
}

[[gnu::always_inline]] inline Site& Accounts::SavedForUndo(Site& site) {
  if (undo_log_.is_on()) [[unlikely]]
    undo_log_.SaveSite(site);
  return site;
}

[[gnu::always_inline]] inline Site& Accounts::SiteFor(const Block& block, const Stack* stack) {
  const Event& origin = block.origin;
  const RangeNode* range = origin.range != 0 ? definitions_.FindRange(origin.range) : nullptr;
  const uint64_t path = range != nullptr ? range->path : 0;
  const uint16_t flags = origin.flags & kSiteFlags;
  const int16_t device = AccountOf(origin);
  const uint64_t id =
      SiteIdOffset(origin.heap, block.arena_of) +
      (stack != nullptr ? SiteId(device, origin.kind, flags, stack->group, stack->library, path)
                        : SiteId(device, origin.kind, flags, 0, 0, path));
  auto site = state_.sites.find(id);
  if (site == state_.sites.end()) [[unlikely]] {
    site = state_.sites.Add(id, Site{id, device, origin.kind, flags, origin.api, origin.stack, path});
    site->second.heap = ValidHeapOrNone(origin.heap);
    site->second.arena_of = ValidHeapOrNone(block.arena_of);
  }
  return SavedForUndo(site->second);
}

[[gnu::always_inline]] inline void Accounts::AddVisit(Site& site, const Event& origin, const Stack* stack,
                                                      ThreadState& thread) {
  const bool is_borrowed = (origin.flags & flag::kBorrowed) != 0;
  const auto python_frames = static_cast<uint32_t>(stack != nullptr ? stack->python_frames.size() : 0);
  if (python_frames != 0 && !is_borrowed) thread.trail.MoveTo(origin.stack, *stack, definitions_);
  const uint32_t pacer = site.visits.pacer.thread;
  site.visits.Add({.visitor = {thread.id, is_borrowed ? state_.backward.count : thread.trail.moves,
                               thread.frees, origin.range},
                   .trail = thread.trail,
                   .carried = site.Amount(),
                   .size = origin.size,
                   .moment = {origin.time_us, Device(site.device).totals.allocations},
                   .range = origin.range != 0 ? definitions_.FindRange(origin.range) : nullptr,
                   .python_frames = python_frames,
                   .is_borrowed = is_borrowed,
                   .pacer_has_ended = pacer != thread.id && !state_.threads.contains(pacer)});
}

void Accounts::Open(Block& block, ThreadState& thread) {
  Event& origin = block.origin;
  if (origin.kind != Kind::kHeapBlock) {
    // An importer names an arena's heap, and so does a hook that stands around the heap's call of the driver.
    if (TraitsOf(origin.kind).level == Level::kPhysical && definitions_.FindHeap(origin.heap) != nullptr) {
      origin.flags |= flag::kArena;
      block.arena_of = origin.heap;
    }
    origin.heap = IsPooled(origin.kind) ? definitions_.HeapOfKind(origin.kind) : kNoHeap;
  }
  DeviceTotals& totals = Device(AccountOf(origin)).totals;
  const Stack* stack = definitions_.FindStack(origin.stack);
  const HeapInfo* asker = stack != nullptr && TraitsOf(origin.kind).level == Level::kPhysical
                              ? definitions_.FindHeap(stack->heap)
                              : nullptr;
  // An arena that grows takes many pages before any block lies in them, and none ever does if it then fails.
  if (asker != nullptr && origin.kind == Kind::kVmm && totals.Of(asker->id).allocations != 0) {
    origin.flags |= flag::kArena;
    block.arena_of = asker->id;
  }
  arena_expected_ = asker != nullptr && asker->blocks_recorded && block.arena_of == kNoHeap;

  Site& site = SiteFor(block, stack);
  block.site = site.id;
  if (counts_visits_) AddVisit(site, origin, stack, thread);
  site.thread = origin.thread;
  site.last_us = origin.time_us;
  ++site.allocations;
  site.allocated_bytes += origin.size;

  ++totals.allocations;
  KindTotals& kind = totals.kinds[KindIndex(origin.kind)];
  ++kind.allocations;
  kind.allocated_bytes += origin.size;
  if (site.heap != kNoHeap) ++totals.ForUpdate(site.heap).allocations;
  Charge(site, origin, +1);
}

void Accounts::Reopen(Block& block) {
  Site& site = SiteFor(block, definitions_.FindStack(block.origin.stack));
  block.site = site.id;
  site.allocations = std::max(site.allocations, site.live_count + 1);  // Its site may have been merged away.
  CountBackwardPasses(site, block.origin, -1);
  Charge(site, block.origin, +1);
}

void Accounts::Close(const Block& block) {
  const auto site = state_.sites.find(block.site);
  if (site == state_.sites.end()) return;
  Charge(SavedForUndo(site->second), block.origin, -1);
  CountBackwardPasses(site->second, block.origin, +1);
}

[[gnu::always_inline]] inline void Accounts::CountBackwardPasses(Site& site, const Event& origin,
                                                                 int sign) const {
  const auto count = [&](uint64_t& blocks, uint64_t sequence) {
    if (origin.sequence < sequence && (sign > 0 || blocks != 0)) blocks += sign;
  };
  count(site.lived_into_backward, state_.backward.latest_begin_sequence);
  count(site.outlived_backward, state_.backward.latest_end_sequence);
}

void Accounts::Move(const Block& before, Block& after) {
  const auto old_site = state_.sites.find(before.site);
  if (old_site == state_.sites.end()) return;
  Charge(SavedForUndo(old_site->second), before.origin, -1);
  --old_site->second.allocations;
  old_site->second.allocated_bytes -= before.origin.size;

  Site& site = SiteFor(after, definitions_.FindStack(after.origin.stack));
  after.site = site.id;
  site.thread = after.origin.thread;
  site.last_us = std::max(site.last_us, after.origin.time_us);
  ++site.allocations;
  site.allocated_bytes += after.origin.size;
  Charge(site, after.origin, +1);
  const bool was_at_peak = before.origin.time_us <= Device(site.device).peaks[kPhysicalPeak].time_us;
  arena_claimed_ = arena_claimed_ || (was_at_peak && after.arena_of != before.arena_of);
}

// A pool's reserve is physical memory, and that of its heap.
template <class Change>
void Accounts::ChangePool(const Event& event, Change&& change) {
  PoolState& pool =
      state_.pools.try_emplace(event.pool, PoolState{event.pool, AccountOf(event), event.kind}).first->second;
  const uint64_t before = pool.ReservedBytes();
  change(pool);
  DeviceState& device = Device(pool.device);
  device.totals.live_bytes += pool.ReservedBytes() - before;
  if (const HeapId heap = definitions_.HeapOfKind(pool.kind); heap != kNoHeap)
    device.totals.ForUpdate(heap).reserved_bytes += pool.ReservedBytes() - before;
  Touch(device);
}

// Unsigned arithmetic wraps, so adding the negated size subtracts it.
[[gnu::always_inline]] inline void Accounts::Charge(Site& site, const Event& origin, int sign) {
  const auto count = static_cast<uint64_t>(static_cast<int64_t>(sign));
  const uint64_t bytes = origin.size * count;
  DeviceState& device = Device(site.device);
  for (const PeakKind which : {kPhysicalPeak, kUsedPeak}) {
    site.shares[which] = site.ShareAt(which, device.peaks[which]);
  }
  site.live_bytes += bytes;
  site.live_count += count;

  DeviceTotals& totals = device.totals;
  KindTotals& kind = totals.kinds[KindIndex(origin.kind)];
  kind.live_bytes += bytes;
  kind.live_count += count;
  kind.peak_bytes = std::max(kind.peak_bytes, kind.live_bytes);
  if (IsHolder(origin.kind, origin.flags)) totals.used_bytes += bytes;
  if (TraitsOf(origin.kind).level == Level::kPhysical) totals.live_bytes += bytes;
  if ((site.heap | site.arena_of) != kNoHeap)
    totals.AddToHeaps(site.heap, site.arena_of, site.flags, bytes, count);
  if (IsPooled(origin.kind)) ChangePool(origin, [&](PoolState& pool) { pool.used_bytes += bytes; });
  Touch(device);
}

void Accounts::ObserveReserve(const Event& reading) {
  ChangePool(reading, [&](PoolState& pool) {
    pool.shrinks += reading.size < pool.observed_bytes ? 1 : 0;
    pool.observed_bytes = reading.size;
    pool.release_threshold = reading.threshold;
    pool.destroyed = (reading.flags & flag::kRelease) != 0;
  });
}

[[gnu::always_inline]] inline void Accounts::Touch(DeviceState& device) {
  if (changed_devices_.empty() ||
      std::find(changed_devices_.begin(), changed_devices_.end(), &device) == changed_devices_.end())
    changed_devices_.push_back(&device);
}

void Accounts::UpdatePeaks(const Event& event) {
  for (DeviceState* device : changed_devices_) {
    const DeviceTotals& totals = device->totals;
    const auto move_peak = [&](Peak& peak) {
      peak = {peak.number + 1, totals.live_bytes, totals.used_bytes, event.time_us, event.range};
    };
    Peak& physical = device->peaks[kPhysicalPeak];
    // Of the moments with equal physical bytes, the peak is the one with the most in use. One that a new
    // arena set is better described once the block that needed it is there.
    const bool is_fuller = arena_claimed_ || (totals.used_bytes > physical.used_bytes && !arena_expected_);
    if (totals.live_bytes > physical.live_bytes || (totals.live_bytes == physical.live_bytes && is_fuller))
      move_peak(physical);
    // Until a block claims it, a heap's new arena would pass for memory in use.
    Peak& used = device->peaks[kUsedPeak];
    if (totals.used_bytes > used.used_bytes && !arena_expected_) move_peak(used);
    device->history.Add(
        event.time_us, totals.live_bytes,
        totals.used_bytes - (arena_expected_ && device->ordinal == AccountOf(event) ? event.size : 0));
  }
  changed_devices_.clear();
  arena_expected_ = arena_claimed_ = false;
}

void Accounts::MergeDeadSites() {
  std::vector<std::pair<uint64_t, uint64_t>> dead;
  for (const auto& [id, site] : state_.sites) {
    const DeviceState& device = Device(site.device);
    const bool at_a_peak = site.ShareAt(kPhysicalPeak, device.peaks[kPhysicalPeak]).count != 0 ||
                           site.ShareAt(kUsedPeak, device.peaks[kUsedPeak]).count != 0;
    if (site.live_count == 0 && !at_a_peak && (site.stack != 0 || site.path != 0)) {
      dead.emplace_back(site.last_us, id);
    }
  }
  if (dead.size() <= kMaxDeadSites) return;
  std::sort(dead.begin(), dead.end());
  dead.resize(dead.size() - kMaxDeadSites);
  for (const auto& [last_us, id] : dead) {
    const Site site = state_.sites.at(id);
    state_.sites.erase(id);
    const uint64_t rest_id =
        SiteId(site.device, site.kind, site.flags, 0, 0, 0) + SiteIdOffset(site.heap, site.arena_of);
    Site& rest = state_.sites[rest_id];
    rest.id = rest_id;
    MergeSite(site, rest);
  }
}

}  // namespace vramtrace
