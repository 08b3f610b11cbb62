#include "tools/analysis/tensors/loop_finder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <string>

namespace vramtrace {
namespace {

// A small letter allocates at that site, and its capital frees a block of it. Blocks of p are tiny,
// and l is on a thread of its own.
LoopFinder Follow(const std::string& events) {
  LoopFinder finder;
  for (auto event = events.begin(); event != events.end(); ++event) {
    const auto site = static_cast<uint64_t>(std::tolower(*event));
    const uint64_t bytes = site == 'p' ? 8 : 1024;
    if (std::isupper(*event) != 0) {
      finder.OnFree(site, bytes);
    } else {
      const auto to_come = static_cast<uint64_t>(std::count(event + 1, events.end(), *event));
      finder.OnVisit(
          {.site = site, .bytes = bytes, .thread = site == 'l' ? 2U : 1U, .visits_to_come = to_come});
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

TEST(LoopFinder, NorIsAShortOneThatBeginsWithAPermutation) {
  EXPECT_EQ(Follow(Times(3, "p" + Times(20, "bhHB") + "P")).Steps(), 60);
}

TEST(LoopFinder, ManySmallInputsBeforeLayersAreSteps) {
  EXPECT_EQ(Follow(Times(50, "p" + Times(6, "bhHB") + "P")).Steps(), 50);
}

TEST(LoopFinder, ALoaderInBurstsDoesNotSetThePace) {
  EXPECT_EQ(Follow(Times(10, "llll" + Times(4, "bhHBL"))).Steps(), 40);
}

TEST(LoopFinder, TheStepsGoOnWhenAllDataIsCached) {
  EXPECT_EQ(Follow(Times(20, "cbhHB") + Times(40, "bhHB")).Steps(), 60);
}

TEST(LoopFinder, SetupWithTemporariesOnAnotherLineIsNoSteps) {
  EXPECT_EQ(Follow(Times(20, "twT") + "e").Steps(), 0);
}

TEST(LoopFinder, ARareLineDoesNotSetThePace) {
  EXPECT_EQ(Follow(Times(3, Times(40, "aA") + "eE")).Steps(), 120);
}

TEST(LoopFinder, ALoopThatKeepsAllHasBuiltSomething) {
  const LoopFinder finder = Follow(Times(20, "wwW") + Times(3, "bhHB"));
  EXPECT_TRUE(finder.LoopOf('w')->kept_all);
  EXPECT_EQ(finder.Steps(), 3);
}

TEST(LoopFinder, ALoopThatLeaksBesideItsWorkHasNot) {
  const LoopFinder finder = Follow(Times(20, "bkBhHhHhH") + "e");
  EXPECT_TRUE(finder.LoopOf('k')->has_ended);
  EXPECT_FALSE(finder.LoopOf('k')->kept_all);
  EXPECT_EQ(finder.Steps(), 20);
}

}  // namespace
}  // namespace vramtrace
