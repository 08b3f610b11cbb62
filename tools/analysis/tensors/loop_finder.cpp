#include "tools/analysis/tensors/loop_finder.h"

#include <algorithm>

#include "collector/base/arithmetic.h"

namespace vramtrace {
namespace {

// A loop that neither computes nor frees shows its passes only by waiting.
constexpr uint64_t kPauseUs = 100'000;
constexpr uint64_t kMostLayers = 256;
constexpr uint64_t kMostEpochs = 32;
constexpr uint64_t kMostWeights = 1000;
// One line, such as `asarray(data) / 255`, can allocate and free this often in one pass.
constexpr uint64_t kMostVisitsOfALine = 8;
constexpr uint64_t kSmallShare = 16;

}  // namespace

bool LoopFinder::OnVisit(const Visit& visit) {
  SiteVisits& site = sites_[visit.site];
  const bool is_member = site.loop != 0 && site.loop == loops_.size() && !loops_.back().has_ended;
  if (site.all_visits <= visits_before_pass_) {
    site.trips_in_pass = 0;
    site.bytes_before = bytes_ - bytes_before_pass_;
  }
  const bool begins_pass = is_member ? Return(visit, site) : Enter(visit, site);
  if (begins_pass) std::tie(visits_before_pass_, bytes_before_pass_) = std::pair(visits_, bytes_);
  ++site.visits;
  ++site.live_count;
  site.bytes += visit.bytes;
  site.live_bytes += visit.bytes;
  site.latest = visit;
  site.all_visits = ++visits_;
  site.all_frees = frees_;
  site.all_bytes = std::exchange(bytes_, bytes_ + visit.bytes);
  return begins_pass;
}

bool LoopFinder::Enter(const Visit& visit, SiteVisits& site) {
  bool begins_pass = false;
  if (!members_.empty()) {
    Loop& loop = loops_.back();
    const SiteVisits& head = sites_.at(loop.head);
    const uint64_t visits_to_head = head.visits + head.latest.visits_to_come;
    const bool is_regular =
        visit.visits_to_come != 0 && (visit.visits_to_come + 1) * kMostVisitsOfALine >= visits_to_head;
    if (head.latest.visits_to_come == 0) {
      EndLoop();
      begins_pass = true;
    } else if (is_regular && loop.passes <= kMostVisitsOfALine &&
               !std::exchange(loop.has_other_lines, true)) {
      loop.passes = 1;
    }
  }
  if (members_.empty()) {
    if (visit.visits_to_come == 0) return begins_pass;
    loops_.push_back({.head = visit.site});
    begins_pass = true;
  }
  site.loop = loops_.size();
  site.bytes = site.trips = 0;
  members_.push_back(visit.site);
  return begins_pass;
}

bool LoopFinder::Return(const Visit& visit, SiteVisits& site) {
  Loop& loop = loops_.back();
  const bool was_elsewhere = site.all_visits != visits_ || site.latest.range != visit.range;
  const bool has_worked = was_elsewhere || site.all_frees != frees_;
  if (!has_worked && visit.time_us <= site.latest.time_us + kPauseUs) return false;
  loop.only_waits = loop.only_waits && !has_worked;
  if (visit.site == loop.head) {
    const bool begins_pass = was_elsewhere || !loop.has_other_lines;
    site.trips += begins_pass ? 1 : 0;
    loop.passes += begins_pass ? 1 : 0;
    return begins_pass;
  }
  const bool is_new_pass = site.all_visits <= visits_before_pass_;
  site.trips += was_elsewhere || site.trips_in_pass + 1 >= kMostVisitsOfALine ? 1 : 0;
  site.trips_in_pass += is_new_pass ? 0 : 1;
  // A loader that has cached all its data stops, and the steps go on.
  const bool outlasts_head =
      sites_.at(loop.head).latest.visits_to_come == 0 && is_new_pass &&
      visit.visits_to_come > 2 * site.visits / std::max<uint64_t>(loop.passes - 1, 1) + kMostVisitsOfALine;
  if (outlasts_head) {
    loop.head = visit.site;
    loop.passes = std::max(loop.passes, site.trips + 1);
  }
  if (is_new_pass || !ShowsTheSteps(visit, site, was_elsewhere)) return false;
  loop.head = visit.site;
  site.trips = std::max(site.trips, site.trips_in_pass);
  loop.passes = site.trips + 1;
  loop.has_other_lines = was_elsewhere;
  return true;
}

// For a member that has come round again within one pass.
bool LoopFinder::ShowsTheSteps(const Visit& visit, const SiteVisits& member, bool was_elsewhere) const {
  const Loop& loop = loops_.back();
  const SiteVisits& head = sites_.at(loop.head);
  if (member.trips_in_pass >= kMostLayers) return true;
  // A thread that prefetches works in bursts.
  if (visit.thread != head.latest.thread) return was_elsewhere && member.trips >= loop.passes;
  // An epoch begins with something small, such as a permutation, and there are not many.
  return head.visits + head.latest.visits_to_come <= kMostEpochs &&
         member.trips_in_pass >= (was_elsewhere ? 2 : kMostVisitsOfALine) &&
         member.bytes_before < (bytes_ - member.all_bytes) / kSmallShare;
}

void LoopFinder::OnFree(uint64_t site, uint64_t bytes) {
  ++frees_;
  const auto found = sites_.find(site);
  if (found == sites_.end()) return;
  found->second.live_count = SaturatingSub(found->second.live_count, 1);
  found->second.live_bytes = SaturatingSub(found->second.live_bytes, bytes);
}

void LoopFinder::EndLoop() {
  Loop& loop = loops_.back();
  uint64_t bytes = 0;
  uint64_t kept_bytes = 0;
  for (const uint64_t member : members_) {
    const SiteVisits& site = sites_.at(member);
    bytes += site.bytes;
    kept_bytes += 2 * site.live_count >= loop.passes ? site.live_bytes : 0;
  }
  loop.has_ended = true;
  loop.kept_all = loop.passes <= kMostWeights && std::ranges::all_of(members_, [&](uint64_t member) {
                    const SiteVisits& site = sites_.at(member);
                    return site.bytes < bytes / kSmallShare || 2 * site.live_count >= loop.passes;
                  });
  // A line that replaces the state in each step also keeps many blocks, but few of all that it made.
  loop.was_setup = steps_of_ended_loop_ == 0 ? loop.passes <= kMostWeights && kept_bytes >= bytes / 4
                                             : loop.kept_all && kept_bytes >= bytes / 4;
  if (loop.CountsSteps()) steps_of_ended_loop_ = loop.passes;
  members_.clear();
}

uint64_t LoopFinder::Steps() const {
  return !members_.empty() && loops_.back().CountsSteps() ? loops_.back().passes : steps_of_ended_loop_;
}

const LoopFinder::Loop* LoopFinder::LoopOf(uint64_t site) const {
  const auto found = sites_.find(site);
  return found != sites_.end() && found->second.loop != 0 ? &loops_[found->second.loop - 1] : nullptr;
}

}  // namespace vramtrace
