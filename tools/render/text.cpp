#include "tools/render/text.h"

#include <algorithm>
#include <ctime>

#include "tools/analysis/holders.h"
#include "tools/analysis/labels.h"
#include "tools/analysis/phrases.h"
#include "tools/analysis/shares.h"
#include "tools/analysis/table.h"

namespace vramtrace {
namespace {

constexpr size_t kOwnFramesShown = 6;
constexpr size_t kLargestTensorsShown = 3;
constexpr size_t kMaxFindingsShown = 30;

Page::Row RowOfHolder(const Holder& holder, const std::string& site) {
  std::vector<std::string> remarks;
  // A role says more.
  if ((holder.flags & flag::kBorrowed) != 0 && !holder.roles.AreKnown()) remarks.emplace_back("(borrowed)");
  if (holder.trend.verdict == Verdict::kGrowing && holder.bytes != 0)
    remarks.push_back('+' + DescribeRate(holder.trend));
  const Role role = holder.roles.Largest();
  const bool is_mixed = holder.roles[role] < holder.bytes / 10 * 9;
  return {((holder.flags & flag::kEstimated) != 0 ? "~" : "") + FormatBytes(holder.bytes),
          FormatCount(holder.count),
          role != Role::kOther ? fmt::format("{}{}", TitleOf(role), is_mixed ? " etc." : "")
                               : fmt::format("{}{}", NounFor(holder), holder.count == 1 ? "" : "s"),
          JoinPath(holder.range_path),
          site,
          fmt::to_string(fmt::join(remarks, " "))};
}

}  // namespace

std::string PercentOf(uint64_t part, uint64_t whole) {
  return whole == 0
             ? ""
             : fmt::format("{}%", static_cast<uint64_t>((__uint128_t{part} * 100 + whole / 2) / whole));
}

std::string ClockTime(uint64_t wall_us) {
  const auto seconds = static_cast<time_t>(wall_us / 1'000'000);
  tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{:02}:{:02}:{:02}.{:03}", local.tm_hour, local.tm_min, local.tm_sec,
                     wall_us / 1000 % 1000);
}

std::string DescribeDevice(const DeviceInfo& device) {
  return fmt::format("GPU {}{}", device.ordinal, FormatIf(!device.name.empty(), ", {}", device.name));
}

Tone ToneOf(Severity severity) {
  return severity == Severity::kInfo      ? Tone::kPlain
         : severity == Severity::kWarning ? Tone::kWarning
                                          : Tone::kCritical;
}

void WriteStack(const Frames& stack, const TextOptions& options, std::string_view indent, Page& page) {
  const Frames frames = options.python_frames ? NamingFrames(stack)
                        : options.all_frames  ? stack
                                              : OwnFrames(stack);
  const bool has_package = !options.all_frames && PackageFrame(stack) != nullptr;
  const size_t shown = options.all_frames ? frames.size() : std::min(frames.size(), kOwnFramesShown);
  for (size_t i = 0; i < shown; ++i) {
    page.Line(fmt::format("{}{:3}{}", indent, i == 0 ? "at" : "",
                          i == 0 && has_package ? LabelOf(stack) : Describe(*frames[i])),
              i == 0 ? Tone::kPlain : Tone::kFaint);
  }
  if (shown < frames.size())
    page.Line(fmt::format("{}   ... (--all-frames shows the rest)", indent), Tone::kFaint);
}

void WriteHolders(std::string_view title, const std::vector<Holder>& all, const TextOptions& options,
                  Page& page) {
  if (all.empty()) return;
  const std::vector<Holder> holders = options.all_frames ? all : JoinAlike(all);
  page.Blank();
  page.Line(title, Tone::kBold);
  const size_t shown = std::min(holders.size(), options.top);
  const std::vector<std::string> sites = SiteLabels(std::span(holders).first(shown));
  std::vector<Page::Row> rows;
  for (size_t i = 0; i < shown; ++i) {
    rows.push_back(RowOfHolder(holders[i], sites[i]));
    if (!options.all_frames) continue;
    page.Table("rrl~~l", std::exchange(rows, {}));
    WriteStack(holders[i].stack, options, "      ", page);
  }
  Holder rest;
  for (size_t i = shown; i < holders.size(); ++i) {
    rest.bytes += holders[i].bytes;
    rest.count += holders[i].count;
  }
  if (shown < holders.size()) {
    rows.push_back({FormatBytes(rest.bytes), FormatCount(rest.count), "more", "",
                    "from " + Counted(holders.size() - shown, "other site")});
  }
  page.Table("rrl~~l", std::move(rows));
}

