#include "tools/analysis/job.h"

#include <algorithm>

#include "tools/analysis/job/imports.h"
#include "tools/analysis/job/ranks.h"
#include "tools/analysis/job/runs.h"
#include "tools/analysis/job_findings.h"
#include "tools/analysis/oom/diagnosis.h"
#include "tools/analysis/oom/neighbours.h"
#include "tools/analysis/overview.h"
#include "tools/analysis/phrases.h"
#include "tools/analysis/process.h"
#include "tools/analysis/summary.h"
#include "tools/model/replay.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxOomFindings = 5;

// Enough for the findings, and for what an OOM says of its neighbours.
constexpr size_t kMostSitesBesideOoms = 4096;

ProcessResult Load(const ProcessSource& source, Need need, Symbolizer& symbolizer) {
  const Extent extent = need == Need::kEveryHolder ? Extent::kFull : Extent::kBrief;
  const bool may_use_summary = !source.feed && source.only_segment.empty() && source.clock_shift_us == 0 &&
                               symbolizer.TrustsSummaries();
  std::optional<ProcessResult> stored =
      may_use_summary ? ReadSummary(source.folder, extent, symbolizer) : std::nullopt;
  if (stored) return std::move(*stored);
  return AnalyzeProcess(LatestState(source), symbolizer,
                        need == Need::kOnlyOoms ? kMostSitesBesideOoms : SIZE_MAX);
}

// Reads it again, which is the one way to move every time in its result.
void ShiftClock(ProcessResult& process, int64_t shift_us, Symbolizer& symbolizer) {
  ProcessSource source = process.source;
  source.clock_shift_us = shift_us;
  try {
    ProcessResult shifted = Load(source, Need::kEveryHolder, symbolizer);
    shifted.identity = process.identity;
    shifted.shared_rank = process.shared_rank;
    process = std::move(shifted);
  } catch (const TraceError&) {  // It was pruned just now, and keeps its own times.
  }
}

// Gives each process its rank, its run, and the clock of that run.
void PlaceInRuns(std::vector<ProcessResult>& processes, Symbolizer& symbolizer) {
  const std::vector<Lifetimes> launches = GroupByLaunch(LifetimesOf(PointersTo(processes)));
  SettleRanks(launches);
  uint64_t number = 0;
  for (const std::vector<ProcessResult*>& run : JoinIntoRuns(launches)) {
    ++number;
    // A step between two runs, as when a laptop sleeps, must not move the earlier one.
    for (const Lifetime& life : LifetimesOf(run)) {
      if (life.shift_us != 0) ShiftClock(*life.process, life.shift_us, symbolizer);
      life.process->run = number;
    }
  }
}

void LoadShownInFull(JobResult& job, Symbolizer& symbolizer) {
  const ProcessResult* first = ByInterest(job).front();
  for (ProcessResult& process : job.processes) {
    if (!process.is_brief || (job.processes.size() > kFewProcesses && &process != first)) continue;
    ProcessResult full = Load(process.source, Need::kEveryHolder, symbolizer);
    for (DeviceResult& device : process.devices) {
      if (const DeviceResult* whole = full.FindDevice(device.info.ordinal)) device = *whole;
    }
    process.snapshots = std::move(full.snapshots);
    process.is_brief = false;
  }
}

void DiagnoseAll(std::vector<ProcessResult>& processes) {
  std::map<std::string, std::vector<const ProcessResult*>> by_gpu;
  for (const ProcessResult& process : processes) {
    for (const DeviceResult& device : process.devices) by_gpu[device.info.uuid].push_back(&process);
  }
  std::map<uint64_t, std::pair<OomResult*, const ProcessResult*>> first_of_run;
  for (ProcessResult& process : processes) {
    for (OomResult& oom : process.ooms) {
      const DeviceResult* device = process.FindDevice(oom.device);
      std::vector<const ProcessResult*> near;
      // Containers on one machine have host names of their own, but share its boot.
      for (const ProcessResult* other : by_gpu[device != nullptr ? device->info.uuid : ""]) {
        if (other->info.host == process.info.host || other->info.boot_id == process.info.boot_id)
          near.push_back(other);
      }
      oom.neighbours = NeighboursOf(oom, process, near);
      Diagnose(oom, process.info.heaps);
      if (process.status == Status::kImported && std::ranges::any_of(oom.fixes, &Fix::checked))
        oom.remarks.emplace_back(
            "A snapshot does not show a memory fraction. If the program sets one, that may be what refused "
            "it.");
      if (oom.Recovered()) continue;
      auto& [first, its_process] = first_of_run[process.run];
      if (first == nullptr ||
          std::pair(first->outcome, oom.time_us) < std::pair(oom.outcome, first->time_us)) {
        first = &oom;
        its_process = &process;
      }
    }
  }
  for (const auto& [run, first] : first_of_run) {
    const auto [oom, process] = first;
    oom->leads_run = true;
    oom->peers = CompareWithPeers(*oom, *process, processes);
  }
}

std::optional<uint64_t> ChooseRun(const JobResult& job, const Selection& selection) {
  if (selection.run > job.runs.size()) {
    throw TraceError(
        fmt::format("the trace has no run {}, only {}", *selection.run, Counted(job.runs.size(), "run")));
  }
  if (selection.run || !selection.latest_run) return selection.run;
  std::optional<uint64_t> latest;
  for (const ProcessResult& process : job.processes) {
    const bool has_device =
        !selection.device || std::ranges::any_of(process.devices, [&](const DeviceResult& device) {
          return selection.HasDevice(device.info.ordinal);
        });
    if (has_device && selection.Has(process)) latest = std::max(latest.value_or(0), process.run);
  }
  return latest;
}

