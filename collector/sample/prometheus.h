// A text file for node_exporter's textfile collector.
#pragma once

#include "collector/sample/alerts.h"

namespace vramtrace {

struct PrometheusLabels {
  std::string host;
  uint32_t pid = 0;
  std::optional<uint64_t> rank;
};

// Replaces %p, %h, %r and %%. Without a rank, %r is the pid too.
std::string PrometheusPath(std::string_view pattern, const PrometheusLabels& labels);
std::string PrometheusText(const LiveStatus& status, const PrometheusLabels& labels, bool running);

// A reader sees the old file or the new one. Returns 0 or an errno value.
int ReplaceFile(const std::string& path, std::string_view text, const PrometheusLabels& writer);

}  // namespace vramtrace
