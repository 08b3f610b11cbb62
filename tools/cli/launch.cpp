#include "tools/cli/launch.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <cstring>
#include <filesystem>

#include "collector/trace/clock.h"
#include "collector/trace/files.h"
#include "tools/cli/command.h"

namespace vramtrace {
namespace {

constexpr int kNotFound = 127;
constexpr int kNotExecutable = 126;
constexpr int kSignalled = 128;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void Prepend(const char* name, const std::string& entry) {
  const std::string before = Variable(name);
  if ((':' + before + ':').find(':' + entry + ':') != std::string::npos) return;
  setenv(name, (before.empty() ? entry : entry + ':' + before).c_str(), 1);
}

std::string OnPath(const std::string& program) {
  if (program.find('/') != std::string::npos) return program;
  const std::string path = Variable("PATH") + ':';
  for (size_t start = 0, end = 0; (end = path.find(':', start)) != std::string::npos; start = end + 1) {
    std::string candidate = (end == start ? "." : path.substr(start, end - start)) + '/' + program;
    if (access(candidate.c_str(), X_OK) == 0 && !IsDirectory(candidate)) return candidate;
  }
  return program;
}

bool IsStatic(const std::string& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  Elf64_Ehdr header{};
  if (!file || !file.ReadAt(0, &header, sizeof(header)) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return false;
  }
  for (size_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!file.ReadAt(header.e_phoff + i * header.e_phentsize, &segment, sizeof(segment)) ||
        segment.p_type == PT_INTERP)
      return false;
  }
  return true;
}

}  // namespace

std::string FindShim() {
  std::error_code error;
  const std::filesystem::path prefix =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  std::string shim = prefix / "lib/vramtrace/libvramtrace.so";
  if (access(shim.c_str(), R_OK) != 0)
    throw UsageError(shim + ": " + ErrorText(errno) + "; the installation is incomplete");
  return shim;
}

void PreloadShim(const std::string& shim) {
  if (shim.find(':') != std::string::npos)
    throw UsageError(shim + ": the loader cannot preload from a path with a colon");
  // The loader splits LD_PRELOAD at spaces too, but not its search path.
  const size_t slash = shim.rfind('/');
  const bool has_space = shim.find(' ') != std::string::npos;
  if (has_space) Prepend("LD_LIBRARY_PATH", shim.substr(0, slash));
  Prepend("LD_PRELOAD", has_space ? shim.substr(slash + 1) : shim);

  // The shim does this too, but a library's constructor can use NVTX before the shim's has run.
  const std::string other_tool = Variable("NVTX_INJECTION64_PATH");
  if (!other_tool.empty() && other_tool != shim) setenv("VRAMTRACE_NVTX_CHAIN", other_tool.c_str(), 1);
  setenv("NVTX_INJECTION64_PATH", shim.c_str(), 1);
  // GCC's AddressSanitizer otherwise refuses to start behind any preloaded library.
  Prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

std::optional<std::string> PreloadObstacle(const std::string& program) {
  const std::string path = OnPath(program);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  const bool changes_identity = ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
                                ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid());
  if (changes_identity) return program + " is setuid or setgid, so the loader ignores LD_PRELOAD";
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    return program + " has file capabilities, so the loader ignores LD_PRELOAD";
  }
  if (IsStatic(path)) return program + " is linked statically, so nothing can be preloaded into it";
  return std::nullopt;
}

Child::Child(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);

  sigemptyset(&watched_);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG}) {
    sigaddset(&watched_, signal);
  }
  sigset_t mask_before;
  sigprocmask(SIG_BLOCK, &watched_, &mask_before);
  const sighandler_t on_child_before = std::signal(SIGCHLD, SIG_DFL);
  int report[2];
  if (pipe2(report, O_CLOEXEC) != 0 || (pid_ = fork()) < 0)
    throw UsageError("cannot start a process: " + ErrorText(errno));
  if (pid_ == 0) {
    std::signal(SIGCHLD, on_child_before);
    sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    std::ignore = write(report[1], &error, sizeof(error));
    _exit(error == ENOENT ? kNotFound : kNotExecutable);
  }
  close(report[1]);
  std::ignore = read(report[0], &start_error_, sizeof(start_error_));
  close(report[0]);
}

std::optional<int> Child::Wait(std::optional<uint64_t> timeout_us) {
  constexpr uint64_t kLongUs = 3'600'000'000;
  const uint64_t deadline_us = timeout_us ? NowUs() + *timeout_us : UINT64_MAX;
  while (!status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFSIGNALED(status) ? kSignalled + WTERMSIG(status) : WEXITSTATUS(status);
      break;
    }
    const uint64_t now_us = NowUs();
    if (now_us >= deadline_us) break;
    const uint64_t wait_us = std::min(deadline_us - now_us, kLongUs);
    const timespec timeout{static_cast<time_t>(wait_us / 1'000'000),
                           static_cast<long>(wait_us % 1'000'000 * 1000)};
    siginfo_t info{};
    const int signal = sigtimedwait(&watched_, &info, &timeout);
    // What the terminal sends, it sends to the child too; but for a hang-up, which only the session's leader
    // gets.
    const bool from_terminal = info.si_code == SI_KERNEL && !(signal == SIGHUP && getsid(0) == getpid());
    if (signal > 0 && signal != SIGCHLD && !from_terminal && info.si_pid != pid_) kill(pid_, signal);
  }
  return status_;
}

}  // namespace vramtrace
