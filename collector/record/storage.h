// A process's folder on disk. Everything here may block, so only the IoWorker calls it.
// The functions return 0 or an errno value.
#pragma once

#include <memory>
#include <span>

#include "collector/record/retention.h"
#include "collector/record/ring.h"
#include "collector/settings.h"
#include "collector/trace/layout.h"

namespace vramtrace {

class Storage {
 public:
  explicit Storage(const Settings& settings) : settings_(settings) {}

  // Makes a folder that no other process has, which settles `info.exec_count`.
  int Create(ProcessInfo& info);
  // Makes the folder again if someone has removed it, and says what went with it.
  struct Removed {
    bool segments = false;
    bool rings = false;
  };
  int Restore(Removed& removed);

  int WriteProcessFile(const ProcessFile& process) const;
  // On failure these leave the segment as it was.
  int CreateSegment(uint64_t number, std::string_view bytes) const;
  int AppendToSegment(uint64_t number, uint64_t size, std::string_view bytes) const;
  void Prune(std::span<const PruneStep> steps) const;
  void CapWholeTrace() const;
  void AppendToLog(std::string_view line);

  // Null, with errno set, on failure.
  std::unique_ptr<Ring> CreateRing(uint64_t index, size_t bytes);

  const ProcessFolder& folder() const { return folder_; }

 private:
  int MakeRingFolder();
  int LinkRingFolderIn(const std::string& parent);

  Settings settings_;
  ProcessFolder folder_;
  std::string local_rings_;
  uint64_t log_bytes_ = 0;
};

// The name of the file system that holds `path`, if a file mapped from it could stall or kill a program.
const char* UnsafeFileSystemForRings(const std::string& path);

}  // namespace vramtrace
