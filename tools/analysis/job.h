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

// A process that cannot be read becomes a finding. Throws TraceError if none can be, or none is selected.
JobResult AnalyzeJob(const std::vector<ProcessSource>& sources, Symbolizer& symbolizer,
                     const Selection& selection = {}, const ProgressCallback& progress = {});

// The other processes on an OOM's GPU at that moment, largest first.
std::vector<Neighbour> NeighboursOf(const OomResult& oom, const ProcessResult& process,
                                    const std::vector<const ProcessResult*>& on_same_host);

}  // namespace vramtrace
