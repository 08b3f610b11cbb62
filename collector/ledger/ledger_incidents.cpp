// The ledger's out-of-memory incidents: when they open and close, and what they remember.
#include <algorithm>
#include <numeric>

#include "collector/base/arithmetic.h"
#include "collector/format/read_limits.h"
#include "collector/ledger/ledger.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxIncidents = limit::kIncidents.most;
constexpr size_t kIncidentsRemovedAtOnce = 256;
constexpr size_t kMaxSitesInIncident = 60'000;
constexpr size_t kMaxSitesWithVisits = 4096;  // So that an incident fits in a packet.
// Past this many sites in all, the incidents that matter least keep only their largest.
constexpr size_t kSiteBudget = 16'384;
constexpr size_t kSitesWhenTrimmed = 8;
constexpr size_t kProtectedIncidents = 4;  // At each end.
// Completing the incidents costs a pass over the holdings for each protected one, and this many steps for the
// others. It waits for at least as many changes as the holdings have values, so the cost for each is
// constant.
constexpr size_t kStepsForUnprotected = 256 << 10;
constexpr size_t kLeastChangesBeforeCompleting = 16'384;
constexpr size_t kStepsToListHolding = 4;

int16_t DeviceOf(const Incident& incident) {
  return IsDevice(incident.last.device) ? incident.last.device : kNoDevice;
}

bool IsUnsettled(const Incident& incident) {
  return incident.open || incident.awaits_block || incident.awaits_next;
}

bool TakesDeviceMemory(const Event& event) {
  const Level level = TraitsOf(event.kind).level;
  return level == Level::kPhysical || level == Level::kSubAllocation;
}

// Copies the largest, in order. What is cut off stays in the sum, as sites with no stack.
std::vector<Site> LargestSites(std::vector<const Site*> sites, size_t count) {
  const auto cut = sites.begin() + static_cast<ptrdiff_t>(std::min(count, sites.size()));
  const auto is_larger = [](const Site* a, const Site* b) {
    return std::tie(a->live_bytes, a->id) > std::tie(b->live_bytes, b->id);
  };
  std::nth_element(sites.begin(), cut, sites.end(), is_larger);
  std::sort(sites.begin(), cut, is_larger);
  MergedSites rest;
  std::for_each(cut, sites.end(), [&](const Site* site) { rest.Add(*site); });
  std::vector<Site> largest;
  largest.reserve(cut - sites.begin() + rest.size());
  std::for_each(sites.begin(), cut, [&](const Site* site) {
    largest.push_back(*site);
    if (largest.size() > kMaxSitesWithVisits) largest.back().visits = {};
  });
  rest.AppendTo(largest);
  return largest;
}

bool IsWorthTrimming(size_t sites) { return sites > 2 * kSitesWhenTrimmed; }

// With more sites than `room`, it keeps only the largest few.
void Complete(Incident& incident, const Holdings& holdings, size_t room) {
  const int16_t device = DeviceOf(incident);
  std::vector<const Site*> live;
  std::map<uint32_t, LoopCount> loops;
  for (const auto& [id, site] : holdings.sites) {
    if (site->device == device) CountLoops(*site, loops);
    if (site->live_count != 0 && (site->device == device || site->device == kNoDevice)) live.push_back(site);
  }
  const bool trims = live.size() > room && IsWorthTrimming(live.size());
  incident.sites = LargestSites(std::move(live), trims ? kSitesWhenTrimmed : kMaxSitesInIncident);
  incident.layouts = holdings.LayoutsOn(device);
  incident.loops.clear();
  for (const auto& [depth, count] : loops) {
    if (incident.loops.size() < kListLimit<LoopCount>.most) incident.loops.push_back(count);
  }
}

// Indexes, in the order that they give way: recovered incidents first; then the oldest, but for the very
// first that nothing recovered from.
std::vector<size_t> Unprotected(const std::vector<Incident>& incidents) {
  std::vector<size_t> indexes;
  if (incidents.size() <= 2 * kProtectedIncidents) return indexes;
  for (size_t i = 0, fatal = 0; i < incidents.size() - kProtectedIncidents; ++i) {
    fatal += incidents[i].recovered ? 0 : 1;
    if (incidents[i].recovered ? i > 0 : fatal > kProtectedIncidents) indexes.push_back(i);
  }
  std::stable_partition(indexes.begin(), indexes.end(), [&](size_t i) { return incidents[i].recovered; });
  return indexes;
}

// For each incident, whether it is one too many.
std::vector<bool> Surplus(const std::vector<Incident>& incidents) {
  std::vector<bool> surplus(incidents.size());
  std::vector<size_t> indexes = Unprotected(incidents);
  indexes.resize(std::min(indexes.size(), SaturatingSub(incidents.size(), kMaxIncidents)));
  for (const size_t i : indexes) surplus[i] = true;
  return surplus;
}

