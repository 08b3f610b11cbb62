// Reads the processes of a trace and sets them side by side.
#pragma once

#include <functional>

#include "tools/analysis/results.h"
#include "tools/model/stacks/symbolizer.h"

namespace vramtrace {

struct Selection {
  std::optional<uint64_t> pid;
  std::optional<uint64_t> rank;
  std::optional<uint64_t> device;
  std::optional<uint64_t> run;
  // Without `run`: not every run, but the latest that has such a process and device.
  bool latest_run = false;

  // Whatever its run.
  bool Has(const ProcessResult& process) const;
  bool HasDevice(int ordinal) const { return !device || static_cast<int64_t>(*device) == ordinal; }
};

// Called with how much of how much is read, in any unit.
using ProgressCallback = std::function<void(size_t done, size_t total)>;

// Whose holders the caller will show. The others may come from brief summaries, which is what makes a large
// job fast. With kOnlyOoms, a device's views may also have only its largest sites.
enum class Need : uint8_t { kEveryHolder, kHoldersOfFew, kOnlyOoms };
// With more processes than this, kHoldersOfFew is those of the first ByInterest.
inline constexpr size_t kFewProcesses = 4;

// A process that cannot be read becomes a finding. Throws TraceError if none can be, or none is selected.
JobResult AnalyzeJob(const std::vector<ProcessSource>& sources, Symbolizer& symbolizer,
                     const Selection& selection = {}, const ProgressCallback& progress = {},
                     Need need = Need::kEveryHolder);

// The latest run first; in each, those that failed, then those with the highest peaks.
std::vector<const ProcessResult*> ByInterest(const JobResult& job);

}  // namespace vramtrace
