// Tells processes apart, and whether one still lives.
#pragma once

#include <optional>
#include <string>

#include "collector/trace/process_info.h"

namespace vramtrace {

struct TaskStatus {
  char state = 0;
  uint32_t parent = 0;
  uint64_t threads = 0;
  uint64_t start_ticks = 0;
  uint64_t resident_pages = 0;
};

// `task` is a pid, "self" or "PID/task/TID".
std::optional<TaskStatus> ReadTaskStatus(const std::string& task);

// The calling process's host, boot, namespace, pid, start time, parent and program.
ProcessInfo IdentifyThisProcess();

// Asks the kernel if the process is one of this machine and namespace, and otherwise goes by its heartbeat.
bool IsRunning(const ProcessFile& process);

}  // namespace vramtrace
