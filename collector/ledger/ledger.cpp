#include "collector/ledger/ledger.h"

#include <algorithm>

#include "collector/base/arithmetic.h"
#include "collector/format/metrics.h"
#include "collector/format/read_limits.h"

namespace vramtrace {
namespace {

// Skipping this many vacant slots costs as much as visiting one entry.
constexpr size_t kVacantSlotsPerEntry = 16;
constexpr size_t kFirstBackwardPassesKept = 4;

bool CanFail(const Event& event) {
  return event.kind != Kind::kHeapBlock &&
         (event.type == EventType::kFree || event.type == EventType::kUnmap ||
          event.type == EventType::kResetContext);
}

void AddToSeries(const Event& sample, std::map<SampleKey, SampleTotals>& series) {
  const SampleKey key{sample.device, sample.address, sample.subject};
  if (series.size() >= limit::kSampleSeries.most && !series.contains(key)) return;
  SampleTotals& totals = series[key];
  totals = {sample.device,
            sample.address,
            sample.subject,
            totals.count + 1,
            totals.sum + sample.size,
            std::max(totals.peak, sample.size),
            totals.count == 0 ? sample.size : totals.first,
            sample.size,
            sample.time_us};
}

}  // namespace

void Ledger::Apply(const Event& event) {
  entries_before_event_ = entries_walked_;
  Counters& counters = state_.counters;
  if (counters.first_us == 0) counters.first_us = event.time_us;
  counters.last_us = std::max(counters.last_us, event.time_us);
  if (CanFail(event)) {
    ThreadState& thread = Thread(event.thread);
    thread.undo_sequence = event.sequence;
    thread.undo.clear();
    ++thread.frees;
  } else if (event.type == EventType::kFree) {
    ++Thread(event.thread).frees;
  }
  CountCall(event);

  switch (event.type) {
    case EventType::kAllocate:
      Allocate(event);
      break;
    case EventType::kFree:
      Free(event);
      break;
    case EventType::kCancel:
      Cancel(event);
      break;
    case EventType::kFailure:
    case EventType::kHeapFailure:
      Fail(event);
      break;
    case EventType::kMap:
      Map(event);
      break;
    case EventType::kUnmap:
      Unmap(event);
      break;
    case EventType::kRetain:
      Retain(event);
      break;
    case EventType::kResetContext:
      EndContext(event.context, event);
      break;
    case EventType::kReserve:
      accounts_.ObserveReserve(event);
      break;
    case EventType::kExport:
      Export(event);
      break;
    case EventType::kRangeBegin:
      state_.open_ranges[event.instance] = event.range;
      break;
    case EventType::kRangeEnd:
      state_.open_ranges.erase(event.instance);
      break;
    case EventType::kThreadEnd:
      latest_thread_ = nullptr;
      state_.threads.erase(event.thread);
      Succeed(event);
      break;
    case EventType::kSample:
      AddSample(event, true);
      break;
    case EventType::kAudit:
      Audit(event);
      break;
    case EventType::kNotice:
      AddNotice(event);
      break;
    case EventType::kBackwardBegin:
      BeginBackward(event);
      break;
    case EventType::kBackwardEnd:
      EndBackward(event);
      break;
    case EventType::kMark:
    case EventType::kSlowCall:
      break;
  }
  if (!lost_memory_.empty()) [[unlikely]]
    EvictFromLostMemory(nullptr);
  accounts_.UpdatePeaks(event);
  if (undo_log_.is_on()) [[unlikely]]
    BoundUndoLog();
}

void Ledger::Prefetch(std::span<const Event> events) const {
  constexpr size_t kBlocksInCache = 1024;
  const auto blocks_of = [&](const Event& event) -> const BlockTable& {
    return state_.TableFor(event.kind, event.heap);
  };
  if (events.empty() ||
      std::max(blocks_of(events.front()).size(), blocks_of(events.back()).size()) < kBlocksInCache)
    return;
  for (const Event& event : events) blocks_of(event).PrefetchBucket(event.address);
  for (const Event& event : events) blocks_of(event).PrefetchSlot(event.address);
}

inline void Ledger::CountCall(const Event& event) {
  Counters& counters = state_.counters;
  counters.runtime_only_calls += (event.flags & flag::kRuntimeOnly) != 0 ? 1 : 0;
  if (event.duration_us < kSlowCallUs || TraitsOf(event.kind).level == Level::kObject) return;
  ++counters.slow_calls;
  if (event.duration_us > counters.slowest_call.duration_us) counters.slowest_call = event;
}

[[gnu::always_inline]] inline ThreadState& Ledger::Thread(uint32_t id) {
  if (latest_thread_ == nullptr || latest_thread_->id != id) [[unlikely]] {
    latest_thread_ = &state_.threads[id];
    latest_thread_->id = id;
  }
  return *latest_thread_;
}

void Ledger::Allocate(const Event& event) {
  const KindTraits& traits = TraitsOf(event.kind);
  if (traits.level == Level::kNone || traits.level == Level::kLink) return;
  if (!unsettled_incidents_.empty()) Succeed(event);
  if (state_.audit.active) Balance(event, -1);

  if (std::optional<Block> live = Find(event.kind, BlockKey(event), event.heap)) {
    if (traits.counted && live->origin.kind == event.kind) {
      ++live->references;
      return Store(*live);
    }
    // Its address was given away, so it ended by a route that we did not see.
    End(*live, event);
    EvictFromLostMemory(nullptr);
  }
  if (event.kind == Kind::kHeapBlock && definitions_.IsParent(ValidHeapOrNone(event.heap)))
    EndEnclosingBlock(event);
  Block block{event};
  if (event.kind == Kind::kHeapBlock) Place(block.origin);
  if (traits.space == Kind::kVmm) block.references = 0;
  accounts_.Open(block, Thread(event.thread));
  Insert(block);
  if (traits.space == Kind::kVmm) Link(event, Kind::kHandle, event.address, event.sequence);
}

// Its key must be free.
void Ledger::Insert(const Block& block) {
  if (undo_log_.is_on()) [[unlikely]]
    SavePiece(block.origin);
  Store(block);
  if (has_heap_blocks_ || block.origin.kind == Kind::kMapping) IndexExtent(block);
  if (listener_ != nullptr) listener_->OnBlockBegin(block);
}

void Ledger::Free(const Event& event) {
  const std::optional<Block> block = Find(event.kind, event.address, event.heap);
  if (!block || block->origin.sequence > event.sequence) {
    if (TraitsOf(event.kind).level != Level::kObject) ++state_.counters.unknown_frees;
  } else if ((event.flags & flag::kEveryReference) != 0) {
    End(*block, event);
  } else {
    Release(*block, event);
  }
}

void Ledger::Release(const Block& block, const Event& cause) {
  if (block.references <= 1) return End(block, cause);
  if (CanFail(cause)) Thread(cause.thread).undo.push_back(block);
  Block released = block;
  --released.references;
  Store(released);
}

void Ledger::End(const Block& block, const Event& cause) {
  const Event& origin = block.origin;
  if (undo_log_.is_on()) [[unlikely]]
    SavePiece(origin);
  state_.TableFor(origin.kind, origin.heap).Erase(BlockKey(origin));
  if (CanFail(cause)) Thread(cause.thread).undo.push_back(block);
  if (origin.kind == Kind::kHeapBlock) Unplace(origin);
  if (has_heap_blocks_ || origin.kind == Kind::kMapping) UnindexExtent(block);
  if (listener_ != nullptr) listener_->OnBlockEnd(block, cause);

  if (TraitsOf(origin.kind).level == Level::kLink) {
    if (const std::optional<Block> memory = Find(Kind::kVmm, block.parent)) Release(*memory, cause);
    return;
  }
  accounts_.Close(block);
  if (origin.kind == Kind::kContext) EndContext(origin.address, cause);
  if (TraitsOf(origin.kind).space == Kind::kArray) EndArrayMappings(origin.address, cause);
}

void Ledger::EndArrayMappings(uint64_t array, const Event& cause) {
  std::vector<Block> mappings;
  entries_walked_ += state_.TableFor(Kind::kArrayMapping).slots();
  state_.TableFor(Kind::kArrayMapping).ForEach([&](const Block& mapping) {
    if (mapping.origin.pool == array) mappings.push_back(mapping);
  });
  for (const Block& mapping : mappings) End(mapping, cause);
}

void Ledger::EndContext(uint64_t context, const Event& cause) {
  if (context == 0) return;
  std::vector<std::pair<Kind, uint64_t>> owned;
  for (const BlockTable& blocks : std::span(state_.blocks).first(kKindCount)) {
    entries_walked_ += blocks.size() + blocks.slots() / kVacantSlotsPerEntry;
    blocks.ForEach([&](const Block& block) {
      const Event& origin = block.origin;
      if (origin.context == context && TraitsOf(origin.kind).ends_with_context &&
          origin.sequence < cause.sequence) {
        owned.emplace_back(origin.kind, BlockKey(origin));
      }
    });
  }
  // Ending one can end others.
  for (const auto& [kind, key] : owned) {
    if (const std::optional<Block> block = Find(kind, key)) End(*block, cause);
  }
  EvictFromLostMemory(&cause);
}

void Ledger::Cancel(const Event& event) {
  ThreadState& thread = Thread(event.thread);
  if (thread.undo_sequence != event.cancelled) return;
  std::vector<Block> undo = std::exchange(thread.undo, {});
  constexpr size_t kEntriesPerBlock = 64;  // Ending one and beginning it again take as long.
  entries_walked_ += undo.size() * kEntriesPerBlock;
  // Memory comes back first, then its links, then the heap blocks inside it.
  const auto heap_blocks = std::stable_partition(
      undo.begin(), undo.end(), [](const Block& block) { return block.origin.kind != Kind::kHeapBlock; });
  std::reverse(undo.begin(), heap_blocks);
  for (Block& block : undo) {
    Event& origin = block.origin;
    if (std::optional<Block> live = Find(origin.kind, BlockKey(origin), origin.heap)) {
      live->references += live->origin.sequence == origin.sequence ? 1 : 0;
      Store(*live);
      continue;
    }
    if (origin.kind == Kind::kHeapBlock) Place(origin);
    if (TraitsOf(origin.kind).level != Level::kLink) accounts_.Reopen(block);
    Insert(block);
    ReviveIn(origin.address, origin.size);
  }
}

void Ledger::BeginBackward(const Event& event) {
  if (Thread(event.thread).backward_depth++ != 0) return;
  BackwardPasses& passes = state_.backward;
  passes.latest_begin_sequence = event.sequence;
  if (passes.kept.size() >= kListLimit<BackwardPass>.most)
    passes.kept.erase(passes.kept.begin() + kFirstBackwardPassesKept);
  passes.kept.push_back({++passes.count, event.thread, event.sequence, event.time_us});
}

void Ledger::EndBackward(const Event& event) {
  uint32_t& depth = Thread(event.thread).backward_depth;
  if (depth == 0 || --depth != 0) return;
  state_.backward.latest_end_sequence = event.sequence;
  for (BackwardPass& pass : state_.backward.kept) {
    if (pass.thread != event.thread || pass.end_sequence != 0) continue;
    pass.end_sequence = event.sequence;
    pass.end_us = event.time_us;
  }
}

void Ledger::AddSample(const Event& event, bool is_measured) {
  // Allocations go on between NVML's lists, so only this part of the figure is still true at a later failure.
  if (event.address == static_cast<uint64_t>(Metric::kOwnBytes)) {
    const auto device = state_.devices.find(event.device);
    Event untracked = event;
    untracked.address = static_cast<uint64_t>(Metric::kOwnUntrackedBytes);
    untracked.size =
        SaturatingSub(event.size, device != state_.devices.end() ? device->second.totals.live_bytes : 0);
    AddSample(untracked, false);
  }
  if ((event.flags & flag::kRelease) != 0) {
    state_.samples.erase({event.device, event.address, event.subject});
    return;
  }
  AddToSeries(event, state_.samples);
  if (is_measured && event.subject == 0) AddToSeries(event, state_.run_samples);
}

void Ledger::Restore(LedgerState state) {
  state_ = std::move(state);
  latest_thread_ = nullptr;
  accounts_.ForgetDevices();
  undo_log_.Clear();
  has_heap_blocks_ = HeapBlockSlots() != 0 || std::ranges::any_of(state_.devices, [](const auto& device) {
                       return device.second.totals.Of(Kind::kHeapBlock).allocations != 0;
                     });
  entries_before_event_ = entries_walked_;
  BlockListener* listener = std::exchange(listener_, nullptr);
  IndexAllExtents();
  listener_ = listener;
  accounts_.ForgetDevices();
  incident_marks_.assign(state_.incidents.size(), 0);
  IndexUnsettledIncidents();
}

void Ledger::Collect(IdSet kept) {
  state_.ForEachBlock([&](const Block& block) { AddIdsOf(block.origin, kept); });
  CollectApartFromBlocks(std::move(kept));
}

void Ledger::CollectApartFromBlocks(IdSet kept) {
  CompleteIncidents();
  accounts_.MergeDeadSites();
  state_.pools.EraseIf([](const auto& pool) { return pool.second.destroyed && pool.second.used_bytes == 0; });

  const auto keep_event = [&](const Event& event) { AddIdsOf(event, kept); };
  const auto keep_site = [&](const Site& site) { kept.insert({site.stack, site.path, site.thread}); };
  keep_event(state_.counters.slowest_call);
  for (const auto& [id, thread] : state_.threads) {
    kept.insert(thread.trail.stack);
    for (const Block& block : thread.undo) keep_event(block.origin);
  }
  for (const auto& [id, site] : state_.sites) keep_site(site);
  for (const auto& [instance, range] : state_.open_ranges) kept.insert(range);
  for (const auto& [ordinal, device] : state_.devices) {
    for (const Peak& peak : device.peaks) kept.insert(peak.range);
  }
  for (const std::vector<Incident>* moments : {&state_.incidents, &state_.snapshots}) {
    for (const Incident& incident : *moments) {
      keep_event(incident.first);
      keep_event(incident.last);
      keep_event(incident.next);
      for (const LoopCount& loop : incident.loops) kept.insert(loop.stack);
      for (const Site& site : incident.sites) keep_site(site);
    }
  }
  for (const Notice& notice : state_.notices) keep_event(notice.event);
  for (const auto& [key, totals] : state_.notice_totals) keep_event(totals.latest.event);
  definitions_.KeepOnly(std::move(kept));
}

}  // namespace vramtrace
