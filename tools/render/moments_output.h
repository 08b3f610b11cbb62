// What the commands that look at chosen moments print: `report --at`, `diff` and `watch`.
#pragma once

#include "tools/analysis/breakdown.h"
#include "tools/analysis/diff.h"
#include "tools/analysis/leaks.h"
#include "tools/render/text.h"

namespace vramtrace {

void WriteBreakdownText(const Breakdown& breakdown, const JobResult& job, const TextOptions& options,
                        Page& page);
void WriteBreakdownJson(const Breakdown& breakdown, const JobResult& job, std::ostream& out);

void WriteDiffText(const Diff& diff, const std::vector<Finding>& findings, const TextOptions& options,
                   Page& page);
void WriteDiffJson(const Diff& diff, const std::vector<Finding>& findings, std::ostream& out);

// One screen, with what matters most at the top.
void WriteWatchText(const JobResult& job, const LeakReport& leaks, const TextOptions& options, Page& page);

}  // namespace vramtrace
