#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "collector/record/log.h"

namespace vramtrace {
namespace {

struct stat first_stderr;
bool remembered = false;

// Any file, pipe or socket that the program has since put there may be for its data.
bool IsStillStderr() {
  struct stat now {};
  if (fstat(STDERR_FILENO, &now) != 0) return false;
  const bool same = now.st_dev == first_stderr.st_dev && now.st_ino == first_stderr.st_ino;
  return !remembered || same || S_ISCHR(now.st_mode);
}

}  // namespace

void RememberStderr() {
  if (fstat(STDERR_FILENO, &first_stderr) != 0) first_stderr = {};
  remembered = true;
}

void PrintToStderr(std::string_view message) {
  const std::string line = "vramtrace: " + std::string(message) + '\n';
  const int error = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  pollfd writable{STDERR_FILENO, POLLOUT, 0};
  if (IsStillStderr() && poll(&writable, 1, 0) == 1 && writable.revents == POLLOUT) {
    sigset_t fatal;
    sigset_t before;
    sigset_t pending;
    sigemptyset(&fatal);
    for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) sigaddset(&fatal, signal);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    sigpending(&pending);
    if (write(STDERR_FILENO, line.data(), line.size()) < 0 && (errno == EPIPE || errno == EFBIG)) {
      const int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
      const timespec no_wait{};
      sigemptyset(&fatal);
      sigaddset(&fatal, raised);
      if (sigismember(&pending, raised) == 0) sigtimedwait(&fatal, nullptr, &no_wait);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  pthread_setcancelstate(cancel_state, nullptr);
  errno = error;
}

}  // namespace vramtrace
