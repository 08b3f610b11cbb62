#include "tools/analysis/html/tracks.h"

#include <algorithm>
#include <deque>

#include "collector/base/arithmetic.h"
#include "tools/analysis/holders.h"
#include "tools/model/holder_id.h"

namespace vramtrace::html {
namespace {

constexpr uint64_t kMapsAlongTheRun = 24;
constexpr uint64_t kEventsWithAMapEach = 1500;
constexpr size_t kOomsWithAMap = 8;
// The smaller holders are dropped only at the end, so until then their changes may take more room. A
// checkpoint's history is short anyway.
constexpr size_t kRoomForSmallerHolders = 2;
constexpr size_t kUnlimited = UINT32_MAX;
constexpr Metric kMetricsShown[] = {Metric::kUsedBytes, Metric::kGpuUtilization, Metric::kPowerMilliwatts,
                                    Metric::kTemperatureCelsius, Metric::kHostResidentBytes};

class TrackWriter {
 public:
  TrackWriter(const TrackPlan& plan, TrackContext& context, const TensorHistory* tensors = nullptr)
      : plan_(plan),
        tensors_(tensors),
        track_(*plan.track),
        log_(track_.log),
        context_(context),
        ordinal_(track_.device->info.ordinal) {
    log_ = track_.replayed
               ? MemoryLog(plan.focus_us, plan.limits.points, kRoomForSmallerHolders * plan.limits.changes)
               : MemoryLog(plan.focus_us, kUnlimited, kUnlimited);
    log_.Add({.time_us = Since(track_.process->info.start_wall_us), .must_stay = true});
    track_.alerts.limit = plan.limits.texts;
    if (track_.device->peak_bytes != 0) awaited_.push_back({Landmark::kPeak, &track_.device->peak});
    for (const OomResult* oom : plan.ooms) awaited_.push_back({Landmark::kOom, &oom->memory, oom});
    std::ranges::stable_sort(awaited_, {}, [](const Landmark& landmark) { return landmark.view->time_us; });
    PlanMaps(0);
  }

  Track& track() { return track_; }

  void Sketch() {
    const History& history = track_.device->history;
    const uint64_t end_us = Since(track_.process->end_us);
    AddStretches(StretchesOf(history, Since(history.start_us), 0, end_us), end_us);
    AddView({Landmark::kEnd, &track_.device->end}, end_us);
    Finish();
  }

  void OnGap(const Replay& replay, uint64_t from_us) {
    PlanMaps(replay.events());
    AddStretches(StretchesOfGap(replay, ordinal_, from_us), replay.now_us());
    log_.ClearHolders();
    Follow(replay, replay.PresentOf(ordinal_));
    AddPoint(replay, replay.now_us(), 0);
  }

  void OnEvent(const Replay& replay, const Event& event) {
    ++events_since_map_;
    if (event.type == EventType::kSample) return AddSample(replay, event);
    const bool holders_changed = Follow(replay, replay.changes());
    const auto landmark =
        std::ranges::find_if(awaited_, [&](const Landmark& other) { return IsAt(other, replay, event); });
    if (!holders_changed && replay.UsageOf(ordinal_).live_bytes == live_bytes_ && landmark == awaited_.end())
      return;

    MemoryPoint& point = AddPoint(replay, replay.now_us(), event.range);
    const uint64_t most_spare_maps = events_per_map_ == 0 ? kEventsWithAMapEach : 2 * kMapsAlongTheRun;
    if (landmark != awaited_.end()) {
      Mark(point, *landmark);
      if (landmark->type != Landmark::kOom || ++oom_maps_ <= kOomsWithAMap) AddMap(replay, point);
      awaited_.erase(landmark);
    } else if (events_since_map_ > events_per_map_ && ++spare_maps_ <= most_spare_maps) {
      AddMap(replay, point);
    }
  }

  void NameRanges(const Replay& replay) {
    log_.NameRanges([&](uint64_t range) { return JoinPath(replay.definitions().RangeNames(range)); });
  }

