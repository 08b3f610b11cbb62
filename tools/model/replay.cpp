#include "tools/model/replay.h"

#include <algorithm>

#include "collector/base/arithmetic.h"

namespace vramtrace {
namespace {

constexpr uint64_t kEventsPerProgress = 1024;

Recording Read(const ProcessSource& source, ReplayObserver* observer) {
  return source.feed ? source.feed(source, observer) : ReadRecording(source, observer);
}

BlockChange ReserveChange(const PoolState& pool, uint64_t bytes_before) {
  const Event reserve{.size = pool.ReservedBytes(),
                      .pool = pool.id,
                      .device = pool.device,
                      .type = EventType::kReserve,
                      .kind = pool.kind};
  return {.block = {reserve}, .delta_bytes = static_cast<int64_t>(reserve.size - bytes_before)};
}

int PlaceInEvent(const BlockChange& change) {
  if (change.sign == 0) return change.delta_bytes > 0 ? 0 : 4;
  const Kind kind = change.block.origin.kind;
  return change.sign * (kind == Kind::kHeapBlock ? 3 : TraitsOf(kind).level == Level::kLink ? 2 : 1);
}

void SortByPlaceAndAge(std::vector<BlockChange>& changes) {
  std::ranges::sort(changes, {}, [](const BlockChange& change) {
    return std::pair(PlaceInEvent(change), change.block.origin.sequence);
  });
}

}  // namespace

Recording LatestState(const ProcessSource& source) { return Read(source, nullptr); }

Recording& Replay::Run(Follower& follower) {
  follower_ = &follower;
  if (plan_.on_progress) plan_.on_progress(0);
  recording_ = &result_.emplace(Read(plan_.source, this));
  return *result_;
}

Recording& Replay::Run(const std::function<void(const Event&)>& on_event) {
  struct Caller : Follower {
    void OnEvent(const Replay&, const Event& event) override { (*call)(event); }
    const std::function<void(const Event&)>* call = nullptr;
  } caller;
  caller.call = &on_event;
  return Run(caller);
}

uint64_t Replay::TimeOf(uint64_t monotonic_us) const {
  return SaturatingSub(recording_->WallUs(std::max(monotonic_us, recording_->info.start_us)),
                       plan_.origin_wall_us);
}

Usage Replay::UsageOf(int16_t device) const {
  const auto held = usage_.find(device);
  const auto known = state().devices.find(device);
  Usage usage = held != usage_.end() ? held->second : Usage{};
  if (known != state().devices.end()) usage.live_bytes = known->second.totals.live_bytes;
  return usage;
}

std::vector<BlockChange> Replay::PresentOf(int16_t device) const {
  std::vector<BlockChange> changes;
  state().ForEachBlock([&](const Block& block) {
    // A mapping's device is that of its memory.
    if (AccountOf(block.origin) == device || block.origin.kind == Kind::kMapping)
      changes.push_back(ChangeOf(block, +1));
  });
  for (const auto& [id, pool] : state().pools) {
    if (pool.device == device && pool.ReservedBytes() != 0) changes.push_back(ReserveChange(pool, 0));
  }
  SortByPlaceAndAge(changes);
  return changes;
}

void Replay::Complete(BlockChange& change) const {
  Event& origin = change.block.origin;
  const Level level = TraitsOf(origin.kind).level;
  if (const int16_t account = AccountOf(origin); account != origin.device) origin.device = account;
  if (level != Level::kLink && level != Level::kObject)
    change.delta_bytes = static_cast<int64_t>(change.sign > 0 ? origin.size : -origin.size);
  if (!change.IsOfHolder()) return;

  const bool may_be_asked_for = level == Level::kPhysical && plan_.heaps_with_blocks.any();
  const Stack* stack = may_be_asked_for ? definitions().FindStack(origin.stack) : nullptr;
  if (stack != nullptr && plan_.heaps_with_blocks[ValidHeapOrNone(stack->heap)])
    change.block.arena_of = stack->heap;
  if (const auto known = plan_.arenas.find(origin.sequence); known != plan_.arenas.end())
    change.block.arena_of = known->second;
  if (change.block.arena_of != kNoHeap) origin.flags |= flag::kArena;
}

BlockChange Replay::ChangeOf(const Block& block, int sign) const {
  BlockChange change{block, sign};
  Complete(change);
  return change;
}

// A handle is no memory and lies at no address, and its block says all that matters.
void Replay::AddChange(const Block& block, int sign) {
  if (is_skipping_ || block.origin.kind == Kind::kHandle) return;
  changes_.push_back({block, sign});
  Complete(changes_.back());
}

void Replay::OnBlockChange(const Block& before, const Block& after) {
  if (!is_skipping_) AddMove(ChangeOf(before, -1), ChangeOf(after, +1));
}

void Replay::AddMove(BlockChange end, BlockChange beginning) {
  if (((end.block.origin.flags ^ beginning.block.origin.flags) & (flag::kArena | flag::kUnbacked)) == 0)
    return;
  end.is_move = beginning.is_move = true;
  changes_.insert(changes_.end(), {end, beginning});
}

// A reserve changes by a reading, and also when a pool's blocks outgrow the last one.
void Replay::AddReserve(uint64_t id) {
  const auto found = state().pools.find(id);
  PoolState& pool = pools_[id];
  const uint64_t bytes_before = pool.ReservedBytes();
  pool = found != state().pools.end() ? found->second : PoolState{id, pool.device, pool.kind};
  if (pool.ReservedBytes() != bytes_before) changes_.push_back(ReserveChange(pool, bytes_before));
  if (pool.ReservedBytes() == 0) pools_.erase(id);
}

void Replay::Count(const BlockChange& change) {
  if (!change.IsOfHolder()) return;
  Usage& usage = usage_[change.block.origin.device];
  usage.used_bytes += change.delta_bytes;
  if (change.block.origin.kind == Kind::kHeapBlock) usage.heap_block_bytes += change.delta_bytes;
}

bool Replay::StopsBefore(const Recording& recording, const Event& event) {
  recording_ = &recording;
  const bool is_jump = event.type == kJumpEvent;
  if (events_ >= plan_.most_events || resumes_us_ || follower_->IsDone(*this)) return true;
  if (is_skipping_ && events_ >= plan_.skipped_events) {
    is_skipping_ = false;
    OnRestore(recording);
  }
  if (plan_.until_us != UINT64_MAX && TimeOf(event.time_us) > plan_.until_us) {
    if (is_jump) resumes_us_ = TimeOf(event.time_us);
    return true;
  }
  if (is_jump && plan_.bridges_gaps) {
    state().ForEachBlock([&](const Block& block) {
      if (block.origin.kind != Kind::kHandle) blocks_before_gap_[block.origin.sequence] = ChangeOf(block, -1);
    });
    ranges_before_gap_ = {state().open_ranges.begin(), state().open_ranges.end()};
  }
  // A range is announced again when one around it ends first.
  repeats_range_ = event.type == EventType::kRangeBegin && state().open_ranges.contains(event.instance);
  // The reader makes up the backward passes of format 1, which its recorder did not count.
  const bool is_made_up = recording.info.format == 1 && event.type >= EventType::kBackwardBegin;
  if (!is_jump && !is_made_up && ++events_ % kEventsPerProgress == 0 && plan_.on_progress) {
    const uint64_t first = first_event_.value_or(0);
    plan_.on_progress(static_cast<double>(events_ - first) /
                      static_cast<double>(std::max(plan_.expected_events, events_) - first));
  }
  return false;
}

void Replay::OnEvent(const Recording&, const Event& event) {
  if (is_skipping_) return;
  now_us_ = std::max(now_us_, TimeOf(event.time_us));
  if (repeats_range_) return;
  for (size_t i = 0, blocks = changes_.size(); i < blocks; ++i) {
    Count(changes_[i]);
    if (IsPooled(changes_[i].block.origin.kind)) AddReserve(changes_[i].block.origin.pool);
  }
  if (event.type == EventType::kReserve) AddReserve(event.pool);
  if (changes_.size() > 1) std::ranges::stable_sort(changes_, {}, PlaceInEvent);
  follower_->OnEvent(*this, event);
  changes_.clear();

  const std::vector<Incident>& incidents = state().incidents;
  if (event.type == EventType::kNotice && !incidents.empty() &&
      incidents.back().last.sequence == event.sequence)
    follower_->OnEvent(*this, incidents.back().last);
}

void Replay::OnRestore(const Recording& recording) {
  recording_ = &recording;
  events_ = std::max(events_, recording.progress.events);
  if (!first_event_) first_event_ = events_;
  if (is_skipping_ || state().counters.last_us == 0) return;
  const uint64_t from_us = std::max(now_us_, TimeOf(0));
  now_us_ = std::max(from_us, TimeOf(state().counters.last_us));
  if (now_us_ > plan_.until_us) resumes_us_ = now_us_;
  usage_.clear();
  state().ForEachBlock([&](const Block& block) { Count(ChangeOf(block, +1)); });

  follower_->OnGap(*this, from_us);
  if (plan_.bridges_gaps && !resumes_us_) {
    BridgeRanges(from_us - TimeOf(0) + recording.info.start_us);
    BridgeBlocks();
  }
  pools_ = state().pools;
}

void Replay::BridgeBlocks() {
  IdMap<BlockChange> gone = std::exchange(blocks_before_gap_, {});
  state().ForEachBlock([&](const Block& block) {
    const auto before = gone.find(block.origin.sequence);
    if (before == gone.end() || block.origin.kind == Kind::kHandle) return OnBlockBegin(block);
    AddMove(before->second, ChangeOf(block, +1));
    gone.erase(before);
  });
  for (const auto& [sequence, end] : gone) changes_.push_back(end);
  IdSet pools;
  for (const auto& [id, pool] : pools_) pools.insert(id);
  for (const auto& [id, pool] : state().pools) pools.insert(id);
  for (const uint64_t id : pools) AddReserve(id);
  SortByPlaceAndAge(changes_);
  follower_->OnEvent(*this, {.time_us = state().counters.last_us, .type = kJumpEvent});
  changes_.clear();
}

// A range that ended in the gap is ended where it was last known to be open.
void Replay::BridgeRanges(uint64_t from_monotonic_us) {
  const auto tell = [&](EventType type, uint64_t instance, uint64_t range, uint64_t time_us) {
    const RangeNode* node = definitions().FindRange(range);
    const uint32_t thread = node != nullptr ? node->thread : 0;
    follower_->OnEvent(
        *this, {.time_us = time_us, .range = range, .instance = instance, .thread = thread, .type = type});
  };
  const std::map<uint64_t, uint64_t> before = std::exchange(ranges_before_gap_, {});
  const std::map<uint64_t, uint64_t> open(state().open_ranges.begin(), state().open_ranges.end());
  for (auto range = before.rbegin(); range != before.rend(); ++range) {
    if (!open.contains(range->first))
      tell(EventType::kRangeEnd, range->first, range->second, from_monotonic_us);
  }
  for (const auto& [instance, range] : open) {
    if (!before.contains(instance)) tell(EventType::kRangeBegin, instance, range, state().counters.last_us);
  }
}

void Replay::OnSegmentRead(uint64_t) {
  if (recording_ != nullptr) follower_->OnSegmentEnd(*this);
}

}  // namespace vramtrace