void TrimToSiteBudget(std::vector<Incident>& incidents) {
  size_t total = 0;
  for (const Incident& incident : incidents) total += incident.sites.size();
  for (const size_t i : Unprotected(incidents)) {
    std::vector<Site>& sites = incidents[i].sites;
    if (total <= kSiteBudget) return;
    if (!IsWorthTrimming(sites.size())) continue;
    std::vector<const Site*> all(sites.size());
    std::iota(all.begin(), all.end(), sites.data());
    total -= sites.size();
    sites = LargestSites(std::move(all), kSitesWhenTrimmed);
    total += sites.size();
  }
}

}  // namespace

void CountLoops(const Site& site, std::map<uint32_t, LoopCount>& counts) {
  if (site.allocations <= site.live_count || !IsHolder(site.kind, site.flags)) return;
  const auto count = [&](uint32_t depth, uint64_t passes) {
    LoopCount& most = counts[depth];
    if (std::tie(passes, site.stack) > std::tie(most.passes, most.stack))
      most = {depth, passes, site.stack, site.flags};
  };
  if (site.visits.loops.empty()) count(0, site.visits.first.passes);
  for (const Loop& loop : site.visits.loops) count(loop.depth, loop.passes);
}

void Ledger::Fail(const Event& event) {
  const bool from_driver = event.type == EventType::kFailure;
  if (from_driver && IsDevice(event.device)) {
    ++accounts_.Device(event.device).totals.failures;
  }
  std::vector<Incident>& incidents = state_.incidents;
  if (incidents.size() >= kMaxIncidents + kIncidentsRemovedAtOnce) RemoveIncidents(Surplus(incidents));
  std::vector<size_t>& unsettled = unsettled_incidents_[event.thread];
  std::erase_if(unsettled, [&](size_t i) { return !IsUnsettled(incidents[i]); });
  auto index = std::find_if(unsettled.begin(), unsettled.end(), [&](size_t i) {
    return incidents[i].open && incidents[i].last.device == event.device;
  });
  if (index == unsettled.end()) {
    for (const size_t i : unsettled) {
      if (std::exchange(incidents[i].awaits_next, false) && incidents[i].next.sequence == 0)
        incidents[i].next = event;
    }
    incident_marks_.resize(incidents.size() + 1);
    incidents.emplace_back().first = event;
    index = unsettled.insert(index, incidents.size() - 1);
    ++state_.counters.incidents;
  }
  Incident& incident = incidents[*index];
  incident.last = event;
  incident.next = {};
  incident.awaits_next = true;
  incident.heap = definitions_.HeapThatAsked(event);
  incident.requested_bytes = event.size;
  incident.driver_failures += from_driver ? 1 : 0;
  incident.open = from_driver;
  CopyTotals(incident);
  incident_marks_[*index] = undo_log_.Mark();
}

// Called for each success of a thread that has failed, and when it ends.
void Ledger::Succeed(const Event& event) {
  const auto unsettled = unsettled_incidents_.find(event.thread);
  if (unsettled == unsettled_incidents_.end()) return;
  bool any_unsettled = false;
  for (const size_t index : unsettled->second) {
    Incident& incident = state_.incidents[index];
    if (event.type == EventType::kThreadEnd) {
      incident.open = incident.awaits_block = incident.awaits_next = false;
    } else if (incident.awaits_block) {
      if (event.kind == Kind::kHeapBlock) incident.requested_bytes = event.size;
      incident.awaits_block = event.type == EventType::kMap;
    } else if (incident.open) {
      Retry(incident, event);
    }
    if (incident.awaits_next && event.type == EventType::kAllocate &&
        (TakesDeviceMemory(event) || event.kind == incident.last.kind)) {
      const HeapInfo* asker = definitions_.FindHeap(definitions_.HeapThatAsked(event));
      incident.next = event;
      // A heap whose calls are hooked would have reported a failure of its own by now.
      const bool is_retry =
          incident.last.type == EventType::kFailure && incident.last.heap != kNoHeap && !incident.recovered;
      incident.awaits_next = asker != nullptr && asker->blocks_recorded && !is_retry &&
                             TraitsOf(event.kind).level == Level::kPhysical;
    }
    any_unsettled = any_unsettled || IsUnsettled(incident);
  }
  if (!any_unsettled) unsettled_incidents_.erase(unsettled);
}

