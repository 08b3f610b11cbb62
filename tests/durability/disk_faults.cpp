// Preloaded, this makes the disk under DISK_FAULT_PATH fail, even for root. The fault is the target of the
// link DISK_FAULT_SWITCH, so a test can change it at any moment: full, read-only, stalled or nfs.
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdlib>
#include <string>

namespace {

std::string LinkTarget(const char* link) {
  char target[PATH_MAX]{};
  const int error = errno;
  const ssize_t length = readlink(link, target, sizeof(target) - 1);
  errno = error;
  return length > 0 ? target : "";
}

// Returns only once the disk is not stalled.
std::string FaultAt(const std::string& path) {
  const char* root = std::getenv("DISK_FAULT_PATH");
  if (root == nullptr || !path.starts_with(root)) return "";
  for (;; usleep(10'000)) {
    std::string fault = LinkTarget(std::getenv("DISK_FAULT_SWITCH"));
    if (fault != "stalled") return fault;
  }
}

std::string FaultAt(int fd) {
  return FaultAt(LinkTarget(("/proc/thread-self/fd/" + std::to_string(fd)).c_str()));
}

int Fail(int error) {
  errno = error;
  return -1;
}

template <class... Arguments>
int Kernel(long call, Arguments... arguments) {
  return static_cast<int>(syscall(call, arguments...));
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (FaultAt(path) == "read-only" && (flags & O_ACCMODE) != O_RDONLY) return Fail(EROFS);
  return Kernel(SYS_openat, AT_FDCWD, path, flags, mode);
}

// A full disk still takes what fits in the file's last block.
ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  constexpr off_t kBlockBytes = 4096;
  struct stat status {};
  if (FaultAt(fd) == "full" && fstat(fd, &status) == 0) {
    const off_t room = (status.st_size + kBlockBytes - 1) / kBlockBytes * kBlockBytes - offset;
    if (room <= 0) return Fail(ENOSPC);
    size = std::min<size_t>(size, room);
  }
  return syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int posix_fallocate(int fd, off_t offset, off_t size) {
  if (FaultAt(fd) == "full") return ENOSPC;
  return Kernel(SYS_fallocate, fd, 0, offset, size) == 0 ? 0 : errno;
}

int mkdir(const char* path, mode_t mode) noexcept {
  const std::string fault = FaultAt(path);
  if (fault == "full" || fault == "read-only") return Fail(fault == "full" ? ENOSPC : EROFS);
  return Kernel(SYS_mkdirat, AT_FDCWD, path, mode);
}

int unlink(const char* path) noexcept {
  return FaultAt(path) == "read-only" ? Fail(EROFS) : Kernel(SYS_unlinkat, AT_FDCWD, path, 0);
}

int statfs(const char* path, struct statfs* status) noexcept {
  constexpr int kNfsMagic = 0x6969;
  const int result = Kernel(SYS_statfs, path, status);
  if (result == 0 && FaultAt(path) == "nfs") status->f_type = kNfsMagic;
  return result;
}
}
