// Preloaded or loaded by tests/jobs, to give a process surroundings that a test cannot otherwise arrange.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

namespace {

std::mutex allocator_lock;
std::atomic<int> stage{0};

}  // namespace

// With FAKE_PROC set, the process reads its cgroups and mounts from that folder.
extern "C" int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  std::string name = path;
  const char* fake = std::getenv("FAKE_PROC");
  if (fake != nullptr && (name == "/proc/self/cgroup" || name == "/proc/self/mountinfo")) {
    name = fake + name.substr(name.rfind('/'));
  }
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, name.c_str(), flags, mode));
}

// Call without the GIL. It allocates under the lock once WaitForLock is waiting for that.
extern "C" int AllocateUnderLock(int (*allocate)(void**, size_t)) {
  const std::lock_guard lock(allocator_lock);
  stage = 1;
  while (stage != 2) std::this_thread::yield();
  void* block = nullptr;
  return allocate(&block, 1 << 20);
}

extern "C" int IsLocked() { return stage; }

// Call with the GIL.
extern "C" void WaitForLock() {
  stage = 2;
  const std::lock_guard lock(allocator_lock);
}