  void OnEnd(const Replay& replay) {
    MemoryPoint& point = AddPoint(replay, Since(track_.process->end_us), 0);
    Mark(point, {Landmark::kEnd, &track_.device->end});
    AddMap(replay, point);
    NameRanges(replay);
    Finish();
  }

 private:
  uint64_t Since(uint64_t wall_us) const { return SaturatingSub(wall_us, context_.report.origin_wall_us); }

  // On the page a holder has one role, so a line that makes gradients and temporaries is two.
  static uint64_t KeyOf(const Holder& holder, Role role) {
    return Mix(HolderId(holder.kind, holder.range_path, holder.stack), static_cast<uint64_t>(role));
  }

  uint32_t NumberOf(const Holder& holder) {
    std::vector<Holder>& holders = context_.report.holders;
    const auto [entry, is_new] = context_.holder_numbers.try_emplace(KeyOf(holder, holder.roles.Largest()),
                                                                     static_cast<uint32_t>(holders.size()));
    if (is_new) holders.push_back(holder);
    return entry->second;
  }

  uint32_t HolderOf(const Replay& replay, const Block& block) {
    const Role role = tensors_->UsualRoleOf(block);
    const uint64_t key = Mix(block.site, static_cast<uint64_t>(role));
    if (const auto known = holders_of_sites_.find(key); known != holders_of_sites_.end())
      return known->second;
    const auto site = replay.state().sites.find(block.site);
    const HolderBuilder builder(replay.recording(), context_.symbolizer);
    Holder holder = site != replay.state().sites.end() ? builder.Describe(site->second) : Holder{};
    holder.roles[role] = 1;
    return holders_of_sites_[key] = NumberOf(holder);
  }

  // Returns whether any was of this device's holders.
  bool Follow(const Replay& replay, std::span<const BlockChange> changes) {
    bool any = false;
    for (const BlockChange& change : changes) {
      if (change.block.origin.device != ordinal_ || !change.IsOfHolder()) continue;
      log_.Change({HolderOf(replay, change.block), change.delta_bytes, change.sign});
      any = true;
    }
    return any;
  }

  MemoryPoint& AddPoint(const Replay& replay, uint64_t time_us, uint64_t range) {
    const Usage usage = replay.UsageOf(ordinal_);
    live_bytes_ = usage.live_bytes;
    return log_.Add({time_us, usage, range});
  }

  void Mark(MemoryPoint& point, const Landmark& landmark) {
    point.must_stay = true;
    track_.landmarks[point.number] = landmark;
  }

  bool IsAt(const Landmark& landmark, const Replay& replay, const Event& event) const {
    const MemoryView& view = *landmark.view;
    if (view.time_us != replay.recording().WallUs(event.time_us)) return false;
    const auto device = replay.state().devices.find(ordinal_);
    if (device == replay.state().devices.end() || device->second.totals.live_bytes != view.live_bytes)
      return false;
    return landmark.type == Landmark::kPeak
               ? device->second.totals.used_bytes == view.live_bytes - view.idle_bytes
               : event.device == ordinal_ && event.IsFailure();
  }

  void AddStretches(const std::vector<Stretch>& stretches, uint64_t until_us) {
    const auto add_landmarks_before = [&](uint64_t time_us) {
      for (; !awaited_.empty() && Since(awaited_.front().view->time_us) < time_us; awaited_.pop_front())
        AddView(awaited_.front(), Since(awaited_.front().view->time_us));
    };
    for (const Stretch& stretch : stretches) {
      add_landmarks_before(stretch.start_us);
      log_.ClearHolders();
      log_.Add({.time_us = stretch.start_us, .usage = stretch.highest, .coarse = true});
    }
    add_landmarks_before(until_us + 1);
  }

  void AddView(const Landmark& landmark, uint64_t time_us) {
    const MemoryView& view = *landmark.view;
    log_.ClearHolders();
    for (const Holder& holder : view.holders)
      log_.Change({NumberOf(holder), static_cast<int64_t>(holder.bytes), static_cast<int64_t>(holder.count)});
    MemoryPoint& point = log_.Add({time_us, {view.live_bytes, view.live_bytes - view.idle_bytes}});
    Mark(point, landmark);
    if (landmark.oom != nullptr) point.range = JoinPath(landmark.oom->range_path);
    if (landmark.type == Landmark::kPeak) point.range = JoinPath(track_.device->peak_range);
  }

