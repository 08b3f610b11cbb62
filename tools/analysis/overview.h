// A whole job in a few figures. Each GPU counts once, however many processes used it.
#pragma once

#include "tools/analysis/results.h"

namespace vramtrace {

Overview OverviewOf(const JobResult& job);

// One metric over time. A long one is thinned to the highest sample of each stretch.
struct SampleSeries {
  const ProcessResult* process = nullptr;
  int16_t device = kNoDevice;
  uint64_t metric = 0;
  std::vector<std::pair<uint64_t, uint64_t>> points;  // Wall-clock time and value.
};

// As far back as the segments reach.
std::vector<SampleSeries> ReadSampleSeries(const JobResult& job);

// Empty for a metric of a later version.
std::string_view MetricName(uint64_t metric);

}  // namespace vramtrace
