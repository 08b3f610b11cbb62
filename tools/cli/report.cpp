#include <iostream>

#include "tools/cli/reading.h"
#include "tools/render/json.h"

namespace vramtrace {
namespace {

class ReportCommand : public ReadingCommand {
 public:
  ReportCommand()
      : ReadingCommand("report", "Show each process's peak, totals and holders",
                       "vramtrace report traces --rank 3 --top 20") {
    AddTextOptions();
  }

  int Run() override {
    const JobResult job = ReadJob();
    Page page = StandardPage();
    json_ ? WriteReportJson(job, std::cout) : WriteReportText(job, text_options(), page);
    return kExitDone;
  }
};

const Registration<ReportCommand> kRegistration(30);

}  // namespace
}  // namespace vramtrace
