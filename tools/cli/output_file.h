// A file that a command writes: it appears whole or not at all.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace vramtrace {

// "-" is standard output. A device, a pipe or a path such as /dev/stdout is written in place, and needs no
// `force`. Any other file is private to its owner, and takes its name only at Commit.
class OutputFile : private std::streambuf {
 public:
  // Throws UsageError if the file exists and `force` is false, or if it cannot be made.
  OutputFile(std::string path, bool force);
  ~OutputFile() override;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  // Turns bad at the first failed write, so that a long writer can stop early.
  std::ostream& stream() { return stream_; }
  bool is_terminal() const;

  // Throws UsageError if anything could not be written, unless the reader closed the pipe.
  void Commit();

 private:
  int_type overflow(int_type next) override;
  int sync() override;
  void OpenTemporary();
  void NameTemporary();
  [[noreturn]] void Fail(int error) const;

  std::string path_;
  bool force_;
  std::string target_;     // Where the file will be, with links followed. Empty: it is written in place.
  std::string temporary_;  // Empty while the file has no name, so that a kill leaves nothing behind.
  int fd_ = -1;
  int error_ = 0;
  std::vector<char> buffer_;
  std::ostream stream_{this};
};

}  // namespace vramtrace