void WriteLargestTensors(const std::vector<Holder>& holders, uint64_t whole, Page& page) {
  std::vector<const Holder*> largest = PointersTo(holders);
  std::erase_if(largest, [&](const Holder* holder) { return holder->largest_bytes <= whole / 20; });
  if (largest.empty()) return;
  std::ranges::stable_sort(largest, std::greater(), &Holder::largest_bytes);
  largest.resize(std::min(largest.size(), kLargestTensorsShown));
  std::vector<Page::Row> rows;
  rows.reserve(largest.size());
  for (const Holder* holder : largest)
    rows.push_back({FormatBytes(holder->largest_bytes), LabelOf(holder->stack)});
  page.Blank();
  page.Line(fmt::format("Largest single {}s", NounFor(*largest.front())), Tone::kBold);
  page.Table("r~", std::move(rows));
}

void WriteRoles(std::string_view title, const RoleBytes& roles, uint64_t whole, Page& page) {
  if (!roles.AreKnown()) return;
  page.Blank();
  page.Line(title, Tone::kBold);
  WriteShares(WithRoles({{ShareKind::kHeapBlocks, "", roles.Total()}}, roles), whole, "all tensors", page);
}

void WriteShares(const std::vector<Share>& shares, uint64_t whole, std::string_view total_label, Page& page) {
  std::vector<Page::Row> rows;
  uint64_t sum = 0;
  for (const Share& share : shares) {
    sum += share.bytes;
    if (share.bytes == 0 && share.kind == ShareKind::kUnattributed) continue;
    rows.push_back({share.label, (share.estimated ? "~" : "") + FormatBytes(share.bytes),
                    PercentOf(share.bytes, whole), share.remark});
  }
  rows.push_back({std::string(total_label), FormatBytes(sum)});
  page.Table("~rr~", std::move(rows));
}

void WriteFindings(const std::vector<Finding>& findings, Severity least, bool with_ooms, Page& page) {
  size_t count = 0;
  for (const Finding& finding : findings) {
    const bool is_wanted = finding.severity >= least && (with_ooms || finding.kind != FindingKind::kOom);
    if (!finding.Has(kAlwaysShown) && (!is_wanted || ++count > kMaxFindingsShown)) continue;
    page.Paragraph(NameAt({"Note: ", "Warning: ", "Critical: "}, finding.severity), finding.message,
                   ToneOf(finding.severity));
  }
  if (count > kMaxFindingsShown)
    page.Line(fmt::format("... and {} (see --json)", Counted(count - kMaxFindingsShown, "more finding")));
}

void WriteCoverage(const JobResult& job, Page& page) {
  const Overview& overview = job.overview;
  std::string seen = job.world_size
                         ? fmt::format("{} of {}", FormatCount(*job.world_size - job.missing_ranks.size()),
                                       Counted(*job.world_size, "rank"))
                         : Counted(job.processes.size(), "process", "processes");
  if (overview.unreadable_processes != 0)
    seen += ", " + Counted(overview.unreadable_processes, "unreadable process", "unreadable processes");
  if (overview.lost_events != 0) seen += fmt::format(", {} lost", Counted(overview.lost_events, "event"));
  if (overview.lost_events == 0 && overview.exact) seen += ", no events lost";
  page.Line(fmt::format("Seen: {}{}.", seen, overview.exact ? "" : "; the figures are not exact"),
            overview.exact ? Tone::kFaint : Tone::kWarning);
}

}  // namespace vramtrace
