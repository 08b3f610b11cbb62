#include "tools/analysis/moments/moments.h"

#include <fmt/format.h>

#include <ctime>

#include "collector/base/arithmetic.h"
#include "collector/base/units.h"
#include "tools/analysis/holders.h"

namespace vramtrace {
namespace {

constexpr uint64_t kSecondUs = 1'000'000;

std::optional<uint64_t> ParseTimeOfDay(std::string_view text) {
  const size_t first = text.find(':');
  const size_t second = text.find(':', first + 1);
  const auto hours = ParseCount(text.substr(0, first));
  const auto minutes = ParseCount(text.substr(first + 1, second - first - 1));
  const auto rest_us =
      second == std::string_view::npos ? 0 : ParseTimeUs(std::string(text.substr(second + 1)) + "s");
  if (!hours || !minutes || !rest_us || *hours > 23 || *minutes > 59 || *rest_us >= 60 * kSecondUs)
    return std::nullopt;
  return (*hours * 60 + *minutes) * 60 * kSecondUs + *rest_us;
}

// The latest such time up to `end_us`: in a run of many days, the last night is the one of interest.
uint64_t LatestTimeOfDay(uint64_t of_day_us, uint64_t end_us) {
  const auto end = static_cast<time_t>(end_us / kSecondUs);
  for (int days_back = 0;; ++days_back) {
    tm local{};
    localtime_r(&end, &local);
    const auto seconds = static_cast<int>(of_day_us / kSecondUs);
    local.tm_mday -= days_back;
    local.tm_hour = seconds / 3600;
    local.tm_min = seconds / 60 % 60;
    local.tm_sec = seconds % 60;
    local.tm_isdst = -1;
    const uint64_t wall_us = static_cast<uint64_t>(mktime(&local)) * kSecondUs + of_day_us % kSecondUs;
    if (wall_us <= end_us || days_back == 1) return wall_us;
  }
}

// Stops at the event that made a device's peak.
struct PeakFinder : Follower {
  explicit PeakFinder(const DeviceState& device)
      : ordinal(device.ordinal), kind(KindOfPeak(device)), peak(PeakOf(device)) {}

  bool IsDone(const Replay& replay) override {
    const auto device = replay.state().devices.find(ordinal);
    if (device == replay.state().devices.end()) return false;
    const Peak& so_far = device->second.peaks[kind];
    return so_far.time_us == peak.time_us && so_far.live_bytes == peak.live_bytes &&
           so_far.used_bytes == peak.used_bytes;
  }
  void OnGap(const Replay& replay, uint64_t) override { lies_in_gap = IsDone(replay); }

  int16_t ordinal;
  PeakKind kind;
  Peak peak;
  bool lies_in_gap = false;
};

DeviceMoment LatestMoment(const Recording& recording, const DeviceState& device) {
  return {recording,
          device.ordinal,
          SitesOf(*recording.ledger, device.ordinal),
          device.totals.live_bytes,
          recording.EndUs(),
          Moment{recording.EndUs(), device.totals.allocations}};
}

// With a plan it replays up to the peak, for the blocks.
void VisitPeak(const Recording& whole, const DeviceState& device, std::optional<ReplayPlan> plan,
               const MomentVisitor& visit) {
  const Peak& peak = PeakOf(device);
  const auto visit_in = [&](const Recording& recording, std::vector<Site> sites, bool has_blocks) {
    visit({recording, device.ordinal, std::move(sites), peak.live_bytes,
           std::max(peak.time_us, whole.info.start_us), std::nullopt, has_blocks});
  };
  if (plan && peak.number != 0) {
    plan->hidden = HiddenReleases::kNone;  // As when the recorder found the peak.
    PeakFinder finder(device);
    Replay replay(*plan);
    const Recording& stopped = replay.Run(finder);
    if (finder.IsDone(replay) && !finder.lies_in_gap)
      return visit_in(stopped, SitesOf(*stopped.ledger, device.ordinal), true);
  }
  visit_in(whole, AtPeak(SitesOf(*whole.ledger, device.ordinal), device, KindOfPeak(device)), false);
}

Recording ReadUntil(const ProcessResult& process, uint64_t time_us, ReplayPlan plan) {
  const uint64_t wall_us = std::min(plan.origin_wall_us + time_us, process.end_us);
  plan.until_us = time_us;
  Replay replay(std::move(plan));
  Follower nobody;
  Recording& recording = replay.Run(nobody);
  if (const std::optional<uint64_t> resumes_us = replay.resumes_us()) {
    throw TraceError(
        fmt::format("{}: the events of that time were pruned or lost, and resume {} later; the peak and the "
                    "end are always kept",
                    process.Label(), FormatDuration(*resumes_us - time_us)));
  }
  recording.progress.events = replay.events();
  // Trends are judged at the last sign of life, which must not lie beyond the moment.
  recording.state.heartbeat_us =
      recording.info.start_us + SaturatingSub(wall_us, recording.info.start_wall_us);
  return std::move(recording);
}

}  // namespace

std::optional<When> ParseWhen(std::string_view text) {
  const std::string word = Lowercase(Trim(text));
  if (word == "end" || word == "peak") return When{word == "end" ? When::kEnd : When::kPeak};
  const bool is_of_day = word.find(':') != std::string::npos;
  const std::optional<uint64_t> time_us = is_of_day ? ParseTimeOfDay(word) : ParseTimeUs(word);
  return time_us ? std::optional(When{is_of_day ? When::kTimeOfDay : When::kElapsed, *time_us})
                 : std::nullopt;
}

When WithinJob(When when, const JobResult& job) {
  const uint64_t origin_us = job.overview.start_us;
  const uint64_t end_us = origin_us + job.overview.duration_us;
  const std::string length = FormatDuration(end_us - origin_us);
  if (when.point == When::kTimeOfDay) {
    const uint64_t wall_us = LatestTimeOfDay(when.time_us, end_us);
    if (wall_us < origin_us) {
      throw TraceError(
          "the job did not run at that time of day in this time zone; a time such as 90s counts from its "
          "start, and it ran for " +
          length);
    }
    return {When::kElapsed, wall_us - origin_us};
  }
  if (when.point == When::kElapsed && when.time_us > end_us - origin_us)
    throw TraceError(
        fmt::format("{} lies after the end of the trace, at {}", FormatDuration(when.time_us), length));
  return when;
}

Recording VisitMoments(const ProcessResult& process, When when, bool wants_blocks, ReplayPlanner& planner,
                       Symbolizer& symbolizer, const MomentVisitor& visit) {
  Recording recording = when.point == When::kElapsed ? ReadUntil(process, when.time_us, planner.Next(process))
                                                     : LatestState(process.source);
  const TensorHistory history = FollowTensors(recording, symbolizer);
  for (const auto& [ordinal, device] : recording.ledger->state().devices) {
    if (process.FindDevice(ordinal) == nullptr) continue;
    const DeviceTensors* tensors = history.Of(ordinal);
    const auto visit_with_tensors = [&](DeviceMoment moment) {
      if (tensors != nullptr) moment.tensors = when.point == When::kPeak ? &tensors->peak : &tensors->end;
      visit(moment);
    };
    when.point == When::kPeak
        ? VisitPeak(recording, device, wants_blocks ? std::optional(planner.Next(process)) : std::nullopt,
                    visit_with_tensors)
        : visit_with_tensors(LatestMoment(recording, device));
  }
  return recording;
}

std::string DescribeWhen(When when) {
  return when.point == When::kEnd    ? "at the end"
         : when.point == When::kPeak ? "at the peak"
                                     : "after " + FormatDuration(when.time_us);
}

}  // namespace vramtrace
