#pragma once

#include <vector>

#include "collector/base/id_map.h"

namespace vramtrace {

// Finds a program's loops from the order of its allocations alone, for heaps whose stacks tell no phases.
//
// A loop begins at a site that the program will come back to, its head, and each return there begins a pass.
// The sites in between are its members. Their own returns, as in a loop over layers, begin none, unless they
// show that the head was not that of the steps. The member then becomes the head.
class LoopFinder {
 public:
  struct Visit {
    uint64_t site = 0;
    uint64_t bytes = 0;
    uint64_t time_us = 0;
    uint64_t range = 0;
    uint32_t thread = 0;
    uint64_t visits_to_come = 0;  // To that site, by the end of the trace.
  };

  struct Loop {
    uint64_t head = 0;
    uint64_t passes = 1;
    bool only_waits = true;  // Nothing but pauses has told its passes apart, and a slow call looks like one.
    bool has_other_lines = false;  // Every pass goes through more than the head.
    bool has_ended = false;
    // These two are known once it has ended. The second is the surer: no line's large blocks came and went.
    bool was_setup = false;
    bool kept_all = false;

    bool CountsSteps() const { return passes > 1 && !only_waits && !was_setup; }
  };

  // Returns whether it begins a pass.
  bool OnVisit(const Visit& visit);
  void OnFree(uint64_t site, uint64_t bytes);

  bool HasVisits() const { return visits_ != 0; }
  // The passes of the latest loop that CountsSteps; 0 if there was none.
  uint64_t Steps() const;
  // Null for a site that is in none. Valid until the next visit.
  const Loop* LoopOf(uint64_t site) const;

 private:
  struct SiteVisits {
    size_t loop = 0;  // The one that it is a member of, from 1.
    uint64_t visits = 0;
    uint64_t bytes = 0;
    uint64_t live_bytes = 0;
    uint64_t live_count = 0;
    uint64_t trips = 0;  // How often it has come round, in all and in this pass.
    uint64_t trips_in_pass = 0;
    uint64_t bytes_before = 0;  // What this pass had allocated when it first came here.
    // As of its latest visit. The last three count over all sites.
    Visit latest;
    uint64_t all_visits = 0;
    uint64_t all_frees = 0;
    uint64_t all_bytes = 0;
  };

  bool Enter(const Visit& visit, SiteVisits& site);
  bool Return(const Visit& visit, SiteVisits& site);
  bool ShowsTheSteps(const Visit& visit, const SiteVisits& member, bool was_elsewhere) const;
  void EndLoop();

  IdMap<SiteVisits> sites_;
  std::vector<Loop> loops_;
  std::vector<uint64_t> members_;  // Of the latest loop.
  uint64_t visits_ = 0;
  uint64_t frees_ = 0;
  uint64_t bytes_ = 0;
  uint64_t visits_before_pass_ = 0;
  uint64_t bytes_before_pass_ = 0;
  uint64_t steps_of_ended_loop_ = 0;
};

}  // namespace vramtrace
