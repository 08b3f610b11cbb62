#include "tools/render/leaks_output.h"

#include <algorithm>

#include "tools/analysis/phrases.h"
#include "tools/render/json.h"

namespace vramtrace {
namespace {

constexpr size_t kForecastsShown = 4;
constexpr size_t kProblemsShown = 8;

// One site, on the device where it holds the most, and on how many others it has the same verdict.
struct Entry {
  const Leak* leak = nullptr;
  uint64_t others = 0;
};

std::vector<Entry> EntriesOf(const std::vector<Leak>& leaks, std::optional<Verdict> verdict, bool merge) {
  std::vector<Entry> entries;
  std::map<std::string, size_t> indexes;
  for (const Leak& leak : leaks) {
    const Holder& holder = leak.holder;
    if (verdict && holder.trend.verdict != verdict) continue;
    std::string key = std::string(TraitsOf(holder.kind).name) + JoinPath(holder.range_path);
    for (const Frame* frame : holder.stack) key += '\n' + PlaceOf(*frame);
    const auto [index, is_new] = indexes.try_emplace(key, entries.size());
    is_new || !merge ? void(entries.push_back({&leak})) : void(++entries[index->second].others);
  }
  return entries;
}

std::string PlacesOf(const Entry& entry) {
  return entry.leak->Place() + (entry.others != 0 ? " and " + FormatCount(entry.others) + " more" : "");
}

std::string Traffic(const Holder& holder) {
  return Counted(holder.allocations, "allocation") + ", " +
         Counted(holder.allocations - std::min(holder.allocations, holder.count), "free");
}

void WriteRest(size_t count, size_t shown, Page& page) {
  if (count > shown)
    page.Line("  ... and " + Counted(count - shown, "smaller site") + " (--top shows more)", Tone::kFaint);
}

void WriteGrowing(const std::vector<Entry>& entries, const TextOptions& options, Page& page) {
  for (size_t i = 0; i < std::min(entries.size(), options.top); ++i) {
    const Leak& leak = *entries[i].leak;
    const Holder& holder = leak.holder;
    page.Blank();
    page.Paragraph("Growing: ", DescribeLeak(leak), Tone::kWarning);
    page.Paragraph("  ", PlacesOf(entries[i]) +
                             (holder.range_path.empty() ? "" : ", in " + JoinPath(holder.range_path)) +
                             (leak.freed_at_exit ? "" : "; " + Traffic(holder)));
    WriteStack(holder.stack, options, "  ", page);
  }
  WriteRest(entries.size(), options.top, page);
}

void WriteSection(std::string_view title, const std::vector<Entry>& entries, bool with_places,
                  const TextOptions& options, Page& page) {
  if (entries.empty()) return;
  page.Blank();
  page.Line(title, Tone::kBold);
  constexpr std::string_view kLayout = "rr~~l~";
  std::vector<Page::Row> rows;
  for (size_t i = 0; i < std::min(entries.size(), options.top); ++i) {
    const Leak& leak = *entries[i].leak;
    const Holder& holder = leak.holder;
    const bool is_device_memory = IsHolder(holder.kind, 0);
    const std::string noun = TraitsOf(holder.kind).level == Level::kNotDevice
                                 ? std::string(TraitsOf(holder.kind).name)
                                 : std::string(NounFor(holder.kind));
    const uint64_t rose_us = holder.trend.last_rise_us;
    rows.push_back({holder.bytes != 0 ? FormatBytes(holder.bytes) : "",
                    FormatCount(holder.count) + " of " + FormatCount(holder.allocations) + " live",
                    is_device_memory ? JoinPath(holder.range_path) : noun, SiteAndCaller(holder.stack),
                    rose_us == 0 ? ""
                                 : "flat for " + FormatDuration(leak.process->end_us -
                                                                std::min(leak.process->end_us, rose_us)),
                    with_places ? PlacesOf(entries[i]) : ""});
    if (!options.all_frames) continue;
    page.Table(kLayout, std::exchange(rows, {}));
    WriteStack(holder.stack, options, "      ", page);
  }
  page.Table(kLayout, std::move(rows));
  WriteRest(entries.size(), options.top, page);
}

void WriteSuppressions(const LeakReport& report, Page& page) {
  for (const Suppression& rule : report.suppressions) {
    page.Paragraph(
        rule.sites != 0 ? "Suppressed: " : "Unused suppression: ",
        (rule.sites != 0 ? FormatBytes(rule.bytes) + " at " + Counted(rule.sites, "site") + " by " : "") +
            rule.text + " (" + std::string(FileName(rule.place)) + ")",
        Tone::kFaint);
  }
}

void WritePlaceFields(JsonWriter& json, const ProcessResult& process, const DeviceResult* device) {
  WriteProcessFields(json, process);
  json.Field("device", device != nullptr ? std::optional(device->info.ordinal) : std::nullopt);
}

void WriteLeaks(JsonWriter& json, const std::vector<Leak>& leaks) {
  json.Array(leaks, [&](const Leak& leak) {
    json.Object([&] {
      WritePlaceFields(json, *leak.process, leak.device);
      json.Field("verdict", NameOf(leak.holder.trend.verdict));
      json.Field("freed_at_exit", leak.freed_at_exit);
      WriteHolderFields(json, leak.holder);
    });
  });
}

void WriteSuppressions(JsonWriter& json, const LeakReport& report) {
  json.Key("suppressions").Array(report.suppressions, [&](const Suppression& rule) {
    json.Object([&] {
      json.Field("rule", rule.text);
      json.Field("place", rule.place);
      json.Field("sites", rule.sites);
      json.Field("bytes", rule.bytes);
    });
  });
}

bool Passes(const std::vector<Gate>& gates) {
  return std::none_of(gates.begin(), gates.end(), [](const Gate& gate) { return gate.Fails(); });
}

}  // namespace

void WriteLeaksText(const LeakReport& report, const JobResult& job, const TextOptions& options, Page& page) {
  const std::vector<Entry> growing = EntriesOf(report.leaks, Verdict::kGrowing, !options.all);
  growing.empty() ? page.Line("No site is growing.", Tone::kBold)
                  : page.Line(Counted(growing.size(), "site is", "sites are") + " growing.", Tone::kCritical);
  const size_t forecasts =
      options.all ? report.forecasts.size() : std::min(report.forecasts.size(), kForecastsShown);
  for (const Forecast& forecast : std::span(report.forecasts).first(forecasts)) {
    page.Paragraph("  ", Leak{forecast.process, forecast.device}.Place() + ": " + DescribeForecast(forecast) +
                             (forecast.room_bytes && !forecast.ran_out
                                  ? " at this rate; ~" + FormatBytes(*forecast.room_bytes) + " is left"
                                  : ""));
  }
  if (forecasts < report.forecasts.size())
    page.Line("  ... and " + Counted(report.forecasts.size() - forecasts, "more device") +
              " (--all shows them)");
  WriteGrowing(growing, options, page);

  const bool with_places = job.processes.size() > 1 || job.processes.front().devices.size() > 1;
  WriteSection("Plateau: grew, then stayed flat, as a cache or a warm-up does",
               EntriesOf(report.leaks, Verdict::kPlateau, !options.all), with_places, options, page);
  WriteSection("Unfreed: held at the last event but not growing, as weights are",
               EntriesOf(report.leaks, Verdict::kUnfreed, !options.all), with_places, options, page);
  WriteSection("Also live: contexts, graphs, host memory and the like",
               EntriesOf(report.others, std::nullopt, !options.all), with_places, options, page);
  page.Blank();
  WriteSuppressions(report, page);
  WriteFindings(job.findings, Severity::kWarning, true, page);
  WriteCoverage(job, page);
}

void WriteLeaksJson(const LeakReport& report, const JobResult& job, std::ostream& out) {
  WriteDocument(job, out, [&](JsonWriter& json) {
    WriteLeaks(json.Key("leaks"), report.leaks);
    WriteLeaks(json.Key("others"), report.others);
    json.Key("forecasts").Array(report.forecasts, [&](const Forecast& forecast) {
      json.Object([&] {
        WritePlaceFields(json, *forecast.process, forecast.device);
        json.Field("bytes_per_step", Known(forecast.bytes_per_step));
        json.Field("bytes_per_hour", Known(forecast.bytes_per_hour));
        json.Field("ran_out", forecast.ran_out);
        json.Field("room_bytes", forecast.room_bytes);
        json.Field("steps_until_full", forecast.steps_left);
        json.Field("seconds_until_full",
                   forecast.left_us ? std::optional(Seconds(*forecast.left_us)) : std::nullopt);
      });
    });
    WriteSuppressions(json, report);
  });
}

void WriteCheckText(const std::vector<Gate>& gates, const LeakReport& report, const JobResult& job,
                    Page& page) {
  std::string failed;
  for (const Gate& gate : gates) failed += !gate.Fails() ? "" : (failed.empty() ? "" : ", ") + gate.name;
  failed.empty() ? page.Line("Passed.", Tone::kBold) : page.Line("FAILED: " + failed + '.', Tone::kCritical);
  page.Blank();
  for (const Gate& gate : gates) {
    constexpr size_t kLeadColumns = 21;
    std::string lead = (gate.Fails()            ? "  FAILED   "
                        : gate.problems.empty() ? "  ok       "
                                                : "  allowed  ") +
                       gate.name;
    lead.resize(kLeadColumns, ' ');
    if (gate.problems.empty()) page.Paragraph(lead, gate.summary);
    for (size_t i = 0; i < std::min(gate.problems.size(), kProblemsShown); ++i)
      page.Paragraph(lead, gate.problems[i], gate.allowed ? Tone::kWarning : Tone::kCritical);
    if (gate.problems.size() > kProblemsShown)
      page.Paragraph(lead,
                     "... and " + FormatCount(gate.problems.size() - kProblemsShown) + " more (see --json)");
  }
  page.Blank();
  WriteSuppressions(report, page);
  WriteFindings(job.findings, Severity::kInfo, false, page);
  WriteCoverage(job, page);
}

void WriteCheckJson(const std::vector<Gate>& gates, const LeakReport& report, const JobResult& job,
                    std::ostream& out) {
  WriteDocument(job, out, [&](JsonWriter& json) {
    json.Field("passed", Passes(gates));
    json.Key("checks").Array(gates, [&](const Gate& gate) {
      json.Object([&] {
        json.Field("name", gate.name);
        json.Field("passed", !gate.Fails());
        json.Field("problems", gate.problems);
      });
    });
    WriteSuppressions(json, report);
  });
}

}  // namespace vramtrace
