#include "tools/analysis/tensors/loop_finder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <string>

namespace vramtrace {
namespace {

// A small letter allocates at that site, and its capital frees a block of it.
LoopFinder Follow(const std::string& events) {
  LoopFinder finder;
  for (auto event = events.begin(); event != events.end(); ++event) {
    const auto site = static_cast<uint64_t>(std::tolower(*event));
    if (std::isupper(*event) != 0) {
      finder.OnFree(site);
    } else {
      const auto to_come = static_cast<uint64_t>(std::count(event + 1, events.end(), *event));
      finder.OnVisit({.site = site, .bytes = 1024, .visits_to_come = to_come});
    }
  }
  return finder;
}

std::string Times(int count, const std::string& events) {
  std::string all;
  while (count-- > 0) all += events;
  return all;
}

TEST(LoopFinder, CountsALoopOfOneLine) { EXPECT_EQ(Follow(Times(9, "aA")).Steps(), 9); }

TEST(LoopFinder, ALoopOverLayersIsNoLoopOfSteps) {
  EXPECT_EQ(Follow(Times(4, "b" + Times(12, "hH") + "B")).Steps(), 4);
}

TEST(LoopFinder, ALineWithATemporaryBeginsOneStep) { EXPECT_EQ(Follow(Times(7, "bbBbBhHB")).Steps(), 7); }

TEST(LoopFinder, AnEpochIsNoStep) {
  EXPECT_EQ(Follow(Times(1, "e") + Times(300, "bhHB") + "Ee").Steps(), 300);
}

TEST(LoopFinder, ARareLineDoesNotSetThePace) {
  EXPECT_EQ(Follow(Times(3, Times(40, "aA") + "eE")).Steps(), 120);
}

TEST(LoopFinder, ALoopThatKeepsAllHasBuiltSomething) {
  const LoopFinder finder = Follow(Times(20, "wwW") + Times(3, "bhHB"));
  EXPECT_TRUE(finder.HasBuilt('w'));
  EXPECT_EQ(finder.Steps(), 3);
}

TEST(LoopFinder, ALoopThatLeaksBesideItsWorkHasNot) {
  const LoopFinder finder = Follow(Times(20, "bkB") + "e");
  EXPECT_TRUE(finder.HasEnded('k'));
  EXPECT_FALSE(finder.HasBuilt('k'));
  EXPECT_EQ(finder.Steps(), 20);
}

}  // namespace
}  // namespace vramtrace
