#include "tools/cli/command.h"

#include <algorithm>
#include <map>

#include "collector/units.h"

namespace vramtrace {
namespace {

std::multimap<int, CommandMaker>& Makers() {
  static std::multimap<int, CommandMaker> makers;
  return makers;
}

[[noreturn]] void Reject(const std::string& names, const std::string& text, const std::string& expected) {
  throw UsageError(names.substr(names.rfind(',') + 1) + " " + text + " is invalid: expected " + expected);
}

Option NumberOption(std::string names, std::string value_name, std::string help,
                    std::optional<uint64_t>& target, std::optional<uint64_t> (*parse)(std::string_view),
                    const char* expected) {
  auto take = [names, &target, parse, expected](const std::string& text) {
    if (!(target = parse(text))) Reject(names, text, expected);
  };
  return {std::move(names), std::move(value_name), std::move(help), std::move(take)};
}

}  // namespace

Option Switch(std::string names, std::string help, bool& target) {
  return {std::move(names), "", std::move(help), &target};
}

Option TextOption(std::string names, std::string value_name, std::string help, std::string& target) {
  return {std::move(names), std::move(value_name), std::move(help),
          [&target](const std::string& text) { target = text; }};
}

Option ChoiceOption(std::string names, const std::vector<std::string>& choices, std::string help,
                    std::string& target) {
  std::string all;
  for (const std::string& choice : choices) all += (all.empty() ? "" : "|") + choice;
  auto take = [names, choices, all, &target](const std::string& text) {
    if (std::find(choices.begin(), choices.end(), text) == choices.end())
      Reject(names, text, "one of " + all);
    target = text;
  };
  return {std::move(names), all, std::move(help), std::move(take)};
}

Option CountOption(std::string names, std::string help, std::optional<uint64_t>& target) {
  return NumberOption(std::move(names), "N", std::move(help), target, ParseCount, "a whole number");
}

Option SizeOption(std::string names, std::string help, std::optional<uint64_t>& target) {
  return NumberOption(std::move(names), "SIZE", std::move(help), target, ParseSize,
                      "a size such as 64MiB or 1.5G");
}

Option TimeOption(std::string names, std::string help, std::optional<uint64_t>& target_us) {
  return NumberOption(std::move(names), "TIME", std::move(help), target_us, ParseTimeUs,
                      "a time such as 500ms or 2m");
}

Option Required(Option option) {
  option.required = true;
  return option;
}

void RegisterCommand(int place, CommandMaker make) { Makers().emplace(place, make); }

std::vector<std::unique_ptr<Command>> AllCommands() {
  std::vector<std::unique_ptr<Command>> commands;
  for (const auto& [place, make] : Makers()) commands.push_back(make());
  return commands;
}

}  // namespace vramtrace
