#include "collector/record/storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "collector/trace/files.h"

namespace vramtrace {
namespace {

constexpr int kPrivateFolder = 0700;
constexpr uint64_t kMaxLogBytes = 1 << 20;
constexpr size_t kMaxHostLength = 64;

// The hash tells apart equal pids of different containers, boots and restarts.
std::string FolderStem(const ProcessInfo& info) {
  std::string stem;
  for (const char letter : info.host.substr(0, kMaxHostLength)) {
    stem.push_back(letter > ' ' && letter < 0x7f && letter != '/' ? letter : '_');
  }
  const uint64_t hash = Mix(Mix(HashBytes(info.boot_id), info.pid_namespace), info.start_ticks);
  char suffix[32];
  std::snprintf(suffix, sizeof(suffix), "-%u-%08x.", info.pid, static_cast<uint32_t>(hash));
  return stem + suffix;
}

}  // namespace

const char* UnsafeFileSystemForRings(const std::string& path) {
  // Network file systems stall page faults. Those that copy on write need new space for each store to a
  // clean page, however much was reserved, and raise SIGBUS without it.
  constexpr std::pair<uint32_t, const char*> kUnsafe[] = {
      {0x6969, "NFS"},        {0x0bd00bd0, "Lustre"}, {0x47504653, "GPFS"},    {0x19830326, "BeeGFS"},
      {0x00c36400, "CephFS"}, {0xff534d42, "CIFS"},   {0xfe534d42, "SMB"},     {0x65735546, "FUSE"},
      {0x18031977, "WekaFS"}, {0xaad7aaea, "PanFS"},  {0x5346414f, "AFS"},     {0x01021997, "9P"},
      {0x9123683e, "Btrfs"},  {0x2fc12fc1, "ZFS"},    {0xca451a4e, "bcachefs"}};
  struct statfs status {};
  if (statfs(path.c_str(), &status) != 0) return nullptr;
  for (const auto& [magic, name] : kUnsafe) {
    if (static_cast<uint32_t>(status.f_type) == magic) return name;
  }
  return nullptr;
}

int Storage::Create(ProcessInfo& info) {
  if (const int error = MakeDirectories(settings_.dir, kPrivateFolder)) return error;
  const std::string stem = settings_.dir + '/' + FolderStem(info);
  for (info.exec_count = 0;; ++info.exec_count) {
    const std::string path = stem + std::to_string(info.exec_count);
    if (mkdir(path.c_str(), kPrivateFolder) == 0) {
      folder_ = ProcessFolder(path);
      return 0;
    }
    if (errno != EEXIST) return errno;
  }
}

int Storage::Restore(Removed& removed) {
  if (folder_.path().empty()) return ENOENT;
  if (const int error = MakeDirectories(folder_.path(), kPrivateFolder)) return error;
  // Rings on local storage have lost only the link to them.
  if (IsDirectory(local_rings_)) std::ignore = symlink(local_rings_.c_str(), folder_.RingsPath().c_str());
  removed.segments = folder_.Segments().empty();
  removed.rings = removed.segments && folder_.Rings().empty();
  return 0;
}

int Storage::WriteProcessFile(const ProcessFile& process) const {
  return folder_.path().empty() ? ENOENT
                                : WriteFile(folder_.ProcessPath(), EncodeProcessFile(process), O_CREAT);
}

int Storage::CreateSegment(uint64_t number, std::string_view bytes) const {
  const std::string path = folder_.SegmentPath(number);
  const int error = WriteFile(path, bytes, O_CREAT | O_TRUNC);
  if (error != 0) unlink(path.c_str());
  return error;
}

int Storage::AppendToSegment(uint64_t number, uint64_t size, std::string_view bytes) const {
  const Descriptor file(folder_.SegmentPath(number), O_WRONLY);
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return errno;
  if (static_cast<uint64_t>(status.st_size) != size) return ESTALE;  // Someone has cut it short.
  if (file.WriteAt(size, bytes)) return 0;
  const int error = errno;
  std::ignore = ftruncate(file.get(), static_cast<off_t>(size));
  return error;
}

void Storage::Prune(std::span<const PruneStep> steps) const {
  for (const PruneStep& step : steps) {
    const std::string path = folder_.SegmentPath(step.segment);
    const std::string kept_path = folder_.KeptSegmentPath(step.segment);
    if (step.action == PruneStep::kKeepForOom) {
      mkdir(folder_.KeptPath().c_str(), kPrivateFolder);
      rename(path.c_str(), kept_path.c_str());
    } else {
      unlink(step.action == PruneStep::kRemove ? path.c_str() : kept_path.c_str());
    }
  }
}

void Storage::CapWholeTrace() const {
  if (settings_.total_size != 0) CapTrace(settings_.dir, settings_.total_size, folder_.path());
}

void Storage::AppendToLog(std::string_view line) {
  if (folder_.path().empty() || log_bytes_ > kMaxLogBytes) return;
  log_bytes_ += line.size();
  // Linux appends whatever the offset.
  WriteFile(folder_.LogPath(), line, O_CREAT | O_APPEND);
}

int Storage::MakeRingFolder() {
  const std::string path = folder_.RingsPath();
  if (IsDirectory(path)) return 0;
  if (!settings_.ring_dir.empty()) {
    const int error = LinkRingFolderIn(settings_.ring_dir);
    if (error == 0) return 0;
    AppendToLog("VRAMTRACE_RING_DIR cannot be used: " + ErrorText(error) + '\n');
  }
  if (UnsafeFileSystemForRings(folder_.path()) != nullptr) return LinkRingFolderIn("/dev/shm");
  unlink(path.c_str());
  return mkdir(path.c_str(), kPrivateFolder) == 0 ? 0 : errno;
}

int Storage::LinkRingFolderIn(const std::string& parent) {
  if (const int error = MakeDirectories(parent, kPrivateFolder)) return error;
  std::string local = parent + "/vramtrace-XXXXXX";
  if (mkdtemp(local.data()) == nullptr) return errno;
  const std::string link = folder_.RingsPath();
  unlink(link.c_str());
  if (symlink(local.c_str(), link.c_str()) == 0) {
    local_rings_ = local;
    return 0;
  }
  const int error = errno;
  rmdir(local.c_str());
  return error;
}

std::unique_ptr<Ring> Storage::CreateRing(uint64_t index, size_t bytes) {
  errno = folder_.path().empty() ? ENOENT : MakeRingFolder();
  if (errno != 0) return nullptr;
  std::unique_ptr<Ring> ring = Ring::InFile(folder_.RingPath(index), index, bytes);
  return ring || bytes == kMinRingBytes ? std::move(ring)
                                        : Ring::InFile(folder_.RingPath(index), index, kMinRingBytes);
}

}  // namespace vramtrace
