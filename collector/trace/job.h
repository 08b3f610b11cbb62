// A process's place in a job, as its launcher's environment variables tell it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/trace/process_info.h"

namespace vramtrace {

struct JobIdentity {
  std::string launcher;  // Empty without one.
  std::optional<std::string> job;
  std::optional<uint64_t> rank;
  std::optional<uint64_t> local_rank;
  std::optional<uint64_t> world_size;
  std::optional<uint64_t> restart;
  bool operator==(const JobIdentity&) const = default;
};

// The few variables that a trace may hold, as they are now.
std::vector<Variable> RecordedEnvironment();

JobIdentity IdentifyJob(const ProcessInfo& process);

}  // namespace vramtrace
