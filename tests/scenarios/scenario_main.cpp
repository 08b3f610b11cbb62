#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "tests/scenarios/programs/scenario.h"

namespace {

constexpr int kUsageStatus = 64;
constexpr int kCheckFailedStatus = 70;

std::map<std::string, std::pair<Runs, void (*)()>>& Scenarios() {
  static std::map<std::string, std::pair<Runs, void (*)()>> scenarios;
  return scenarios;
}

std::vector<std::string> arguments;

}  // namespace

Scenario::Scenario(const char* name, Runs runs, void (*body)()) noexcept { Scenarios()[name] = {runs, body}; }

const std::vector<std::string>& Arguments() { return arguments; }

void Expect(const std::string& path, uint64_t value) {
  std::printf("expect %s %" PRIu64 "\n", path.c_str(), value);
}

void CheckResult(int result, int expected, const char* call, int line) {
  if (result == expected) return;
  std::fprintf(stderr, "line %d: %s gave %d, not %d\n", line, call, result, expected);
  std::_Exit(kCheckFailedStatus);
}

int main(int argc, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "--list") {
    constexpr const char* kRuns[] = {"anywhere", "simulator", "driven"};
    for (const auto& [each, scenario] : Scenarios())
      std::printf("%s %s\n", each.c_str(), kRuns[static_cast<int>(scenario.first)]);
    return 0;
  }
  const auto scenario = Scenarios().find(name);
  if (scenario == Scenarios().end()) {
    std::fprintf(stderr, "no scenario \"%s\"; see --list\n", name.c_str());
    return kUsageStatus;
  }
  arguments.assign(argv + 2, argv + argc);
  scenario->second.second();
}
