// A job's overview, and what its processes were told or said, for the report's text and JSON.
#pragma once

#include "tools/analysis/overview.h"
#include "tools/render/json_writer.h"
#include "tools/render/page.h"

namespace vramtrace {

void WriteOverviewText(const JobResult& job, Page& page);
void WriteNoticesText(const ProcessResult& process, Page& page);

void WriteOverviewJson(JsonWriter& json, const Overview& overview);
void WriteNoticeFields(JsonWriter& json, const ProcessResult& process);
void WriteSamplesJson(JsonWriter& json, const std::vector<SampleTotals>& samples);
// What `run --summary` writes.
void WriteSummaryJson(const JobResult& job, const std::vector<MetricSeries>& series, std::ostream& out);

}  // namespace vramtrace
