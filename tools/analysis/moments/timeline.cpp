#include "tools/analysis/moments/timeline.h"

#include <algorithm>

#include "collector/base/units.h"
#include "tools/analysis/replay_planner.h"
#include "tools/analysis/tensors/history.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxRanges = 10'000;

// One device's points, filled in the order of time.
class PointFiller {
 public:
  PointFiller(const Timeline& window, const DeviceResult& device, const TensorHistory* tensors)
      : window_(window),
        tensors_(tensors),
        result_{&device,
                std::vector<TimelinePoint>((window.to_us - window.from_us - 1) / window.interval_us + 1)} {
    if (tensors != nullptr) result_.roles.resize(result_.points.size());
  }

  // Call before Set.
  void CountRoles(std::span<const BlockChange> changes) {
    if (tensors_ == nullptr) return;
    for (const BlockChange& change : changes) {
      if (change.IsOfHolder() && change.block.origin.device == result_.device->info.ordinal)
        next_roles_[tensors_->UsualRoleOf(change.block)] += change.delta_bytes;
    }
  }

  void Set(uint64_t time_us, const Usage& usage, bool coarse = false) {
    if (time_us > window_.to_us) return;
    if (time_us >= window_.from_us) {
      const size_t index = IndexAt(time_us - window_.from_us);
      CarryInto(index + 1, coarse);
      TimelinePoint& point = result_.points[index];
      if (tensors_ != nullptr && usage.used_bytes > point.peak_used_bytes)
        result_.roles[index] = next_roles_.ScaledTo(usage.used_bytes);
      point = {std::max(point.peak_bytes, usage.live_bytes), usage.live_bytes,
               std::max(point.peak_used_bytes, usage.used_bytes), point.coarse || coarse};
      NotePeak(usage, time_us);
    }
    usage_ = usage;
    if (tensors_ != nullptr) roles_ = next_roles_;
  }

  void FillGap(const Replay& replay, uint64_t from_us) {
    const int16_t ordinal = result_.device->info.ordinal;
    next_roles_ = {};
    // A stretch's peak lies somewhere in it, but the run's own is known to the microsecond.
    const uint64_t peak_us = result_.device->peak_us - window_.origin_wall_us;
    for (const Stretch& stretch : StretchesOfGap(replay, ordinal, from_us)) {
      Set(peak_us >= stretch.start_us && peak_us < stretch.end_us ? peak_us : stretch.start_us,
          stretch.highest, true);
      Set(stretch.end_us, stretch.last, true);
    }
    if (tensors_ != nullptr) CountRoles(replay.PresentOf(ordinal));
    Set(replay.now_us(), replay.UsageOf(ordinal));
  }

  DeviceTimeline Finish(uint64_t end_us) {
    if (end_us >= window_.from_us) {
      CarryInto(std::min((end_us - window_.from_us) / window_.interval_us + 1, result_.points.size()), false);
    }
    return std::move(result_);
  }

 private:
  // Most events fall in the same point as the one before, which spares them a division.
  size_t IndexAt(uint64_t elapsed_us) const {
    if (filled_ != 0 && elapsed_us - (filled_ - 1) * window_.interval_us < window_.interval_us)
      return filled_ - 1;
    return std::min(elapsed_us / window_.interval_us, result_.points.size() - 1);
  }

  void CarryInto(size_t count, bool coarse) {
    if (filled_ == 0 && count != 0) NotePeak(usage_, window_.from_us);
    for (; filled_ < count; ++filled_) {
      if (tensors_ != nullptr) result_.roles[filled_] = roles_.ScaledTo(usage_.used_bytes);
      result_.points[filled_] = {usage_.live_bytes, usage_.live_bytes, usage_.used_bytes,
                                 coarse && usage_.live_bytes != 0};
    }
  }

  void NotePeak(const Usage& usage, uint64_t time_us) {
    if (!IsHigher(kPhysicalPeak, usage, peak_)) return;
    peak_ = usage;
    result_.peak_bytes = usage.live_bytes;
    result_.peak_us = time_us;
  }

