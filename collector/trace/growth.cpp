#include "collector/trace/growth.h"

#include <algorithm>

namespace vramtrace {
namespace {

constexpr uint64_t kOverdueGaps = 3;
// A pause shorter than this, or than a fifth of the run, may be the scheduler's or a checkpoint's.
constexpr uint64_t kShortPauseUs = 250'000;

uint64_t Since(uint64_t earlier, uint64_t later) { return later > earlier ? later - earlier : 0; }

}  // namespace

void Growth::BeginPass(uint64_t carried_bytes, Moment now, bool is_step) {
  ++passes;
  steps += is_step ? 1 : 0;
  pass_us = now.time_us;
  // A site that gives back half of what it had is a cache or a queue, and starts afresh.
  if (passes == 1 || carried_bytes < floor_bytes / 2 || carried_bytes == 0) {
    *this = {passes, steps, pass_us, 0, carried_bytes, carried_bytes, passes, passes, 0, now, now, {}};
  } else if (carried_bytes > floor_bytes) {
    longest_gap_passes = std::max(longest_gap_passes, passes - rise_pass);
    longest_gap.time_us = std::max(longest_gap.time_us, Since(rise.time_us, now.time_us));
    longest_gap.allocations = std::max(longest_gap.allocations, Since(rise.allocations, now.allocations));
    ++rises;
    floor_bytes = carried_bytes;
    rise_pass = passes;
    rise = now;
  }
}

bool Growth::IsRecent(Moment now, uint64_t run_us) const {
  return rises > 0 && passes - rise_pass < kOverdueGaps * longest_gap_passes &&
         Since(rise.allocations, now.allocations) <= kOverdueGaps * longest_gap.allocations &&
         Since(rise.time_us, now.time_us) <=
             std::max({kOverdueGaps * longest_gap.time_us, run_us / 5, kShortPauseUs});
}

}  // namespace vramtrace
