#include <algorithm>

#include "tools/analysis/phrases.h"
#include "tools/render/overview.h"
#include "tools/render/text.h"

namespace vramtrace {
namespace {

constexpr size_t kProcessesListed = 16;

std::string DescribeStatus(const ProcessResult& process) {
  const std::string duration = FormatDuration(process.end_us - process.info.start_wall_us);
  if (process.status == Status::kRunning) return "running for " + duration;
  const int exit_status = process.exit_status & 0xff;
  return std::string(StatusName(process.status)) +
         (exit_status != 0 ? " with status " + std::to_string(exit_status) : "") + " after " + duration;
}

void WriteDevice(const ProcessResult& process, const DeviceResult& device, const TextOptions& options,
                 Page& page) {
  const DeviceTotals& totals = device.totals;
  const KindTotals physical = PhysicalTotals(totals);
  const uint64_t total_bytes = device.info.total_bytes;
  page.Blank();
  page.Line(DescribeDevice(device.info) + (total_bytes != 0 ? ", " + FormatBytes(total_bytes) : "") +
                (device.info.limit_bytes != 0 ? ", limited to " + FormatBytes(device.info.limit_bytes) : ""),
            Tone::kBold);
  const std::string when =
      device.peak_bytes == 0 ? "" : "after " + FormatDuration(device.peak_us - process.info.start_wall_us);
  std::vector<Page::Row> rows{
      {"peak", FormatBytes(device.peak_bytes), PercentOf(device.peak_bytes, total_bytes),
       when + (device.peak_range.empty() ? "" : ", in " + JoinPath(device.peak_range))},
      {"live", FormatBytes(device.end.live_bytes), PercentOf(device.end.live_bytes, total_bytes),
       Counted(physical.allocations, "allocation") + ", " + Counted(physical.Frees(), "free") + ", " +
           Counted(totals.failures, "failure")}};
  constexpr std::pair<Kind, const char*> kInside[] = {{Kind::kTensor, "  in tensors"},
                                                      {Kind::kPoolBlock, "  in pool blocks"},
                                                      {Kind::kGraphBlock, "  in graph blocks"}};
  for (const auto& [kind, label] : kInside) {
    const KindTotals& inside = totals.Of(kind);
    if (inside.allocations == 0) continue;
    rows.push_back({label, FormatBytes(inside.live_bytes), PercentOf(inside.live_bytes, total_bytes),
                    Counted(inside.allocations, "allocation") + ", peak " + FormatBytes(inside.peak_bytes)});
  }
  page.Table("lrr~", std::move(rows));

  if (device.end.shares.size() > 1) {
    page.Blank();
    WriteShares(device.end.shares, total_bytes, "live", page);
  }
  WriteHolders(process.status == Status::kRunning ? "Holders now" : "Holders at the end", device.end.holders,
               options, page);
  if (device.peak.live_bytes != device.end.live_bytes || device.peak.idle_bytes != device.end.idle_bytes) {
    WriteHolders("Holders at the peak", device.peak.holders, options, page);
  }
  std::vector<Page::Row> objects;
  for (const Holder& holder : device.objects) {
    const bool is_usual = holder.count <= 1 && holder.kind != Kind::kLimit && holder.kind != Kind::kGraphExec;
    if (holder.count != 0 && !is_usual && objects.size() < options.top)
      objects.push_back({DescribeObjects(holder)});
  }
  if (objects.empty()) return;
  page.Blank();
  page.Line("Other things that take memory or addresses", Tone::kBold);
  page.Table("~", std::move(objects));
}

void WriteProcess(const ProcessResult& process, const TextOptions& options, Page& page) {
  page.Line(std::string(FileName(process.info.program)) + ", " + process.Label() + " on " +
                process.info.host + ": " + DescribeStatus(process),
            Tone::kBold);
  if (process.devices.empty()) page.Line("  It used no GPU memory.");
  for (const DeviceResult& device : process.devices) WriteDevice(process, device, options, page);
  WriteHolders("Host memory: " + FormatBytes(process.PinnedBytes()) + " pinned, " +
                   FormatBytes(process.host.Of(Kind::kManaged).live_bytes) + " managed",
               process.host_holders, options, page);
  WriteNoticesText(process, page);
  page.Blank();
}

void WriteProcessTable(const JobResult& job, size_t most, Page& page) {
  std::vector<const ProcessResult*> processes = ByInterest(job);
  processes.resize(std::min(processes.size(), most));
  std::sort(processes.begin(), processes.end());
  std::vector<Page::Row> rows;
  for (const ProcessResult* process : processes) {
    const std::string status =
        std::string(StatusName(process->status)) + (process->HasFailed() ? ", OOM" : "");
    if (process->devices.empty()) rows.push_back({process->Label(), process->info.host, status, "no GPU"});
    for (const DeviceResult& device : process->devices) {
      rows.push_back({process->Label(), process->info.host, status,
                      "GPU " + std::to_string(device.info.ordinal), "peak", FormatBytes(device.peak_bytes),
                      PercentOf(device.peak_bytes, device.info.total_bytes), "live",
                      FormatBytes(device.end.live_bytes)});
    }
  }
  page.Table("l~lllrrlr", std::move(rows));
  if (processes.size() < job.processes.size()) {
    page.Line("  ... and " + FormatCount(job.processes.size() - processes.size()) +
              " with lower peaks (--all shows them)");
  }
}

}  // namespace

void WriteReportText(const JobResult& job, const TextOptions& options, Page& page) {
  WriteFindings(job.findings, Severity::kInfo, true, page);
  if (!job.findings.empty()) page.Blank();
  WriteOverviewText(job, page);
  page.Blank();
  if (job.processes.size() > 1) {
    WriteProcessTable(job, options.all ? SIZE_MAX : kProcessesListed, page);
    page.Blank();
  }
  if (options.all || job.processes.size() <= kFewProcesses) {
    for (const ProcessResult& process : job.processes) WriteProcess(process, options, page);
  } else {
    WriteProcess(*ByInterest(job).front(), options, page);
    page.Line("For another process, use --rank or --pid; for all of them, --all.");
  }
  WriteCoverage(job, page);
}

void WriteRunSummary(const JobResult& job, const std::string& trace, Page& page) {
  const bool failed =
      std::any_of(job.processes.begin(), job.processes.end(), std::mem_fn(&ProcessResult::HasFailed));
  page.Line("vramtrace: recorded " + Counted(job.processes.size(), "process", "processes"), Tone::kBold);
  WriteProcessTable(job, kProcessesListed, page);
  WriteFindings(job.findings, Severity::kWarning, true, page);
  page.Paragraph("", std::string("More: vramtrace ") + (failed ? "oom " : "report ") + trace);
}

}  // namespace vramtrace
