#include "tools/render/overview.h"

#include <algorithm>
#include <cstdio>

#include "tools/analysis/phrases.h"
#include "tools/analysis/rows.h"
#include "tools/render/json.h"
#include "tools/render/text.h"

namespace vramtrace {
namespace {

constexpr size_t kGpusListed = 8;
constexpr size_t kNoticesListed = 12;
constexpr double kHourUs = 3.6e9;
constexpr double kJoulesPerWattHour = 3600;

std::string_view LevelName(Severity level) { return level == Severity::kInfo ? "safe" : NameOf(level); }

std::string Figure(const char* format, std::optional<double> value) {
  char text[64]{};
  if (value) std::snprintf(text, sizeof(text), format, *value);
  return text;
}

double PerSecond(uint64_t count, const Overview& overview) {
  return static_cast<double>(count) / Seconds(std::max<uint64_t>(overview.duration_us, 1));
}

bool IsCounted(const Overview& overview, size_t kind) { return overview.kinds[kind].allocated_bytes != 0; }

}  // namespace

void WriteOverviewText(const JobResult& job, Page& page) {
  const Overview& overview = job.overview;
  constexpr Tone kTones[] = {Tone::kBold, Tone::kWarning, Tone::kCritical};
  const double hours = static_cast<double>(overview.gpu_us) / kHourUs;
  const std::optional<double> joules = overview.energy_joules;
  page.Line("Overall: " + std::string(LevelName(overview.level)) + ". " +
                FormatDuration(overview.duration_us) + " on " + Counted(overview.gpus.size(), "GPU") + ", " +
                Figure(hours < 100 ? "%.2g" : "%.0f", hours) + " GPU-hours" +
                (joules && *joules >= kJoulesPerWattHour ? Figure(", %.1f Wh", *joules / kJoulesPerWattHour)
                                                         : Figure(", %.0f J", joules)),
            kTones[static_cast<size_t>(overview.level)]);

  std::vector<const GpuOverview*> gpus;
  gpus.reserve(overview.gpus.size());
  for (const GpuOverview& gpu : overview.gpus) gpus.push_back(&gpu);
  std::stable_sort(gpus.begin(), gpus.end(),
                   [](const auto* a, const auto* b) { return a->peak_bytes > b->peak_bytes; });
  gpus.resize(std::min(gpus.size(), kGpusListed));
  std::sort(gpus.begin(), gpus.end());
  std::vector<Page::Row> rows;
  rows.reserve(gpus.size());
  for (const GpuOverview* gpu : gpus) {
    rows.push_back({gpu->host, "GPU " + std::to_string(gpu->info.ordinal),
                    (gpu->processes > 1 ? "peak ~" : "peak ") + FormatBytes(gpu->peak_bytes),
                    PercentOf(gpu->peak_bytes, gpu->info.total_bytes),
                    gpu->sampled_peak_bytes ? "NVML " + FormatBytes(*gpu->sampled_peak_bytes) : "",
                    Figure("mean %.0f%% busy", gpu->utilization), Figure("%.0f W", gpu->power_watts),
                    Figure("%.0f C", gpu->temperature)});
  }
  page.Table("~lrrrrrr", std::exchange(rows, {}));
  if (gpus.size() < overview.gpus.size())
    page.Line("  ... and " + FormatCount(overview.gpus.size() - gpus.size()) + " with lower peaks");

  for (size_t kind = 0; kind < kKindCount; ++kind) {
    const KindTotals& totals = overview.kinds[kind];
    if (!IsCounted(overview, kind) || totals.allocations == 0) continue;
    rows.push_back({std::string(kKindTraits[kind].name), Counted(totals.allocations, "allocation"),
                    Figure("%.1f a second", PerSecond(totals.allocations, overview)),
                    "mean " + FormatBytes(totals.allocated_bytes / totals.allocations)});
  }
  page.Table("lrrl", std::move(rows));
  page.Line("  " + Counted(overview.slow_calls, "slow call") + ", " + Counted(overview.alerts, "alert") +
            ", " + Counted(overview.actions, "action") + ", " + Counted(overview.rotations, "rotation") +
            ", " + FormatBytes(overview.pruned_bytes) + " pruned");
}

void WriteNoticesText(const ProcessResult& process, Page& page) {
  std::vector<Page::Row> rows;
  for (const Notice& notice : process.notices) {
    const NoticeKind kind = notice.kind();
    if (notice.ended() || !(IsAlert(kind) || IsAction(kind)) || kind == NoticeKind::kLargeAllocation)
      continue;
    rows.push_back({FormatDuration(notice.event.time_us - process.info.start_wall_us),
                    std::string(NoticeName(kind)), notice.text});
  }
  for (const SnapshotResult& snapshot : process.snapshots) {
    const std::vector<Holder>& holders = snapshot.memory.holders;
    rows.push_back({FormatDuration(snapshot.memory.time_us - process.info.start_wall_us), "snapshot",
                    snapshot.name + ": " + FormatBytes(snapshot.memory.live_bytes) + " on GPU " +
                        std::to_string(snapshot.device) +
                        (holders.empty() ? "" : ", most from " + SiteOf(holders.front().stack))});
  }
  if (const SlowCall& slow = process.slow_calls; slow.count != 0) {
    rows.push_back(
        {"", "slowest", slow.api + " took " + FormatDuration(slow.longest_us) + " at " + SiteOf(slow.stack)});
  }
  if (rows.empty()) return;
  page.Blank();
  page.Line("Along the way", Tone::kBold);
  if (rows.size() > kNoticesListed) {
    rows.erase(rows.begin() + kNoticesListed / 2 + 1, rows.end() - kNoticesListed / 2);
    rows[kNoticesListed / 2] = {"", "...", "(--json has more)"};
  }
  page.Table("rl~", std::move(rows));
}

void WriteOverviewJson(JsonWriter& json, const Overview& overview) {
  json.Object([&] {
    json.Field("level", LevelName(overview.level));
    json.Field("duration_s", Seconds(overview.duration_us));
    json.Field("gpu_hours", static_cast<double>(overview.gpu_us) / kHourUs);
    json.Field("energy_joules", overview.energy_joules);
    json.Key("gpus").Array(overview.gpus, [&](const GpuOverview& gpu) {
      json.Object([&] {
        const DeviceInfo& info = gpu.info;
        json.Field("host", gpu.host);
        json.Field("uuid", Known(info.uuid));
        json.Field("name", Known(info.name));
        const std::string capability =
            std::to_string(info.compute_major) + '.' + std::to_string(info.compute_minor);
        json.Field("compute_capability", Known(info.compute_major != 0 ? capability : ""));
        json.Field("cuda_version", Known(info.cuda_version));
        json.Field("driver_version", Known(gpu.driver));
        json.Field("interconnect", Known(gpu.interconnect));
        json.Field("processes", gpu.processes);
        json.Field("total_bytes", Known(info.total_bytes));
        json.Field("peak_bytes", gpu.peak_bytes);
        json.Field("sampled_peak_bytes", gpu.sampled_peak_bytes);
        json.Field("mean_utilization", gpu.utilization);
        json.Field("mean_memory_utilization", gpu.memory_utilization);
        json.Field("mean_power_watts", gpu.power_watts);
        json.Field("mean_temperature_celsius", gpu.temperature);
        json.Field("energy_joules", gpu.energy_joules);
      });
    });
    json.Key("allocations").Object([&] {
      for (size_t kind = 0; kind < kKindCount; ++kind) {
        const KindTotals& totals = overview.kinds[kind];
        if (!IsCounted(overview, kind) || totals.allocations == 0) continue;
        json.Key(kKindTraits[kind].name).Object([&] {
          json.Field("count", totals.allocations);
          json.Field("frees", totals.Frees());
          json.Field("per_second", PerSecond(totals.allocations, overview));
          json.Field("mean_bytes", totals.allocated_bytes / totals.allocations);
        });
      }
    });
    json.Field("slow_calls", overview.slow_calls);
    json.Field("alerts", overview.alerts);
    json.Field("actions", overview.actions);
    json.Field("rotations", overview.rotations);
    json.Field("pruned_bytes", overview.pruned_bytes);
  });
}

void WriteNoticeFields(JsonWriter& json, const ProcessResult& process) {
  std::optional<std::string_view> health;
  for (const NoticeTotals& totals : process.notice_totals) {
    if (totals.latest.kind() == NoticeKind::kSamplerHealth) health = HealthName(totals.latest.event.size);
  }
  json.Field("sampler", health);
  json.Key("notices").Array(process.notices, [&](const Notice& notice) {
    const Event& event = notice.event;
    json.Object([&] {
      json.Field("kind", NoticeName(notice.kind()));
      json.Field("time_us", event.time_us);
      json.Field("device", event.device != kNoDevice ? std::optional(event.device) : std::nullopt);
      json.Field("text", notice.text);
      json.Field("value", event.size);
      json.Field("threshold", Known(event.extra));
      json.Field("ended", notice.ended());
      json.Field("aggressive", (event.flags & flag::kAggressive) != 0);
      json.Field("outcome",
                 IsAction(notice.kind()) ? std::optional(OutcomeName(event.result)) : std::nullopt);
    });
  });
  json.Key("snapshots").Array(process.snapshots, [&](const SnapshotResult& snapshot) {
    json.Object([&] {
      json.Field("name", snapshot.name);
      json.Field("device", snapshot.device);
      json.Field("time_us", snapshot.memory.time_us);
      json.Field("live_bytes", snapshot.memory.live_bytes);
      json.Field("idle_bytes", snapshot.memory.idle_bytes);
      WriteHolders(json.Key("holders"), snapshot.memory.holders);
    });
  });
}

void WriteSamplesJson(JsonWriter& json, const std::vector<SampleTotals>& samples) {
  json.Object([&] {
    for (const SampleTotals& sample : samples) {
      if (sample.count == 0 || MetricName(sample.metric).empty()) continue;
      json.Key(MetricName(sample.metric)).Object([&] {
        json.Field("count", sample.count);
        json.Field("mean", sample.sum / sample.count);
        json.Field("peak", sample.peak);
        json.Field("last", sample.last);
      });
    }
  });
}

void WriteSummaryJson(const JobResult& job, const std::vector<MetricSeries>& series, std::ostream& out) {
  WriteDocument(job, out, [&](JsonWriter& json) {
    WriteReportFields(json, job);
    json.Key("series").Array(series, [&](const MetricSeries& each) {
      json.Object([&] {
        WriteProcessFields(json, *each.process);
        json.Field("device", each.device != kNoDevice ? std::optional(each.device) : std::nullopt);
        json.Field("metric", Known(MetricName(each.metric)));
        json.Key("time_us").Array(each.points, [&](const auto& point) { json.Value(point.first); });
        json.Key("values").Array(each.points, [&](const auto& point) { json.Value(point.second); });
      });
    });
  });
}

}  // namespace vramtrace
