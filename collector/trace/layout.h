// The files in one process's folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/trace/process_info.h"

namespace vramtrace {

struct NumberedFile {
  uint64_t number = 0;
  std::string path;
};

class ProcessFolder {
 public:
  ProcessFolder() = default;
  explicit ProcessFolder(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  std::string ProcessPath() const { return path_ + "/process.vtp"; }
  std::string LogPath() const { return path_ + "/log"; }
  std::string SummaryPath() const { return path_ + "/summary.vtm"; }
  std::string RingsPath() const { return path_ + "/rings"; }  // A link, if the rings are on local storage.
  std::string KeptPath() const { return path_ + "/oom"; }
  std::string RingPath(uint64_t index) const;
  std::string SegmentPath(uint64_t number) const;
  std::string KeptSegmentPath(uint64_t number) const;

  // In order of their numbers, those kept for an OOM included.
  std::vector<NumberedFile> Segments() const;
  std::vector<NumberedFile> Rings() const;
  std::optional<ProcessFile> ReadProcessFile() const;
  uint64_t Bytes() const;

  // These remove only files that a recording makes.
  void RemoveRings() const;
  void Remove() const;

 private:
  std::string path_;
};

}  // namespace vramtrace
