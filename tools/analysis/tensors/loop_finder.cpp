#include "tools/analysis/tensors/loop_finder.h"

#include <algorithm>

namespace vramtrace {
namespace {

// A loop that neither computes nor frees shows its passes only by waiting.
constexpr uint64_t kPauseUs = 100'000;
// An inner loop that comes round more often than this is the steps of an epoch.
constexpr uint64_t kMostLayers = 256;
constexpr uint64_t kMostWeights = 1000;
// One line, such as `asarray(data) / 255`, can allocate and free this often in one pass.
constexpr uint64_t kMostVisitsOfALine = 8;

}  // namespace

bool LoopFinder::OnVisit(const Visit& visit) {
  SiteVisits& site = sites_[visit.site];
  ++visits_;
  const bool is_member = site.loop != 0 && site.loop == loops_.size() && !loops_.back().has_ended;
  const bool begins_pass = is_member ? Return(visit, site) : Enter(visit, site);
  if (begins_pass && !loops_.empty()) loops_.back().pass_start = visits_;
  site.bytes += visit.bytes;
  ++site.live_count;
  ++site.visits;
  site.visits_to_come = visit.visits_to_come;
  site.number = visits_;
  site.frees = frees_;
  site.time_us = visit.time_us;
  site.range = visit.range;
  return begins_pass;
}

bool LoopFinder::Enter(const Visit& visit, SiteVisits& site) {
  bool is_in_loop = !loops_.empty() && !loops_.back().has_ended;
  bool begins_pass = false;
  if (is_in_loop) {
    Loop& loop = loops_.back();
    const SiteVisits& head = sites_.at(loop.head);
    const bool is_regular =
        (visit.visits_to_come + 1) * kMostVisitsOfALine >= head.visits + head.visits_to_come;
    if (head.visits_to_come == 0) {
      End(loop);
      if (loop.CountsSteps()) steps_of_ended_loop_ = loop.passes;
      is_in_loop = false;
      begins_pass = true;
    } else if (is_regular && visit.visits_to_come != 0 && loop.passes <= kMostVisitsOfALine &&
               !std::exchange(loop.has_other_lines, true)) {
      loop.passes = 1;
    }
  }
  if (!is_in_loop) {
    if (visit.visits_to_come == 0) return begins_pass;
    loops_.push_back({.head = visit.site});
    begins_pass = true;
  }
  site.loop = loops_.size();
  site.bytes = 0;
  loops_.back().members.push_back(visit.site);
  return begins_pass;
}

bool LoopFinder::Return(const Visit& visit, SiteVisits& site) {
  Loop& loop = loops_.back();
  const bool was_elsewhere = site.number + 1 != visits_ || site.range != visit.range;
  const bool has_come_round =
      was_elsewhere || site.frees != frees_ || visit.time_us > site.time_us + kPauseUs;
  loop.only_waits = loop.only_waits && !was_elsewhere && site.frees == frees_;
  if (visit.site == loop.head) {
    const bool begins_pass = loop.has_other_lines ? was_elsewhere : has_come_round;
    loop.passes += begins_pass ? 1 : 0;
    return begins_pass;
  }
  site.returns = site.number < loop.pass_start ? 0 : site.returns + (has_come_round ? 1 : 0);
  if (site.returns < kMostLayers) return false;
  loop.head = visit.site;
  loop.passes = std::exchange(site.returns, 0) + 1;
  loop.has_other_lines = was_elsewhere;
  return true;
}

void LoopFinder::OnFree(uint64_t site) {
  ++frees_;
  const auto found = sites_.find(site);
  if (found != sites_.end() && found->second.live_count != 0) --found->second.live_count;
}

// A step that leaks also has a line whose large blocks come and go.
void LoopFinder::End(Loop& loop) const {
  constexpr uint64_t kSmallShare = 16;
  uint64_t bytes = 0;
  for (const uint64_t member : loop.members) bytes += sites_.at(member).bytes;
  loop.has_ended = true;
  loop.has_built = loop.passes <= kMostWeights && std::ranges::all_of(loop.members, [&](uint64_t member) {
                     const SiteVisits& site = sites_.at(member);
                     return site.bytes < bytes / kSmallShare || 2 * site.live_count >= loop.passes;
                   });
  loop.members = {};
}

uint64_t LoopFinder::Steps() const {
  const bool is_in_steps = !loops_.empty() && !loops_.back().has_ended && loops_.back().CountsSteps();
  return is_in_steps ? loops_.back().passes : steps_of_ended_loop_;
}

const LoopFinder::Loop* LoopFinder::LoopOf(uint64_t site) const {
  const auto found = sites_.find(site);
  return found != sites_.end() && found->second.loop != 0 ? &loops_[found->second.loop - 1] : nullptr;
}

bool LoopFinder::HasEnded(uint64_t site) const { return LoopOf(site) != nullptr && LoopOf(site)->has_ended; }
bool LoopFinder::HasBuilt(uint64_t site) const { return LoopOf(site) != nullptr && LoopOf(site)->has_built; }

}  // namespace vramtrace