// Closes an open incident if this success ends its failures, and notes whether it is the request that failed.
void Ledger::Retry(Incident& incident, const Event& success) {
  const Event& failure = incident.last;
  const HeapInfo* asker = definitions_.FindHeap(incident.heap);
  // Without a stack, any heap in use may have asked.
  const bool for_arena = asker != nullptr
                             ? asker->kind == Kind::kHeapBlock
                             : has_heap_blocks_ && definitions_.FindStack(failure.stack) == nullptr;
  const bool same_device = success.device == failure.device;
  const auto recover = [&] {
    incident.recovered = true;
    incident.awaits_block = for_arena && failure.kind != Kind::kPoolBlock;
    if (IsDevice(failure.device)) ++accounts_.Device(failure.device).totals.recovered_incidents;
  };
  if (for_arena && failure.kind == Kind::kVmm) {
    // Such an arena grows by many blocks, and has only succeeded once it maps them.
    if (success.type == EventType::kMap) recover();
    incident.open = success.kind == Kind::kVmm || success.kind == Kind::kAddressRange;
  } else if (success.kind == failure.kind ? same_device || !TakesDeviceMemory(success)
                                          : same_device && TakesDeviceMemory(success)) {
    // A pitched or array request can come out larger than it was asked for.
    const bool same_request =
        success.size == failure.size || (success.kind == Kind::kPitched && success.requested == failure.size);
    if (same_request && success.kind != Kind::kHeapBlock) recover();
    incident.open = false;
  }
}

// What an incident remembers that does not grow with the program's blocks and sites.
void Ledger::CopyTotals(Incident& incident) {
  const int16_t device = DeviceOf(incident);
  incident.totals = accounts_.Device(device).totals;
  incident.backward_passes = state_.backward.count;
  entries_walked_ += state_.pools.slots() + state_.samples.size();
  incident.pools.clear();
  for (const auto& [id, pool] : state_.pools) {
    if (pool.device == device && pool.ReservedBytes() != 0) incident.pools.push_back(pool);
  }
  incident.samples.clear();
  for (const auto& [key, sample] : state_.samples) {
    if (sample.device == device || sample.device == kNoDevice) incident.samples.push_back(sample);
  }
}

void Ledger::TakeSnapshot(Incident& snapshot) {
  CopyTotals(snapshot);
  const Holdings holdings = PresentHoldings();
  entries_walked_ += kStepsToListHolding * holdings.size() + state_.sites.slots() + HeapBlockSlots();
  Complete(snapshot, holdings, SIZE_MAX);
}

void Ledger::BoundUndoLog() {
  if (undo_log_.size() < kLeastChangesBeforeCompleting) return;
  if (undo_log_.size() >= state_.sites.size() + HeapBlockSlots() + extents_[kNoHeap].size())
    CompleteIncidents();
}

void Ledger::CompleteIncidents() {
  if (!undo_log_.is_on()) return;
  std::vector<Incident>& incidents = state_.incidents;
  RemoveIncidents(Surplus(incidents));
  std::vector<size_t> latest_first;
  for (size_t i = 0; i < incidents.size(); ++i) {
    if (incident_marks_[i] != 0) latest_first.push_back(i);
  }
  std::sort(latest_first.begin(), latest_first.end(),
            [&](size_t a, size_t b) { return incident_marks_[a] > incident_marks_[b]; });
  std::vector<bool> unwanted(incidents.size());
  for (const size_t i : Unprotected(incidents)) unwanted[i] = incident_marks_[i] != 0;
  // An incident that began long ago can have the latest failure.
  if (!latest_first.empty()) unwanted[latest_first.front()] = false;

  struct Budget {
    size_t steps = kStepsForUnprotected;
    size_t sites = kSiteBudget;
  };
  Budget for_recovered;  // Apart, so that they crowd out no others.
  Budget for_others;
  Holdings holdings = PresentHoldings();
  entries_walked_ += state_.sites.slots() + HeapBlockSlots();
  for (const size_t i : latest_first) {
    Incident& incident = incidents[i];
    undo_log_.Rewind(holdings, incident_marks_[i]);
    Budget& budget = incident.recovered ? for_recovered : for_others;
    if (!unwanted[i]) {
      Complete(incident, holdings, SIZE_MAX);
    } else if (holdings.size() <= budget.steps) {
      Complete(incident, holdings, budget.sites);
      budget = {budget.steps - holdings.size(), SaturatingSub(budget.sites, incident.sites.size())};
      unwanted[i] = false;
    }
    if (!unwanted[i]) entries_walked_ += holdings.size();
  }
  undo_log_.Clear();
  incident_marks_.assign(incidents.size(), 0);
  RemoveIncidents(unwanted);
  TrimToSiteBudget(incidents);
}

void Ledger::RemoveIncidents(const std::vector<bool>& unwanted) {
  std::vector<Incident>& incidents = state_.incidents;
  size_t kept = 0;
  for (size_t i = 0; i < incidents.size(); ++i) {
    if (unwanted[i]) continue;
    if (kept != i) incidents[kept] = std::move(incidents[i]);
    incident_marks_[kept++] = incident_marks_[i];
  }
  incidents.resize(kept);
  incident_marks_.resize(kept);
  IndexUnsettledIncidents();
}

void Ledger::IndexUnsettledIncidents() {
  unsettled_incidents_.clear();
  for (size_t i = 0; i < state_.incidents.size(); ++i) {
    const Incident& incident = state_.incidents[i];
    if (IsUnsettled(incident)) unsettled_incidents_[incident.last.thread].push_back(i);
  }
}

}  // namespace vramtrace
