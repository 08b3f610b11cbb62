// Tells a site that keeps growing from one that grew and stopped, in constant space.
//
// A pass is one visit of the program's loop to the site. What the site still holds when a pass begins was
// carried over from earlier passes. A rise is a pass that begins with more than any before it.
#pragma once

#include <cstdint>
#include <tuple>

namespace vramtrace {

// A point in a run. Allocations keep time where the clock cannot, as in a run of a few milliseconds.
struct Moment {
  uint64_t time_us = 0;
  uint64_t allocations = 0;
  auto Wire() { return std::tie(time_us, allocations); }
};

struct Growth {
  uint64_t passes = 0;
  uint64_t steps = 0;  // The passes that the program itself set apart, not just the clock.
  uint64_t pass_us = 0;
  uint64_t rises = 0;
  uint64_t base_bytes = 0;   // Carried over before the first rise.
  uint64_t floor_bytes = 0;  // Carried over at the latest.
  uint64_t base_pass = 0;
  uint64_t rise_pass = 0;
  uint64_t longest_gap_passes = 0;
  Moment base;
  Moment rise;
  Moment longest_gap;
  auto Wire() {
    return std::tie(passes, steps, pass_us, rises, base_bytes, floor_bytes, base_pass, rise_pass,
                    longest_gap_passes, base, rise, longest_gap);
  }

  void BeginPass(uint64_t carried_bytes, Moment now, bool is_step);

  // Whether the next rise is not yet overdue, going by the gaps between the earlier ones.
  bool IsRecent(Moment now, uint64_t run_us) const;
};

}  // namespace vramtrace