void SelectRuns(JobResult& job, const Selection& selection) {
  const std::optional<uint64_t> chosen = ChooseRun(job, selection);
  for (RunResult& run : job.runs) run.selected = chosen.value_or(run.number) == run.number;
  std::erase_if(job.processes,
                [&](const ProcessResult& process) { return chosen && process.run != *chosen; });
  for (ProcessResult& process : job.processes) process.beside_other_runs = !chosen && job.runs.size() > 1;
}

void AddJobFindings(JobResult& job) {
  std::vector<Finding>& findings = job.findings;
  if (auto runs = FindOtherRuns(job.runs)) findings.push_back(std::move(*runs));
  if (auto ranks = FindSharedRanks(job.processes)) findings.push_back(std::move(*ranks));
  FindMissingRanks(job);
  std::ranges::move(FindHostOoms(job.processes), std::back_inserter(findings));
  std::ranges::move(FindClockSteps(job.processes), std::back_inserter(findings));
}

void Select(JobResult& job, const Selection& selection) {
  std::erase_if(job.processes, [&](const ProcessResult& process) { return !selection.Has(process); });
  if (job.processes.empty()) throw TraceError("the trace has no such process");
  size_t devices = 0;
  for (ProcessResult& process : job.processes) {
    std::erase_if(process.devices,
                  [&](const DeviceResult& device) { return !selection.HasDevice(device.info.ordinal); });
    std::erase_if(process.ooms, [&](const OomResult& oom) { return !selection.HasDevice(oom.device); });
    devices += process.devices.size();
  }
  if (selection.device && devices == 0)
    throw TraceError(fmt::format("the trace has no device {}", *selection.device));
}

// What many processes have in common is said once.
void GatherFindings(JobResult& job) {
  size_t said = 0;
  for (const JobOom* entry : job.OomsByInterest()) {
    const auto& [process, oom] = *entry;
    if (oom->Recovered() || ++said > kMaxOomFindings) continue;
    job.findings.emplace_back(
        FindingKind::kOom, SeverityOf(oom->outcome),
        fmt::format("{} ran out of memory{}{}: {}", process->Label(), InRange(" in ", oom->range_path),
                    oom->outcome == OomOutcome::kSurvived ? ", and went on" : "", oom->explanation));
  }
  std::map<std::tuple<std::string_view, Severity, std::string_view>, size_t> indexes;
  std::vector<std::pair<const Finding*, std::vector<const ProcessResult*>>> shared;
  for (const ProcessResult& process : job.processes) {
    for (const Finding& finding : process.findings) {
      const auto [entry, is_new] =
          indexes.try_emplace({finding.Name(), finding.severity, finding.message}, shared.size());
      if (is_new) shared.push_back({&finding, {}});
      std::vector<const ProcessResult*>& having = shared[entry->second].second;
      if (having.empty() || having.back() != &process) having.push_back(&process);
    }
  }
  for (const auto& [finding, processes] : shared) {
    const std::string others =
        FormatIf(processes.size() > 1, " and {}", Counted(processes.size() - 1, "other"));
    job.findings.push_back(finding->WithPrefix(fmt::format("{}{}: ", processes.front()->Label(), others)));
  }
  std::ranges::stable_sort(job.findings, std::greater(), &Finding::severity);
}

}  // namespace

bool Selection::Has(const ProcessResult& process) const {
  return (!pid || *pid == process.info.pid) && (!rank || rank == process.identity.rank);
}

JobResult AnalyzeJob(const std::vector<ProcessSource>& sources, Symbolizer& symbolizer,
                     const Selection& selection, const ProgressCallback& progress, Need need) {
  JobResult job;
  for (const ProcessSource& source : sources) OfferStoredSymbols(source.folder, symbolizer);
  for (const ProcessSource& source : sources) {
    if (progress) progress(&source - sources.data(), sources.size());
    try {
      job.processes.push_back(Load(source, need, symbolizer));
    } catch (const TraceError& error) {
      job.findings.emplace_back(FindingKind::kUnreadableProcess, error.what());
    }
  }
  if (job.processes.empty())
    throw TraceError(job.findings.empty() ? "no trace" : job.findings.front().message);
  PlaceInRuns(job.processes, symbolizer);
  job.runs = ListRuns(job.processes);
  std::ranges::sort(job.processes, {}, [](const ProcessResult& process) {
    return std::tuple(!process.identity.rank, process.identity.rank, process.info.start_wall_us,
                      process.info.pid);
  });

  // The processes that are not selected still count as neighbours.
  FindStrandedImports(job.processes);
  DiagnoseAll(job.processes);
  SelectRuns(job, selection);
  AddJobFindings(job);
  Select(job, selection);
  if (need == Need::kHoldersOfFew) LoadShownInFull(job, symbolizer);
  for (const ProcessResult& process : job.processes) {
    for (const OomResult& oom : process.ooms) job.ooms.push_back({&process, &oom});
  }
  std::ranges::stable_sort(
      job.ooms, {}, [](const JobOom& entry) { return std::pair(entry.process->run, entry.oom->time_us); });
  if (auto doubt = FindUncertainOrder(job)) job.findings.push_back(std::move(*doubt));
  GatherFindings(job);
  job.overview = OverviewOf(job);
  return job;
}

std::vector<const ProcessResult*> ByInterest(const JobResult& job) {
  std::vector<const ProcessResult*> processes = PointersTo(job.processes);
  std::ranges::stable_sort(processes, std::greater(), [](const ProcessResult* process) {
    return std::tuple(process->run, process->HasIncident(OomOutcome::kFatal), process->HasUnrecoveredOom(),
                      process->PeakBytes());
  });
  return processes;
}

}  // namespace vramtrace
