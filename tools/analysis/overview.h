// A whole job in a few figures. Each GPU counts once, however many processes used it.
#pragma once

#include "tools/analysis/results.h"

namespace vramtrace {

Overview OverviewOf(const JobResult& job);

// One metric over time. A long one is thinned to the highest sample of each stretch.
struct MetricSeries {
  const ProcessResult* process = nullptr;
  int16_t device = kNoDevice;
  uint64_t metric = 0;
  std::vector<std::pair<uint64_t, uint64_t>> points;  // Wall-clock time and value.
};

// As far back as the segments reach.
std::vector<MetricSeries> ReadMetricSeries(const JobResult& job);

}  // namespace vramtrace
