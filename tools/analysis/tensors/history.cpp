#include "tools/analysis/tensors/history.h"

#include <algorithm>
#include <set>

#include "collector/base/arithmetic.h"
#include "tools/analysis/heaps.h"
#include "tools/analysis/oom/outcome.h"
#include "tools/analysis/tensors/census.h"
#include "tools/model/replay.h"

namespace vramtrace {
namespace {

// Hundreds of a large model's steps, in a fraction of a second.
constexpr uint64_t kEventsFollowed = 1'000'000;
// A census costs a pass over the live tensors, so only these first and last failures get one.
constexpr size_t kFirstFailuresCounted = 4;
constexpr size_t kLastFailuresCounted = 12;

// Whether its blocks are followed, although their stacks tell no role.
bool IsUnexplainedHeap(HeapId heap, const Definitions& definitions) {
  const HeapInfo* info = definitions.FindHeap(heap);
  return info != nullptr && IsAllocator(*info) && info->name != kFrameworkHeap &&
         WordingOf(info->name).shows_steps;
}

// PyTorch's tensors, and apart from them the blocks of all other heaps.
using Trackers = std::array<Tracker, 2>;

// The tensors that were alive at the highest moment so far, each with the role that its whole life gave it.
class PeakWatcher {
 public:
  void MoveTo(uint64_t sequence) {
    sequence_ = sequence;
    ended_.clear();
  }
  void OnEnd(const Tensor& tensor, const Tracker& tracker) {
    if (tensor.sequence <= sequence_)
      ended_.push_back({tensor.site, tensor.bytes, tensor.role(), tracker.PhaseOf(tensor)});
  }
  TensorMoment Finish(const Trackers& trackers) {
    for (const Tracker& tracker : trackers) {
      for (const Tensor& tensor : tracker.LiveTensors()) OnEnd(tensor, tracker);
    }
    TensorMoment moment;
    for (const auto& [id, bytes, role, phase] : ended_) {
      SiteTensors& site = moment.sites[id];
      site.roles[role] += bytes;
      site.phase = phase;
      site.largest_bytes = std::max(site.largest_bytes, bytes);
    }
    return moment;
  }

 private:
  struct Entry {
    uint64_t site;
    uint64_t bytes;
    Role role;
    Phase phase;
  };
  uint64_t sequence_ = 0;
  std::vector<Entry> ended_;
};

// The position and the clues are those of `leading`.
TensorMoment JointCensus(const Tracker& leading, const Tensor* request, const Tracker& other) {
  TensorMoment moment = TakeCensus(leading, request);
  Position& position = moment.position;
  if (!leading.saw_everything() && !position.has_trained && position.unit != StepUnit::kToken)
    position.step = 0;
  moment.has_no_steps = position.step == 0 && leading.saw_everything() && leading.loops().HasVisits();
  for (const auto& [id, site] : TakeCensus(other, nullptr).sites) moment.sites[id] = site;
  return moment;
}

class TensorFollower : public Follower {
 public:
  TensorFollower(const Recording& recording, Symbolizer& symbolizer)
      : symbolizer_(symbolizer), last_state_(recording.ledger->state()) {
    const Definitions& definitions = recording.ledger->definitions();
    for (const auto& [id, site] : last_state_.sites) {
      if (IsTensor(site.kind, site.heap, site.stack, definitions)) has_tensors_.insert(site.device);
    }
    for (HeapId heap = 0; heap < kHeapIdCount; ++heap)
      is_unexplained_[heap] = IsUnexplainedHeap(heap, definitions);
    std::vector<JudgedIncident> incidents = JudgeIncidents(recording);
    std::stable_partition(incidents.begin(), incidents.end(),
                          [](const JudgedIncident& it) { return it.outcome == OomOutcome::kRecovered; });
    const size_t recovered = std::ranges::count(incidents, OomOutcome::kRecovered, &JudgedIncident::outcome);
    for (size_t i = 0; i < incidents.size(); ++i) {
      const bool is_counted = i + kLastFailuresCounted >= incidents.size() ||
                              (i >= recovered && i < recovered + kFirstFailuresCounted);
      if (is_counted) failures_[incidents[i].latest->last.sequence] = i >= recovered;
    }
  }

