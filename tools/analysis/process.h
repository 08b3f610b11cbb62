#pragma once

#include "tools/analysis/results.h"
#include "tools/model/stacks/symbolizer.h"

namespace vramtrace {

// `most_sites` is for its devices' views, as in HolderBuilder::CurrentView. Its OOMs have all of theirs.
ProcessResult AnalyzeProcess(const Recording& recording, Symbolizer& symbolizer,
                             size_t most_sites = SIZE_MAX);

// What its reader should know about one process, beyond its OOMs. `result` is complete but for these.
std::vector<Finding> FindingsOf(const Recording& recording, const ProcessResult& result,
                                Symbolizer& symbolizer);

}  // namespace vramtrace
