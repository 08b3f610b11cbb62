#include "shim/stack/fork_gate.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <ctime>

namespace vramtrace {
namespace {

// The other side may be waiting for a lock that this thread holds, so patience has to end.
constexpr int kMaxNaps = 2000;

constinit std::atomic<int> threads_inside = 0;
constinit std::atomic<int> forks_under_way = 0;
constinit std::atomic<bool> installed = false;

void WaitForZero(const std::atomic<int>& count) {
  const int saved_errno = errno;
  const timespec nap{0, 50'000};
  // Not nanosleep(), where the thread could be cancelled.
  for (int naps = 0; count > 0 && naps < kMaxNaps; ++naps) syscall(SYS_nanosleep, &nap, nullptr);
  errno = saved_errno;
}

void BeforeFork() {
  ++forks_under_way;
  WaitForZero(threads_inside);
}

void AfterForkInParent() { --forks_under_way; }

void AfterForkInChild() {
  forks_under_way = 0;
  threads_inside = 0;
}

}  // namespace

void ForkGate::Install() {
  if (!installed.exchange(true)) pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
}

ForkGate::ForkGate() {
  constexpr int kMaxTurns = 8;
  ++threads_inside;
  for (int turn = 0; forks_under_way > 0 && turn < kMaxTurns; ++turn) {
    --threads_inside;
    WaitForZero(forks_under_way);
    ++threads_inside;
  }
}

ForkGate::~ForkGate() { --threads_inside; }

}  // namespace vramtrace
