// Acts on what the AlertWatcher finds, on a thread of its own: records and prints alerts, takes the actions,
// and keeps the Prometheus file.
#pragma once

#include <deque>

#include "collector/record/io_worker.h"
#include "collector/sample/alerts.h"
#include "collector/sample/command.h"

namespace vramtrace {

// Never destroyed once started.
class Responder {
 public:
  // Construct it on one of the program's threads: it copies the environment.
  Responder(Host& host, const Settings& settings);

  AlertWatcher& watcher() { return watcher_; }

  // Returns 0 or an errno value.
  int Start();

  // For an exiting process: deals with what has been found so far, waiting a bounded time.
  void Finish();
  void WriteLastMetrics() { WriteMetrics(false); }

 private:
  struct RunningCommand {
    ActionRequest request;
    CommandResult result;
    std::atomic<bool> done{false};
  };

  void Run();
  void Respond();
  void PrintAlert(const Notice& alert);
  void Act(const ActionRequest& request);
  void StartCommand(const ActionRequest& request);
  void CollectCommands(bool is_last);
  void WriteMetrics(bool running);

  Host& host_;
  const Settings& settings_;
  Signal work_;
  Signal done_;
  AlertWatcher watcher_;
  std::vector<std::string> environment_;
  OwnThread thread_;
  IoWorker command_worker_;
  IoWorker metrics_worker_;
  std::atomic<bool> started_{false};
  std::atomic<bool> metrics_error_told_{false};
  std::atomic<uint64_t> finish_requests_{0};
  std::atomic<uint64_t> finished_{0};

  // The thread's own.
  std::map<NoticeKey, uint64_t> print_due_us_;
  std::deque<std::shared_ptr<RunningCommand>> commands_;

  // The metrics worker's own.
  std::string metrics_path_;
  bool metrics_ended_ = false;
};

}  // namespace vramtrace
