// Brings each part of a track within its limit. No peak is ever dropped.
#pragma once

#include "tools/analysis/html/report.h"

namespace vramtrace::html {

// For one track.
struct Limits {
  size_t snapshots = 0;
  size_t holdings = 0;  // Over all its snapshots.
  size_t holders = 0;
  size_t ranges = 0;
  size_t samples = 0;  // In each series.
  size_t remarks = 0;
  size_t map_spans = 0;  // In each map.
  size_t all_map_spans = 0;
};

// The two orders in which a bucket's highest snapshot is kept.
inline bool IsHigher(PeakKind which, const Snapshot& a, const Snapshot& b) {
  return which == kPhysicalPeak ? std::tie(a.live_bytes, a.used_bytes) > std::tie(b.live_bytes, b.used_bytes)
                                : std::tie(a.used_bytes, a.live_bytes) > std::tie(b.used_bytes, b.live_bytes);
}

size_t CountHoldings(const Track& track);

// Doubles the buckets until the snapshots fit. Each bucket keeps its two peaks, its last state if that
// lasted, and whatever has a role or a map.
void ThinSnapshots(Track& track, size_t snapshots, size_t holdings);

// What a range must be worth to be kept: long ones are worth more, and so are those near the focus.
uint64_t WorthOf(const RangeSpan& range, const Resolution& resolution);
// Returns the worth of the best one dropped.
uint64_t ThinRanges(std::vector<RangeSpan>& ranges, uint64_t& omitted, const Resolution& resolution,
                    size_t limit);

void ThinSamples(SampleSeries& series, size_t limit);
void ThinRemarks(Remarks& remarks, size_t limit);
void ThinMap(AddressMap& map, size_t limit);
void ThinTrack(Track& track, const Limits& limits);

}  // namespace vramtrace::html