  const Timeline& window_;
  const TensorHistory* tensors_;
  DeviceTimeline result_;
  RoleBytes roles_;  // Those of usage_.
  RoleBytes next_roles_;
  size_t filled_ = 0;
  Usage usage_;
  Usage peak_;
};

class TimelineFollower : public Follower {
 public:
  TimelineFollower(const Timeline& window, const ProcessResult& process, const TensorHistory* tensors)
      : window_(window), result_{&process, {}, {kMaxRanges, std::nullopt, window.from_us, window.to_us}} {
    for (const DeviceResult& device : process.devices)
      fillers_.try_emplace(device.info.ordinal, window, device, tensors);
  }

  void OnGap(const Replay& replay, uint64_t from_us) override {
    for (auto& [ordinal, filler] : fillers_) filler.FillGap(replay, from_us);
  }

  void OnEvent(const Replay& replay, const Event& event) override {
    if (event.type == EventType::kRangeEnd || event.type == EventType::kMark)
      result_.ranges.Add(replay, event.range, replay.TimeOf(event.time_us), event.type == EventType::kMark);
    if (replay.changes().empty()) return;
    for (auto& [ordinal, filler] : fillers_) {
      filler.CountRoles(replay.changes());
      filler.Set(replay.now_us(), replay.UsageOf(ordinal));
    }
  }

  ProcessTimeline Finish(const Replay& replay) {
    const uint64_t end_us = replay.TimeOf(replay.recording().EndUs());
    result_.ranges.AddOpenRanges(replay, end_us);
    result_.ranges.Thin();
    for (auto& [ordinal, filler] : fillers_) {
      DeviceTimeline& device = result_.devices.emplace_back(filler.Finish(end_us));
      for (const OomResult& oom : result_.process->ooms) {
        const uint64_t time_us = oom.time_us - window_.origin_wall_us;
        if (oom.device == ordinal && time_us >= window_.from_us && time_us <= window_.to_us)
          device.ooms.push_back({time_us, &oom});
      }
    }
    return std::move(result_);
  }

 private:
  const Timeline& window_;
  ProcessTimeline result_;
  std::map<int16_t, PointFiller> fillers_;
};

}  // namespace

Timeline BuildTimeline(const JobResult& job, const TimelineOptions& options) {
  Timeline timeline{job.overview.start_us, options.from_us.value_or(0)};
  const uint64_t length_us = std::max<uint64_t>(job.overview.duration_us, 1);
  timeline.to_us = std::min(options.to_us.value_or(length_us), length_us);
  if (timeline.from_us >= timeline.to_us) {
    throw std::invalid_argument("--from must lie before --to and before the end of the trace, at " +
                                FormatDuration(length_us));
  }
  const uint64_t span_us = timeline.to_us - timeline.from_us;
  timeline.interval_us = options.interval_us.value_or((span_us + options.buckets - 1) / options.buckets);
  if (timeline.interval_us == 0 || span_us / timeline.interval_us >= kMaxTimelineBuckets) {
    throw std::invalid_argument("--interval must be more than " +
                                FormatDuration(span_us / kMaxTimelineBuckets));
  }
  size_t wanted = 0;
  for (size_t devices = 0; wanted < job.processes.size() && devices < options.most_devices; ++wanted)
    devices += job.processes[wanted].devices.size();
  ReplayPlanner planner(timeline.origin_wall_us, wanted, options.progress);
  for (const ProcessResult& process : std::span(job.processes).first(wanted)) {
    const TensorHistory tensors = options.roles != nullptr
                                      ? FollowTensors(LatestState(process.source), *options.roles)
                                      : TensorHistory{};
    TimelineFollower follower(timeline, process, options.roles != nullptr ? &tensors : nullptr);
    ReplayPlan plan = planner.Next(process);
    plan.counts_visits = false;
    Replay replay(std::move(plan));
    replay.Run(follower);
    timeline.processes.push_back(follower.Finish(replay));
  }
  return timeline;
}

}  // namespace vramtrace
