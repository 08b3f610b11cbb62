#pragma once

#include "collector/ledger/block.h"
#include "collector/ledger/totals.h"
#include "collector/ledger/visits.h"

namespace vramtrace {

// What a site held at one peak. It is saved on the site's first change after that peak, so that a new
// peak costs nothing per site.
struct PeakShare {
  uint64_t number = 0;
  uint64_t bytes = 0;
  uint64_t count = 0;
  auto Wire() { return std::tie(number, bytes, count); }
};

// The blocks of one kind and heap from one stack, under one folded range, on one device. Every live block but
// a link is counted in exactly one site.
struct Site {
  uint64_t id = 0;
  int16_t device = kNoDevice;
  Kind kind = Kind::kNone;
  uint16_t flags = 0;
  uint16_t api = 0;
  uint64_t stack = 0;  // The first of its group.
  uint64_t path = 0;
  uint32_t thread = 0;  // The latest.
  uint64_t live_bytes = 0;
  uint64_t live_count = 0;
  uint64_t allocations = 0;
  uint64_t allocated_bytes = 0;
  uint64_t last_us = 0;
  std::array<PeakShare, kPeakKinds> shares{};
  HeapId heap = kNoHeap;
  HeapId arena_of = kNoHeap;
  // Of its blocks that have ended, those that were alive as a backward pass began, and as one ended.
  uint64_t lived_into_backward = 0;
  uint64_t outlived_backward = 0;
  Visits visits;
  auto Wire() {
    return std::tie(id, device, kind, flags, api, stack, path, thread, live_bytes, live_count, allocations,
                    allocated_bytes, last_us, shares, heap, arena_of, lived_into_backward, outlived_backward,
                    visits);
  }

  // What its visits' readings are measured in: things with no size are counted.
  uint64_t Amount() const { return allocated_bytes != 0 ? live_bytes : live_count; }

  PeakShare ShareAt(PeakKind which, const Peak& peak) const {
    return shares[which].number == peak.number ? shares[which]
                                               : PeakShare{peak.number, live_bytes, live_count};
  }
};

// A site's id is this plus a hash of the rest of what tells sites apart.
constexpr uint64_t SiteIdOffset(HeapId heap, HeapId arena_of) {
  return (uint64_t{heap} << 8 | arena_of) * 0x9e3779b97f4a7c15;
}

// Adds `site` to `rest`, a site with no stack and no range.
void MergeSite(const Site& site, Site& rest);

// Sums sites into one of those for each kind of block.
class MergedSites {
 public:
  void Add(const Site& site) { MergeSite(site, sums_[{site.kind, site.flags, site.heap, site.arena_of}]); }
  size_t size() const { return sums_.size(); }
  void AppendTo(std::vector<Site>& sites) const {
    for (const auto& [key, sum] : sums_) sites.push_back(sum);
  }

 private:
  std::map<std::tuple<Kind, uint16_t, HeapId, HeapId>, Site> sums_;
};

}  // namespace vramtrace
