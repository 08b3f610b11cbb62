#pragma once

#include <vector>

#include "collector/base/id_map.h"

namespace vramtrace {

// Finds a program's loops from the order of its allocations alone, for heaps whose stacks tell no phases.
//
// A loop begins at a site that the program will come back to, its head, and each return there begins a pass.
// The sites in between are its members. Their own returns, as in a loop over layers, begin none.
class LoopFinder {
 public:
  struct Visit {
    uint64_t site = 0;
    uint64_t bytes = 0;
    uint64_t time_us = 0;
    uint64_t range = 0;
    uint64_t visits_to_come = 0;  // To that site, by the end of the trace.
  };

  // Returns whether it begins a pass.
  bool OnVisit(const Visit& visit);
  void OnFree(uint64_t site);

  bool HasVisits() const { return visits_ != 0; }
  // The passes of the latest loop that did not just build something; 0 if there was none.
  uint64_t Steps() const;
  // Whether the site's loop is over, and whether that loop kept all that it made, as one over weights does.
  bool HasEnded(uint64_t site) const;
  bool HasBuilt(uint64_t site) const;

 private:
  struct SiteVisits {
    size_t loop = 0;  // The one that it is a member of, from 1.
    uint64_t bytes = 0;
    uint64_t live_count = 0;
    uint64_t visits = 0;
    // As of its latest visit.
    uint64_t visits_to_come = 0;
    uint64_t number = 0;  // Among the visits to all sites.
    uint64_t frees = 0;
    uint64_t time_us = 0;
    uint64_t range = 0;
    uint64_t returns = 0;  // Within one pass.
  };

  struct Loop {
    uint64_t head = 0;
    uint64_t passes = 1;
    uint64_t pass_start = 0;  // The number of a visit.
    std::vector<uint64_t> members;
    bool only_waits = true;  // Nothing but pauses has told its passes apart, and a slow call looks like one.
    bool has_other_lines = false;  // Every pass goes through more than the head.
    bool has_ended = false;
    bool has_built = false;

    bool CountsSteps() const { return passes > 1 && !only_waits && !has_built; }
  };

  bool Enter(const Visit& visit, SiteVisits& site);
  bool Return(const Visit& visit, SiteVisits& site);
  void End(Loop& loop) const;
  const Loop* LoopOf(uint64_t site) const;

  IdMap<SiteVisits> sites_;
  std::vector<Loop> loops_;
  uint64_t visits_ = 0;
  uint64_t frees_ = 0;
  uint64_t steps_of_ended_loop_ = 0;
};

}  // namespace vramtrace