  void OnGap(const Replay& replay, uint64_t) override {
    const LedgerState& state = replay.state();
    for (auto& [ordinal, device] : devices_) device = {};
    for (const auto& [ordinal, totals] : state.devices) {
      for (Tracker& tracker : devices_[ordinal].trackers) tracker.Restart(state.backward);
    }
    uint64_t latest = 0;
    state.ForEachBlock([&](const Block& block) {
      if (!IsFollowed(block, replay)) return;
      Device& device = devices_[block.origin.device];
      const bool is_unexplained = IsUnexplained(block.origin);
      device.trackers[is_unexplained].Adopt(block, OriginOf(block.origin.stack, is_unexplained, replay),
                                            state.backward);
      device.heap_peak_bytes = device.LiveBytes();
      device.heap_peak.MoveTo(latest = std::max(latest, block.origin.sequence));
    });
  }

  void OnEvent(const Replay& replay, const Event& event) override {
    for (const BlockChange& change : replay.changes()) {
      if (change.sign != 0 && IsFollowed(change.block, replay)) Follow(change, event, replay);
    }
    if (event.type == EventType::kBackwardBegin || event.type == EventType::kBackwardEnd) {
      const auto tell =
          event.type == EventType::kBackwardBegin ? &Tracker::OnBackwardBegin : &Tracker::OnBackwardEnd;
      for (auto& [ordinal, device] : devices_) (device.trackers.front().*tell)(event.sequence);
    } else if (event.IsFailure()) {
      OnFailure(event, replay);
    } else if (event.type == EventType::kAllocate || event.type == EventType::kReserve) {
      WatchPeaks(event, replay);
    }
  }

  TensorHistory Finish() {
    for (auto& [ordinal, device] : devices_) {
      DeviceTensors& result = history_.devices[ordinal];
      result.end = CensusOf(ordinal);
      result.peak = device.peak.Finish(device.trackers);
      result.heap_peak = device.heap_peak.Finish(device.trackers);
      result.heap_peak_bytes = device.heap_peak_bytes;
      for (const Tensor& tensor : device.trackers.front().LiveTensors())
        history_.usual_roles.try_emplace(tensor.role_key, tensor.role());
    }
    return std::move(history_);
  }

 private:
  struct Device {
    Trackers trackers;
    PeakWatcher peak;
    Usage peak_usage;
    PeakWatcher heap_peak;
    uint64_t heap_peak_bytes = 0;

    uint64_t LiveBytes() const { return trackers.front().live_bytes() + trackers.back().live_bytes(); }
  };

  TensorMoment CensusOf(int16_t device) {
    const Trackers& trackers = devices_[device].trackers;
    const bool has_tensors = has_tensors_.contains(device);
    return JointCensus(trackers[!has_tensors], nullptr, trackers[has_tensors]);
  }

  static uint64_t AllocationsOf(const LedgerState& state, int16_t ordinal) {
    const auto device = state.devices.find(ordinal);
    if (device == state.devices.end()) return 0;
    const DeviceTotals& totals = device->second.totals;
    return totals.Of(Kind::kHeapBlock).allocations + totals.Of(Kind::kPoolBlock).allocations;
  }

  uint64_t VisitsToCome(uint64_t site, const Replay& replay) const {
    const auto last = last_state_.sites.find(site);
    const auto now = replay.state().sites.find(site);
    return last != last_state_.sites.end() && now != replay.state().sites.end()
               ? SaturatingSub(last->second.allocations, now->second.allocations)
               : 0;
  }

  bool IsUnexplained(const Event& origin) const {
    return origin.kind == Kind::kHeapBlock && is_unexplained_[ValidHeapOrNone(origin.heap)];
  }

  bool IsFollowed(const Block& block, const Replay& replay) const {
    const Event& origin = block.origin;
    return IsHolder(origin.kind, origin.flags) &&
           (IsUnexplained(origin) || IsTensor(origin.kind, origin.heap, origin.stack, replay.definitions()));
  }

