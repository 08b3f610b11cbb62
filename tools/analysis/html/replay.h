// Fills tracks, from a process's events or from its last checkpoint alone.
#pragma once

#include <span>

#include "tools/analysis/html/snapshot_log.h"

namespace vramtrace::html {

struct TrackPlan {
  Track* track = nullptr;
  Limits limits;
  std::vector<const OomResult*> ooms;  // Those that get a snapshot.
};

void SketchTrack(const TrackPlan& plan, uint64_t origin_wall_us, HolderCatalog& catalog);

// The plans are all for one process.
void ReplayTracks(std::span<const TrackPlan> plans, uint64_t origin_wall_us, HolderCatalog& catalog,
                  Symbolizer& symbolizer, const std::function<void(uint64_t bytes)>& on_segment_read);

}  // namespace vramtrace::html
