#include "collector/trace/liveness.h"

#include <sys/stat.h>

#include <climits>
#include <cstdlib>

#include "collector/trace/clock.h"
#include "collector/trace/files.h"

namespace vramtrace {
namespace {

constexpr uint64_t kMissedHeartbeats = 5;

}  // namespace

std::optional<TaskStatus> ReadTaskStatus(const std::string& task) {
  const auto text = ReadFile("/proc/" + task + "/stat");
  // The second field is a name that may hold anything.
  size_t space = text ? text->rfind(')') : std::string::npos;
  if (space == std::string::npos) return std::nullopt;
  TaskStatus status;
  for (int field = 3; (space = text->find(' ', space + 1)) != std::string::npos; ++field) {
    const char* value = text->c_str() + space + 1;
    const uint64_t number = std::strtoull(value, nullptr, 10);
    if (field == 3) status.state = *value;
    if (field == 4) status.parent = static_cast<uint32_t>(number);
    if (field == 20) status.threads = number;
    if (field == 22) status.start_ticks = number;
    if (field == 24) status.resident_pages = number;
  }
  return status;
}

ProcessInfo IdentifyThisProcess() {
  ProcessInfo info;
  char text[PATH_MAX]{};
  if (gethostname(text, sizeof(text) - 1) == 0) info.host = text;
  const ssize_t length = readlink("/proc/self/exe", text, sizeof(text));
  if (length > 0) info.program.assign(text, length);
  info.boot_id = ReadFile("/proc/sys/kernel/random/boot_id").value_or("");
  if (info.boot_id.ends_with('\n')) info.boot_id.pop_back();
  struct stat status {};
  if (stat("/proc/self/ns/pid", &status) == 0) info.pid_namespace = status.st_ino;
  info.pid = getpid();
  info.parent_pid = getppid();
  info.start_ticks = ReadTaskStatus("self").value_or(TaskStatus{}).start_ticks;
  return info;
}

bool IsRunning(const ProcessFile& process) {
  if (process.state.exited) return false;
  const ProcessInfo& info = process.info;
  const ProcessInfo here = IdentifyThisProcess();
  if (here.boot_id.empty() || here.boot_id != info.boot_id || here.pid_namespace != info.pid_namespace ||
      here.host != info.host) {
    return WallUs() < process.state.heartbeat_wall_us + kMissedHeartbeats * kHeartbeatUs;
  }
  const std::string pid = std::to_string(info.pid);
  const auto status = ReadTaskStatus(pid);
  const auto flusher = ReadTaskStatus(pid + "/task/" + std::to_string(process.state.flusher_thread));
  return status && status->start_ticks == info.start_ticks && flusher && flusher->state != 'Z' &&
         flusher->state != 'X';
}

}  // namespace vramtrace