  const Origin& OriginOf(uint64_t stack, bool is_unexplained, const Replay& replay) {
    const auto [entry, is_new] = origins_[is_unexplained].try_emplace(stack);
    if (is_new) {
      const Frames& frames = symbolizer_.Resolve(replay.definitions(), stack);
      entry->second = {is_unexplained ? StackActivity{Activity::kUnexplained} : ActivityOf(frames), &frames};
    }
    return entry->second;
  }

  void Follow(const BlockChange& change, const Event& event, const Replay& replay) {
    const Block& block = change.block;
    const int16_t ordinal = block.origin.device;
    const bool is_unexplained = IsUnexplained(block.origin);
    Device& device = devices_[ordinal];
    Tracker& tracker = device.trackers[is_unexplained];
    if (change.sign > 0) {
      const Origin& origin = OriginOf(block.origin.stack, is_unexplained, replay);
      if (change.is_move) return tracker.Adopt(block, origin, replay.state().backward);
      if (!is_unexplained) {
        sites_of_lines_[LineKey(block.origin, replay)] = block.site;
      } else if (tracker.LogOf(block.site).sequence == 0) {
        for (const uint64_t key : LineKeys(block.origin, origin, 1, replay))
          sites_of_lines_[key] = block.site;
      }
      tracker.Begin(block, origin, is_unexplained ? VisitsToCome(block.site, replay) : 0);
      if (AllocationsOf(replay.state(), ordinal) == AllocationsOf(last_state_, ordinal))
        history_.devices[ordinal].last_allocation = CensusOf(ordinal);
      return;
    }
    const std::optional<Tensor> tensor = tracker.End(block, event.sequence);
    if (!tensor) return;
    device.peak.OnEnd(*tensor, tracker);
    device.heap_peak.OnEnd(*tensor, tracker);
    if (is_unexplained) return;
    // Where one line makes both, as a backward pass does, the role that lasts says more.
    Role& usual = history_.usual_roles.try_emplace(tensor->role_key, Role::kTemporary).first->second;
    if (usual == Role::kTemporary || usual == Role::kOther) usual = tensor->role();
  }

  // A request that fails has no site, so it takes that of the last tensor from the same lines. Other heaps
  // report a failure by another path than a block, so the program's own lines have to do, and where the
  // allocator is the program's own, all but up to `most_skipped` of the innermost. The best key comes first.
  static std::vector<uint64_t> LineKeys(const Event& event, const Origin& origin, size_t most_skipped,
                                        const Replay& replay) {
    const Frames own = OwnFrames(*origin.frames);
    if (!WordingOf(HeapName(replay.definitions(), event.heap)).key.empty()) most_skipped = 0;
    std::vector<uint64_t> keys{LineKey(event, replay)};
    uint64_t key = PlaceKey(event, replay);
    for (size_t inner = own.size(); inner-- > 0;) {
      key = Mix(key, reinterpret_cast<uintptr_t>(own[inner]));
      if (inner <= most_skipped) keys.insert(keys.begin() + 1, key);
    }
    return keys;
  }

  static uint64_t PlaceKey(const Event& event, const Replay& replay) {
    const RangeNode* range = replay.definitions().FindRange(event.range);
    return Mix(range != nullptr ? range->path : 0, event.device);
  }

  static uint64_t LineKey(const Event& event, const Replay& replay) {
    const Stack* stack = replay.definitions().FindStack(event.stack);
    return Mix(PlaceKey(event, replay), stack != nullptr ? stack->group : 0);
  }

  uint64_t SiteOfRequest(const Event& failure, const Origin& origin, const Replay& replay) const {
    const bool is_unexplained = origin.activity == Activity::kUnexplained;
    for (const uint64_t key :
         is_unexplained ? LineKeys(failure, origin, 2, replay) : std::vector{LineKey(failure, replay)}) {
      if (const auto site = sites_of_lines_.find(key); site != sites_of_lines_.end()) return site->second;
    }
    return failure.stack;
  }

