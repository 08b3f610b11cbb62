// Reads the processes of a trace and sets them side by side.
#pragma once

#include <functional>

#include "tools/analysis/results.h"
#include "tools/analysis/symbolizer.h"

namespace vramtrace {

struct Selection {
  std::optional<uint64_t> pid;
  std::optional<uint64_t> rank;
  std::optional<uint64_t> device;

  bool Has(const ProcessInfo& process) const;
  bool HasDevice(int ordinal) const { return !device || static_cast<int64_t>(*device) == ordinal; }
};

// Called with how many processes of how many are read.
using ProgressCallback = std::function<void(size_t done, size_t total)>;

// Whose holders the caller will show. The others may come from brief summaries, which is what makes a large
// job fast.
enum class Need : uint8_t { kEveryHolder, kHoldersOfFew, kOnlyOoms };
// With more processes than this, kHoldersOfFew is those of the first ByInterest.
inline constexpr size_t kFewProcesses = 4;

// A process that cannot be read becomes a finding. Throws TraceError if none can be, or none is selected.
JobResult AnalyzeJob(const std::vector<ProcessSource>& sources, Symbolizer& symbolizer,
                     const Selection& selection = {}, const ProgressCallback& progress = {},
                     Need need = Need::kEveryHolder);

// Those that failed first, then those with the highest peaks.
std::vector<const ProcessResult*> ByInterest(const JobResult& job);

// The other processes on an OOM's GPU at that moment, largest first.
std::vector<Neighbour> NeighboursOf(const OomResult& oom, const ProcessResult& process,
                                    const std::vector<const ProcessResult*>& on_same_host);

std::optional<PeerComparison> CompareWithPeers(const OomResult& oom, const ProcessResult& process,
                                               const std::vector<ProcessResult>& all);
// Says so if a failure on another host came too soon after the first to trust their order.
std::optional<std::string> DoubtAboutOrder(const JobResult& job);
std::vector<Finding> FindHostOoms(const std::vector<ProcessResult>& processes);

struct Stranded {
  uint64_t count = 0;
  uint64_t bytes = 0;
  std::string site;
};
// Gives a size to each import whose exporter has freed it, and adds the findings.
void FindStrandedImports(std::vector<ProcessResult>& processes);
Stranded StrandedImports(const ProcessResult& process, std::optional<int16_t> device);

}  // namespace vramtrace
