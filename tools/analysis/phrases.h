// Wording that several analyses share.
#pragma once

#include <string>

#include "collector/units.h"
#include "tools/analysis/results.h"

namespace vramtrace {

// "1 block", "1,204 blocks".
std::string Counted(uint64_t count, std::string_view noun, std::string_view plural = {});
// "graph executable", "context" and so on.
std::string_view NounFor(Kind kind);
// "570 graph executables created at cache.cpp:31 Compile, none destroyed".
std::string DescribeObjects(const Holder& objects);
// "64 MiB per step" or "1.20 GiB per hour".
std::string DescribeRate(const Trend& trend);
// "0-3, 7".
std::string DescribeNumbers(std::vector<uint64_t> numbers);

}  // namespace vramtrace