  void OnFailure(const Event& failure, const Replay& replay) {
    const auto counted = failures_.find(failure.sequence);
    if (counted == failures_.end() || !IsDevice(failure.device)) return;
    const bool reached_program = counted->second;
    const bool is_unexplained =
        is_unexplained_[ValidHeapOrNone(replay.definitions().HeapThatAsked(failure))] ||
        !has_tensors_.contains(failure.device);
    Trackers& trackers = devices_[failure.device].trackers;
    Tracker& tracker = trackers[is_unexplained];
    const Origin& origin = OriginOf(failure.stack, is_unexplained, replay);
    // A failure that a retry got past must leave no mark.
    std::optional<Tracker> copy = reached_program ? std::nullopt : std::optional(tracker);
    Tracker& asked = copy ? *copy : tracker;
    const Tensor request = asked.Ask(failure, SiteOfRequest(failure, origin, replay), origin);
    history_.devices[failure.device].failures[failure.sequence] =
        JointCensus(asked, &request, trackers[!is_unexplained]);
    if (!copy) tracker.Abandon(request);
  }

  void WatchPeaks(const Event& event, const Replay& replay) {
    if (!IsDevice(event.device)) return;
    Device& device = devices_[event.device];
    if (const Usage usage = replay.UsageOf(event.device); IsHigher(kPhysicalPeak, usage, device.peak_usage)) {
      device.peak_usage = usage;
      device.peak.MoveTo(event.sequence);
    }
    if (device.LiveBytes() <= device.heap_peak_bytes) return;
    device.heap_peak_bytes = device.LiveBytes();
    device.heap_peak.MoveTo(event.sequence);
  }

  Symbolizer& symbolizer_;
  const LedgerState& last_state_;
  std::set<int16_t> has_tensors_;  // The devices that have had any of PyTorch's.
  std::bitset<kHeapIdCount> is_unexplained_;
  // For each of the trackers, by stack. Tensors point to them.
  std::array<std::unordered_map<uint64_t, Origin>, 2> origins_;
  IdMap<uint64_t> sites_of_lines_;
  std::map<uint64_t, bool> failures_;  // By sequence number, whether the program saw it.
  std::map<int16_t, Device> devices_;
  TensorHistory history_;
};

}  // namespace

bool IsTensor(Kind kind, HeapId heap, uint64_t stack, const Definitions& definitions) {
  if (kind != Kind::kPoolBlock) {
    const HeapInfo* info = definitions.FindHeap(heap);
    return kind == Kind::kHeapBlock && info != nullptr && info->name == kFrameworkHeap;
  }
  const Stack* known = definitions.FindStack(stack);
  return known != nullptr && known->heap != kNoHeap;
}

Role TensorHistory::UsualRoleOf(const Block& block) const {
  auto role = usual_roles.find(block.origin.sequence);
  if (role == usual_roles.end()) role = usual_roles.find(RoleKey(block.origin));
  return role != usual_roles.end() ? role->second : Role::kOther;
}

TensorHistory FollowTensors(const Recording& recording, Symbolizer& symbolizer) {
  const Ledger& ledger = *recording.ledger;
  ReplayPlan plan{.source = recording.source,
                  .most_events = recording.progress.events,
                  .skipped_events = SaturatingSub(recording.progress.events, kEventsFollowed),
                  .hidden = HiddenReleases::kNone,
                  .counts_visits = false};
  bool has_tensors = false;
  for (const auto& [id, site] : ledger.state().sites) {
    if (!IsTensor(site.kind, site.heap, site.stack, ledger.definitions()) &&
        !IsUnexplainedHeap(site.heap, ledger.definitions()))
      continue;
    has_tensors = true;
    if (site.kind == Kind::kHeapBlock) plan.heaps_with_blocks.set(ValidHeapOrNone(site.heap));
  }
  if (!has_tensors) return {};
  TensorFollower follower(recording, symbolizer);
  try {
    Replay(std::move(plan)).Run(follower);
  } catch (
      const TraceError&) {  // A running process has pruned what was read a moment ago. Stacks still tell.
    return {};
  }
  return follower.Finish();
}

}  // namespace vramtrace