  void PlanMaps(uint64_t events_so_far) {
    const uint64_t events = track_.process->progress.events;
    events_per_map_ =
        events <= kEventsWithAMapEach ? 0 : SaturatingSub(events, events_so_far) / kMapsAlongTheRun;
  }

  void AddMap(const Replay& replay, MemoryPoint& point) {
    events_since_map_ = 0;
    point.must_stay = true;
    AddressMap& map = track_.maps[point.number];
    map = MapAddresses(replay, ordinal_, [&](const Block& block) { return HolderOf(replay, block); });
    map.Thin(plan_.limits.map_spans);
  }

  void AddSample(const Replay& replay, const Event& event) {
    const auto metric = static_cast<Metric>(event.address);
    if ((event.device == ordinal_ || event.device == kNoDevice) && (event.flags & flag::kRelease) == 0 &&
        std::ranges::count(kMetricsShown, metric) != 0) {
      track_.samples.try_emplace(metric, PeakSeries{plan_.limits.samples})
          .first->second.Add(replay.TimeOf(event.time_us), event.size);
    }
  }

  void Finish() {
    const bool has_failure = !plan_.ooms.empty() && !plan_.ooms.front()->Recovered();
    for (const Holder& holder : (has_failure ? plan_.ooms.front()->memory : track_.device->end).holders) {
      if (holder.trend.verdict != Verdict::kGrowing) continue;
      // The replay may have put it under another role than the view does.
      for (const Role role : kRoles) {
        const auto number = context_.holder_numbers.find(KeyOf(holder, role));
        if (role != holder.roles.Largest() && number != context_.holder_numbers.end() &&
            role != Role::kTemporary)
          track_.growing.emplace_back(number->second, holder.trend);
      }
      track_.growing.emplace_back(NumberOf(holder), holder.trend);
    }
    ThinTrack(track_, plan_.limits);
  }

  const TrackPlan& plan_;
  const TensorHistory* tensors_;  // Only for a replay.
  Track& track_;
  MemoryLog& log_;
  TrackContext& context_;
  int16_t ordinal_;
  std::deque<Landmark> awaited_;
  IdMap<uint32_t> holders_of_sites_;
  uint64_t live_bytes_ = 0;
  uint64_t events_per_map_ = 0;
  uint64_t events_since_map_ = 0;
  uint64_t spare_maps_ = 0;
  size_t oom_maps_ = 0;
};

class ProcessFollower : public Follower {
 public:
  ProcessFollower(std::span<const TrackPlan> plans, TrackContext& context)
      : ranges_{plans.front().limits.ranges, plans.front().focus_us}, marks_{plans.front().limits.texts} {
    const ProcessResult& process = *plans.front().track->process;
    if (std::ranges::any_of(process.devices, &RoleBytes::AreKnown, &DeviceResult::peak_roles))
      tensors_ = FollowTensors(LatestState(process.source), context.symbolizer);
    for (const TrackPlan& plan : plans) writers_.emplace_back(plan, context, &tensors_);
  }

  void OnGap(const Replay& replay, uint64_t from_us) override {
    for (TrackWriter& writer : writers_) writer.OnGap(replay, from_us);
    for (const Notice& notice : replay.state().notices) {
      if (notice.event.sequence > last_alert_) AddAlert(replay, notice.event, notice.text);
    }
  }

  void OnEvent(const Replay& replay, const Event& event) override {
    if (event.type == EventType::kRangeEnd) ranges_.Add(replay, event.range, replay.TimeOf(event.time_us));
    if (event.type == EventType::kNotice) AddAlert(replay, event, replay.definitions().TextOf(event.context));
    if (const RangeNode* mark =
            event.type == EventType::kMark ? replay.definitions().FindRange(event.range) : nullptr)
      marks_.Add({replay.TimeOf(event.time_us), mark->name});
    for (TrackWriter& writer : writers_) writer.OnEvent(replay, event);
  }

