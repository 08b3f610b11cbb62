// The recorder's own messages: a log in the trace, and the few lines that may go to the program's stderr.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace spdlog {
class logger;
}

namespace vramtrace {

// For cold paths only.
class Log {
 public:
  explicit Log(std::function<void(std::string line)> write);
  void Info(std::string_view message) const;
  void Warn(std::string_view message) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

// Call as early as possible: a program may later close descriptor 2 and open a file of its own there.
void RememberStderr();

// Writes "vramtrace: MESSAGE" as one line, without blocking on a full pipe or raising a signal.
void PrintToStderr(std::string_view message);

}  // namespace vramtrace
