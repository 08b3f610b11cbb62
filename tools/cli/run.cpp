#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "collector/settings.h"
#include "collector/trace/clock.h"
#include "collector/trace/files.h"
#include "collector/trace/recovery.h"
#include "tools/cli/launch.h"
#include "tools/cli/reading.h"

namespace vramtrace {
namespace {

// Tells this run's processes from others in the same trace.
constexpr char kRunVariable[] = "VRAMTRACE_RUN";

class RunCommand : public Command {
 public:
  RunCommand() : Command("run", "Record a program", "vramtrace run -o traces -- python train.py --epochs 3") {
    for (const Setting& setting : AllSettings()) AddSetting(setting);
    options.push_back({"COMMAND", "", "", &command_});
  }

  int Run() override {
    if (command_.empty()) throw UsageError("run needs a program, as in: " + example);
    if (quiet_) setenv("VRAMTRACE_QUIET", "1", 1);
    std::vector<std::string> complaints;  // The shim prints them.
    const Settings settings = SettingsFromEnvironment(complaints);
    // A child in another directory must still find the same trace.
    setenv("VRAMTRACE_DIR", std::filesystem::absolute(settings.dir).lexically_normal().c_str(), 1);
    const std::string run = std::to_string(getpid()) + '-' + std::to_string(WallUs());
    setenv(kRunVariable, run.c_str(), 1);
    PreloadShim(FindShim());

    Child child(command_);
    const int status = *child.Wait();
    std::signal(SIGPIPE, SIG_IGN);
    if (child.start_error() != 0) {
      std::cerr << "vramtrace: " << Printable(command_[0]) << ": " << ErrorText(child.start_error()) << '\n';
      return status;
    }
    // The program's status is the result, whatever becomes of the summary.
    try {
      const std::vector<ProcessSource> sources = CollectProcesses(settings.dir, run);
      if (!settings.quiet) Summarize(sources, settings.dir);
    } catch (const std::exception& error) {
      if (!settings.quiet) std::cerr << "vramtrace: " << Printable(error.what()) << '\n';
    }
    return status;
  }

 private:
  void AddSetting(const Setting& setting) {
    const std::string help = std::string(setting.help) + " (" + setting.Variable() +
                             (setting.fallback.empty() ? "" : ", default " + std::string(setting.fallback)) +
                             ")";
    if (setting.name == "QUIET") return options.push_back(Switch("-q,--quiet", help, quiet_));
    const auto take = [&setting](const std::string& text) {
      Settings checked;
      if (const auto expected = setting.Apply(text, checked)) {
        throw UsageError(setting.Flag() + " " + text + " is invalid: expected " + *expected);
      }
      setenv(setting.Variable().c_str(), text.c_str(), 1);
    };
    options.push_back({(setting.name == "DIR" ? "-o,--output," : "") + setting.Flag(),
                       std::string(setting.ValueName()), help, take});
  }

  static std::vector<ProcessSource> CollectProcesses(const std::string& trace, const std::string& run) {
    std::vector<ProcessSource> sources;
    for (const std::string& entry : ListDirectory(trace)) {
      const ProcessFolder folder((trace + '/').append(entry));
      const std::optional<ProcessFile> process = folder.ReadProcessFile();
      if (!process || process->info.Environment(kRunVariable) != run) continue;
      try {
        FoldRings(folder);
      } catch (const TraceError&) {  // The rings stay, and are read where they are.
      }
      sources.push_back({folder, ""});
    }
    return sources;
  }

  void Summarize(const std::vector<ProcessSource>& sources, const std::string& trace) const {
    Page page(std::cerr, WantsColour(STDERR_FILENO));
    if (sources.empty()) {
      return page.Paragraph(
          "vramtrace: ",
          "not traced: " + PreloadObstacle(command_[0])
                               .value_or("the program left no trace. It never initialised CUDA, dropped "
                                         "LD_PRELOAD before it did, or could not write to " +
                                         trace));
    }
    Symbolizer symbolizer;
    WriteRunSummary(AnalyzeJob(sources, symbolizer), trace, page);
  }

  std::vector<std::string> command_;
  bool quiet_ = false;
};

const Registration<RunCommand> kRegistration(10);

}  // namespace
}  // namespace vramtrace