  void OnSegmentEnd(const Replay& replay) override {
    for (TrackWriter& writer : writers_) writer.NameRanges(replay);
  }

  void Finish(const Replay& replay, uint64_t end_us) {
    ranges_.AddOpenRanges(replay, end_us);
    for (TrackWriter& writer : writers_) {
      writer.track().ranges = ranges_;
      writer.track().marks = marks_;
      writer.OnEnd(replay);
    }
  }

 private:
  void AddAlert(const Replay& replay, const Event& event, std::string_view text) {
    const NoticeKind kind = NoticeKindOf(event);
    if (!(IsAlert(kind) || IsAction(kind)) || (event.flags & flag::kRelease) != 0) return;
    last_alert_ = event.sequence;
    for (TrackWriter& writer : writers_) {
      if (event.device == kNoDevice || event.device == writer.track().device->info.ordinal)
        writer.track().alerts.Add(
            {replay.TimeOf(event.time_us), std::string(text), kind == NoticeKind::kCritical});
    }
  }

  TensorHistory tensors_;
  std::vector<TrackWriter> writers_;
  RangeList ranges_;
  FirstAndLast marks_;
  uint64_t last_alert_ = 0;  // Its sequence number.
};

// Drops every other map that is not a landmark's, until the rest fit.
void ThinMaps(Track& track, const Limits& limits) {
  std::vector<MemoryPoint*> spare;
  size_t spans = 0;
  for (MemoryPoint& point : track.log.points()) {
    const auto map = track.maps.find(point.number);
    if (map == track.maps.end()) continue;
    map->second.Thin(limits.map_spans);
    if (track.landmarks.contains(point.number)) continue;
    spare.push_back(&point);
    spans += map->second.Spans();
  }
  // A map also keeps its point, so the maps may not crowd out the peaks.
  while (spans > limits.all_map_spans || spare.size() > limits.points / 2) {
    for (size_t i = 0; i < spare.size(); i += 2) {
      spans -= track.maps.extract(spare[i]->number).mapped().Spans();
      spare[i]->must_stay = false;
    }
    std::erase_if(spare, [](const MemoryPoint* point) { return !point->must_stay; });
  }
}

void ThinHolders(Track& track, size_t limit) {
  IdSet landmarks;
  for (const auto& [number, landmark] : track.landmarks) landmarks.insert(number);
  const IdSet kept = track.log.ThinHolders(limit, landmarks);
  std::erase_if(track.growing, [&](const auto& entry) { return !kept.contains(entry.first); });
  for (auto& [number, map] : track.maps) {
    for (MapRegion& region : map.regions) {
      for (MapSpan& span : region.spans) span.holder = kept.contains(span.holder) ? span.holder : kNoHolder;
    }
  }
}

}  // namespace

void FillTrackFromHistory(const TrackPlan& plan, TrackContext& context) {
  TrackWriter(plan, context).Sketch();
}

void ReplayTracks(std::span<const TrackPlan> plans, ReplayPlan replay_plan, TrackContext& context) {
  replay_plan.counts_visits = false;
  replay_plan.keeps_names_of_sites = true;
  Replay replay(std::move(replay_plan));
  ProcessFollower follower(plans, context);
  replay.Run(follower);
  follower.Finish(replay, plans.front().track->process->end_us - context.report.origin_wall_us);
}

void ThinTrack(Track& track, const Limits& limits) {
  const auto thin = [](auto& list, size_t limit) {
    list.limit = limit;
    list.Thin();
  };
  ThinMaps(track, limits);
  ThinHolders(track, limits.holders);
  track.log.Thin(limits.points, limits.changes);
  thin(track.ranges, limits.ranges);
  thin(track.marks, limits.texts);
  thin(track.alerts, limits.texts);
  for (auto& [metric, series] : track.samples) thin(series, limits.samples);
}

}  // namespace vramtrace::html
