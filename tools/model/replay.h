// The one replay. Whatever needs a process's events gets them here, with the changes to blocks that each
// made, on the job's clock. Nothing else in the tool reads a recording.
#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <span>

#include "collector/read/recording.h"
#include "tools/model/peak.h"

namespace vramtrace {

// The process as it last was. It costs the newest segment alone. Throws TraceError.
Recording LatestState(const ProcessSource& source);

// A block begins or ends, or what a pool reserves changes. A block that becomes an arena, or loses or regains
// the memory under it, moves: it ends as it was and begins as it is, so sums over changes always hold.
struct BlockChange {
  Block block;              // Its device is its AccountOf. For a reserve, the pool and its new size.
  int sign = 0;             // +1 begins, -1 ends, 0 for a reserve.
  int64_t delta_bytes = 0;  // 0 for links and objects.
  bool is_move = false;

  bool IsOfHolder() const { return sign != 0 && IsHolder(block.origin.kind, block.origin.flags); }
};

// In no trace. It stands for the jump to a checkpoint, over events that are pruned or lost.
inline constexpr EventType kJumpEvent{0};

// What to replay. Times are on the job's clock: microseconds since `origin_wall_us`.
struct ReplayPlan {
  ProcessSource source;
  uint64_t origin_wall_us = 0;
  uint64_t until_us = UINT64_MAX;
  uint64_t most_events = UINT64_MAX;  // Counted from the start of the process.
  uint64_t skipped_events = 0;        // Likewise. The follower sees them as a gap.
  bool from_newest_checkpoint = false;
  HiddenReleases hidden = HiddenReleases::kAll;
  bool keeps_names_of_sites = false;  // As ReplayObserver::KeepsNamesOfSites.
  bool counts_visits = true;          // As ReplayObserver::CountsVisits.
  // Whether a gap is followed by events for the ranges that ended or began in it, and then by a kJumpEvent
  // with the changes that lead across it. That costs a copy of the live blocks.
  bool bridges_gaps = false;

  // Which blocks are arenas, as the end of the trace tells. Without this a replay would count a new arena as
  // in use until the first block is carved from it.
  std::bitset<kHeapIdCount> heaps_with_blocks;  // All that these take from the driver is an arena.
  IdMap<HeapId> arenas;                         // Others, by sequence number.

  uint64_t expected_events = 0;
  std::function<void(double part)> on_progress;  // It may throw, to give up.
};

class Replay;

class Follower {
 public:
  virtual ~Follower() = default;
  // Asked before each event and gap.
  virtual bool IsDone(const Replay&) { return false; }
  // The ledger has applied it. An OOM that only the program reported comes as a kHeapFailure of its own.
  virtual void OnEvent(const Replay&, const Event&) {}
  // The events from `from_us` to now are pruned or lost, and the ledger has jumped to a checkpoint.
  virtual void OnGap(const Replay&, uint64_t /*from_us*/) {}
  // The ledger may next forget the stacks and ranges that nothing live refers to.
  virtual void OnSegmentEnd(const Replay&) {}
};

// One reading of one process. It describes the present moment to its follower, and after Run the last one.
class Replay : ReplayObserver, BlockListener {
 public:
  explicit Replay(ReplayPlan plan) : plan_(std::move(plan)) {}

  // Call one of these, once. They throw TraceError.
  Recording& Run(Follower& follower);
  Recording& Run(const std::function<void(const Event&)>& on_event);

  const Recording& recording() const { return *recording_; }
  const LedgerState& state() const { return recording_->ledger->state(); }
  const Definitions& definitions() const { return recording_->ledger->definitions(); }

  // Those of the present event. Ends come before beginnings, and whatever holds memory begins before
  // what lies in it and ends after it.
  std::span<const BlockChange> changes() const { return changes_; }
  // The changes that would make one device's present state from nothing, in that order.
  std::vector<BlockChange> PresentOf(int16_t device) const;
  Usage UsageOf(int16_t device) const;

  // The job's clock at an event's time.
  uint64_t TimeOf(uint64_t monotonic_us) const;
  // Threads read their clocks a little out of order, but this never runs backwards.
  uint64_t now_us() const { return now_us_; }
  uint64_t events() const { return events_; }  // How many the process had recorded by now.
  // If ReplayPlan::until_us lies in a gap, that gap's end. The ledger is then as before the gap, unless the
  // trace begins with it.
  std::optional<uint64_t> resumes_us() const { return resumes_us_; }

 private:
  bool WantsAllEvents() const override { return !plan_.from_newest_checkpoint; }
  uint64_t UnwantedEvents() const override { return plan_.skipped_events; }
  HiddenReleases Hides() const override { return plan_.hidden; }
  bool KeepsNamesOfSites() const override { return plan_.keeps_names_of_sites; }
  bool CountsVisits() const override { return plan_.counts_visits; }
  BlockListener* Listener() override { return this; }
  bool StopsBefore(const Recording& recording, const Event& event) override;
  void OnRestore(const Recording& recording) override;
  void OnEvent(const Recording& recording, const Event& event) override;
  void OnSegmentRead(uint64_t bytes) override;
  void OnBlockBegin(const Block& block) override { AddChange(block, +1); }
  void OnBlockEnd(const Block& block, const Event&) override { AddChange(block, -1); }
  void OnBlockChange(const Block& before, const Block& after) override;

  void Complete(BlockChange& change) const;  // Given its block and its sign.
  BlockChange ChangeOf(const Block& block, int sign) const;
  void AddChange(const Block& block, int sign);
  void AddMove(BlockChange end, BlockChange beginning);
  void AddReserve(uint64_t pool);
  void Count(const BlockChange& change);
  void BridgeBlocks();
  void BridgeRanges(uint64_t from_monotonic_us);

  ReplayPlan plan_;
  Follower* follower_ = nullptr;
  const Recording* recording_ = nullptr;
  std::optional<Recording> result_;
  uint64_t now_us_ = 0;
  uint64_t events_ = 0;
  std::optional<uint64_t> first_event_;
  std::optional<uint64_t> resumes_us_;
  bool is_skipping_ = plan_.skipped_events != 0;
  bool repeats_range_ = false;
  std::vector<BlockChange> changes_;
  std::map<int16_t, Usage> usage_;  // Without live_bytes, which the ledger has.
  IdMap<PoolState> pools_;          // As the changes so far have told them.
  IdMap<BlockChange> blocks_before_gap_;
  std::map<uint64_t, uint64_t> ranges_before_gap_;
};

}  // namespace vramtrace
