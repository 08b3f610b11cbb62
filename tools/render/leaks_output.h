// What `leaks` and `check` print.
#pragma once

#include "tools/analysis/gates.h"
#include "tools/render/text.h"

namespace vramtrace {

void WriteLeaksText(const LeakReport& report, const JobResult& job, const TextOptions& options, Page& page);
void WriteLeaksJson(const LeakReport& report, const JobResult& job, std::ostream& out);

void WriteCheckText(const std::vector<Gate>& gates, const LeakReport& report, const JobResult& job,
                    Page& page);
void WriteCheckJson(const std::vector<Gate>& gates, const LeakReport& report, const JobResult& job,
                    std::ostream& out);

}  // namespace vramtrace
