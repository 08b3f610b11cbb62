#include "tools/render/moments_output.h"

#include <algorithm>
#include <cmath>

#include "tools/analysis/phrases.h"
#include "tools/render/json.h"

namespace vramtrace {
namespace {

constexpr size_t kDevicesInFull = 4;

std::string Describe(When when) {
  return when.point == When::kEnd    ? "at the end"
         : when.point == When::kPeak ? "at the peak"
                                     : "after " + FormatDuration(when.time_us);
}

void WriteWhen(JsonWriter& json, When when) {
  json.Field("at", std::string_view(when.point == When::kEnd    ? "end"
                                    : when.point == When::kPeak ? "peak"
                                                                : "time"));
  json.Field("at_seconds",
             when.point == When::kElapsed ? std::optional(Seconds(when.time_us)) : std::nullopt);
}

std::string Plain(int64_t bytes) { return FormatBytes(static_cast<uint64_t>(bytes)); }
std::string Signed(int64_t bytes) {
  const auto size = static_cast<uint64_t>(bytes);
  return bytes == 0 ? "0" : bytes > 0 ? '+' + FormatBytes(size) : '-' + FormatBytes(0 - size);
}
std::string Change(uint64_t before, uint64_t after) { return Signed(static_cast<int64_t>(after - before)); }

void WriteGroups(const DeviceBreakdown& part, const std::string& by, const TextOptions& options, Page& page) {
  if (part.groups.empty()) return;
  const MemoryView& view = part.device->end;
  page.Blank();
  page.Line("By " + by, Tone::kBold);
  std::vector<Page::Row> rows;
  uint64_t rest_bytes = 0;
  for (const HolderGroup& group : part.groups) {
    if (static_cast<size_t>(&group - part.groups.data()) >= options.top) {
      rest_bytes += group.bytes;
      continue;
    }
    const std::string unnamed = by == "range" ? "(outside any range)" : "(unknown)";
    rows.push_back({FormatBytes(group.bytes), PercentOf(group.bytes, view.live_bytes),
                    Counted(group.count, NounFor(group.largest.kind)),
                    group.name.empty() ? unnamed : group.name,
                    by == "stack" ? "" : "most at " + SiteOf(group.largest.stack)});
    if (by != "stack") continue;
    page.Table("rrr~~", std::exchange(rows, {}));
    WriteStack(group.largest.stack, options, "      ", page);
  }
  if (part.groups.size() > options.top)
    rows.push_back({FormatBytes(rest_bytes), PercentOf(rest_bytes, view.live_bytes), "",
                    Counted(part.groups.size() - options.top, "other")});
  if (view.idle_bytes != 0)
    rows.push_back({FormatBytes(view.idle_bytes), PercentOf(view.idle_bytes, view.live_bytes), "",
                    "idle in caches and pools"});
  page.Table("rrr~~", std::move(rows));
}

template <class Format>
std::string Span(const Spread& spread, Format&& format) {
  return spread.least == spread.most ? format(spread.least)
                                     : format(spread.least) + " .. " + format(spread.most);
}

void WriteRanges(const std::vector<RangeFigures>& ranges, const TextOptions& options, Page& page) {
  if (ranges.empty()) return;
  std::vector<const RangeFigures*> shown;
  shown.reserve(ranges.size());
  for (const RangeFigures& range : ranges) shown.push_back(&range);
  // Outer ranges tie with the inner ones that set their peak, so the tree keeps its trunk.
  std::stable_sort(shown.begin(), shown.end(),
                   [](auto* a, auto* b) { return a->peak_bytes.most > b->peak_bytes.most; });
  shown.resize(options.all ? shown.size() : std::min(shown.size(), std::max(options.top, 4 * options.top)));
  std::sort(shown.begin(), shown.end());
  page.Blank();
  page.Line("Ranges, with the least and the most of their instances", Tone::kBold);
  std::vector<Page::Row> rows{{"range", "times", "peak in use", "net growth", "in all", "allocations"}};
  std::vector<std::vector<std::string>> ancestors;
  for (const RangeFigures* range : shown) {
    const std::vector<std::string> parent(range->path.begin(), range->path.end() - 1);
    while (!ancestors.empty() && ancestors.back() != parent) ancestors.pop_back();
    const std::string name =
        ancestors.empty() ? JoinPath(range->path) : std::string(ancestors.size(), ' ') + range->path.back();
    ancestors.push_back(range->path);
    rows.push_back({name, FormatCount(range->peak_bytes.count), Span(range->peak_bytes, Plain),
                    Span(range->net_bytes, Signed), Signed(range->net_bytes.total),
                    Span(range->allocations, [](int64_t count) { return FormatCount(count); })});
  }
  page.Table("~rrrrr", std::move(rows));
  if (shown.size() < ranges.size())
    page.Line("  ... and " + FormatCount(ranges.size() - shown.size()) +
              " with lower peaks (--all shows them)");
}

void WriteDevice(const DeviceBreakdown& part, const Breakdown& breakdown, const TextOptions& options,
                 Page& page) {
  const DeviceResult& device = *part.device;
  const BreakdownOptions& asked = breakdown.options;
  const uint64_t total_bytes = device.info.total_bytes;
  const bool at_peak = asked.when.point == When::kPeak;
  const uint64_t time_us =
      asked.when.point == When::kElapsed ? breakdown.origin_us + asked.when.time_us : device.end.time_us;
  page.Line(std::string(FileName(part.process->info.program)) + ", " + part.process->Label() + " on " +
                part.process->info.host + ", " + DescribeDevice(device.info),
            Tone::kBold);
  page.Paragraph("  ",
                 FormatBytes(part.live_bytes) + (total_bytes != 0 ? " of " + FormatBytes(total_bytes) : "") +
                     " live " + Describe(asked.when) + " (" + ClockTime(time_us) + ')' +
                     (at_peak && !device.peak_range.empty() ? ", in " + JoinPath(device.peak_range) : ""));
  if (!asked.range.empty())
    page.Paragraph(
        "  ", FormatBytes(device.end.live_bytes) + " of it from ranges that match \"" + asked.range + '"');
  if (asked.by.empty() && device.end.shares.size() > 1) {
    page.Blank();
    WriteShares(device.end.shares, total_bytes, "live", page);
  }
  asked.by.empty() ? WriteHolders("Holders " + Describe(asked.when), device.end.holders, options, page)
                   : WriteGroups(part, asked.by, options, page);
  WriteRanges(part.ranges, options, page);
  page.Blank();
}

void WriteSpread(JsonWriter& json, std::string_view key, const Spread& spread, bool adds_up) {
  json.Key(key).Object([&] {
    json.Field("min", spread.least);
    json.Field("max", spread.most);
    json.Field("mean", spread.mean);
    json.Field("deviation", spread.Deviation());
    if (adds_up) json.Field("total", spread.total);
  });
}

void WritePart(JsonWriter& json, const DeviceBreakdown& part) {
  WriteProcessFields(json, *part.process);
  json.Field("device", part.device->info.ordinal);
  json.Field("live_bytes", part.live_bytes);
  json.Key("groups").Array(part.groups, [&](const HolderGroup& group) {
    json.Object([&] {
      json.Field("name", group.name);
      json.Field("bytes", group.bytes);
      json.Field("count", group.count);
      json.Key("largest").Object([&] { WriteHolderFields(json, group.largest); });
    });
  });
  json.Key("ranges").Array(part.ranges, [&](const RangeFigures& range) {
    json.Object([&] {
      json.Field("range", JoinPath(range.path));
      json.Field("range_path", range.path);
      json.Field("instances", range.peak_bytes.count);
      json.Field("unfinished", range.unfinished);
      json.Field("highest", JoinPath(range.highest));
      WriteSpread(json, "peak_bytes", range.peak_bytes, false);
      WriteSpread(json, "net_bytes", range.net_bytes, true);
      WriteSpread(json, "allocations", range.allocations, true);
    });
  });
}

std::string_view NatureOf(const SiteChange& change) {
  return change.before == nullptr ? "new" : change.after == nullptr ? "gone" : "changed";
}

void WriteSide(JsonWriter& json, std::string_view key, const DiffSide& side) {
  json.Key(key).Object([&] {
    WriteWhen(json, side.when);
    json.Field("devices", side.devices);
    json.Field("live_bytes", side.live_bytes);
    json.Field("idle_bytes", side.idle_bytes);
    json.Field("peak_bytes", side.peak_bytes);
    json.Field("end_bytes", side.end_bytes);
  });
}

}  // namespace

void WriteBreakdownText(const Breakdown& breakdown, const JobResult& job, const TextOptions& options,
                        Page& page) {
  WriteFindings(job.findings, Severity::kInfo, true, page);
  if (!job.findings.empty()) page.Blank();
  std::vector<const DeviceBreakdown*> parts;
  parts.reserve(breakdown.devices.size());
  for (const DeviceBreakdown& part : breakdown.devices) parts.push_back(&part);
  std::stable_sort(parts.begin(), parts.end(),
                   [](auto* a, auto* b) { return a->live_bytes > b->live_bytes; });
  if (!options.all) parts.resize(std::min(parts.size(), kDevicesInFull));
  std::sort(parts.begin(), parts.end());
  for (const DeviceBreakdown* part : parts) WriteDevice(*part, breakdown, options, page);
  if (parts.empty()) page.Line("No GPU was in use " + Describe(breakdown.options.when) + '.');
  if (parts.size() < breakdown.devices.size())
    page.Line("These are the fullest of " + FormatCount(breakdown.devices.size()) +
              " devices; for others, use --rank, --pid or --all.");
  WriteCoverage(job, page);
}

void WriteBreakdownJson(const Breakdown& breakdown, const JobResult& job, std::ostream& out) {
  WriteReportJson(job, out, [&](JsonWriter& json) {
    WriteWhen(json, breakdown.options.when);
    json.Field("by", Known(breakdown.options.by));
    json.Field("range_pattern", Known(breakdown.options.range));
    json.Key("breakdown").Array(breakdown.devices, [&](const DeviceBreakdown& part) {
      json.Object([&] { WritePart(json, part); });
    });
  });
}

void WriteDiffText(const Diff& diff, const std::vector<Finding>& findings, const TextOptions& options,
                   Page& page) {
  const DiffSide& before = diff.before;
  const DiffSide& after = diff.after;
  const std::string moments =
      Describe(before.when) == Describe(after.when) && before.when.point != When::kElapsed
          ? FormatBytes(before.live_bytes) + " before and " + FormatBytes(after.live_bytes) +
                " after, each " + Describe(after.when)
          : FormatBytes(before.live_bytes) + ' ' + Describe(before.when) + " and " +
                FormatBytes(after.live_bytes) + ' ' + Describe(after.when);
  page.Paragraph("",
                 (before.live_bytes == after.live_bytes ? "No change in all"
                                                        : Change(before.live_bytes, after.live_bytes)) +
                     ": " + moments + '.',
                 Tone::kBold);
  if (before.devices > 1 || after.devices > 1)
    page.Line("  Summed over " + Counted(before.devices, "device") + " before and " +
              FormatCount(after.devices) + " after; --rank and --device choose one.");
  if (after.when.point == When::kPeak && before.when.point == When::kPeak &&
      before.end_bytes != after.end_bytes)
    page.Line("  At the end: " + Change(before.end_bytes, after.end_bytes) + " (--at end shows the sites).");

  constexpr std::string_view kLayout = "rrrr~~l";
  std::vector<Page::Row> rows{{"change", "before", "after", "blocks", "range", "site"}};
  const size_t shown = options.all ? diff.changes.size() : std::min(diff.changes.size(), options.top);
  page.Blank();
  int64_t rest_bytes = 0;
  for (const SiteChange& change : std::span(diff.changes).subspan(shown)) rest_bytes += change.bytes;
  for (const SiteChange& change : std::span(diff.changes).first(shown)) {
    const Holder& holder = change.Latest();
    rows.push_back({Signed(change.bytes), FormatBytes(change.BytesBefore()), FormatBytes(change.BytesAfter()),
                    (change.count > 0   ? "+"
                     : change.count < 0 ? "-"
                                        : "") +
                        FormatCount(std::abs(change.count)),
                    JoinPath(holder.range_path), SiteAndCaller(holder.stack),
                    NatureOf(change) == "changed" ? "" : std::string(NatureOf(change))});
    if (!options.all_frames) continue;
    page.Table(kLayout, std::exchange(rows, {}));
    WriteStack(holder.stack, options, "      ", page);
  }
  if (shown < diff.changes.size())
    rows.push_back({Signed(rest_bytes), "", "", "", "", Counted(diff.changes.size() - shown, "other site")});
  if (before.idle_bytes != after.idle_bytes)
    rows.push_back({Change(before.idle_bytes, after.idle_bytes), FormatBytes(before.idle_bytes),
                    FormatBytes(after.idle_bytes), "", "", "idle in caches and pools"});
  if (!diff.changes.empty() || rows.size() > 1) {
    page.Table(kLayout, std::move(rows));
    page.Blank();
  }
  page.Line((diff.changes.empty() ? "No site differs; " : "") +
            Counted(diff.unchanged_sites, "site holds", "sites hold") + " the same in both.");
  WriteFindings(findings, Severity::kInfo, true, page);
}

void WriteDiffJson(const Diff& diff, const std::vector<Finding>& findings, std::ostream& out) {
  JobResult both;
  both.findings = findings;
  WriteDocument(both, out, [&](JsonWriter& json) {
    WriteSide(json, "before", diff.before);
    WriteSide(json, "after", diff.after);
    json.Field("delta_bytes", static_cast<int64_t>(diff.after.live_bytes - diff.before.live_bytes));
    json.Field("unchanged_sites", diff.unchanged_sites);
    json.Key("changes").Array(diff.changes, [&](const SiteChange& change) {
      json.Object([&] {
        const Holder& holder = change.Latest();
        json.Field("change", NatureOf(change));
        json.Field("delta_bytes", change.bytes);
        json.Field("delta_count", change.count);
        json.Field("before_bytes", change.BytesBefore());
        json.Field("after_bytes", change.BytesAfter());
        json.Field("level", NameOf(TraitsOf(holder.kind).level));
        json.Field("range", JoinPath(holder.range_path));
        json.Field("range_path", holder.range_path);
        json.Field("site", SiteOf(holder.stack));
        json.Field("site_before",
                   change.before != nullptr ? std::optional(SiteOf(change.before->stack)) : std::nullopt);
        WriteStack(json.Key("stack"), holder.stack);
      });
    });
  });
}

}  // namespace vramtrace
