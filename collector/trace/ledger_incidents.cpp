// The ledger's out-of-memory incidents: when they open and close, and what they remember.
#include <algorithm>

#include "collector/trace/ledger.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxIncidents = 1024;
constexpr size_t kMaxSitesInIncident = 60'000;
// Past this many sites in all, the incidents that matter least keep only their largest.
constexpr size_t kSiteBudget = 16'384;
constexpr size_t kSitesWhenTrimmed = 8;
constexpr size_t kProtectedIncidents = 4;  // At each end.

// `sites` are largest first. What is cut off stays in the sum, as sites with no stack.
void TrimSites(std::vector<Site>& sites, size_t keep) {
  if (sites.size() <= keep) return;
  std::map<std::pair<Kind, uint16_t>, Site> rest;
  for (size_t i = keep; i < sites.size(); ++i) MergeSite(sites[i], rest[{sites[i].kind, sites[i].flags}]);
  sites.resize(keep);
  for (const auto& [key, site] : rest) sites.push_back(site);
  sites.shrink_to_fit();
}

}  // namespace

void Ledger::Fail(const Event& event) {
  const bool from_driver = event.type == EventType::kFailure;
  if (from_driver && event.device >= 0 && event.device < kMaxDevices) {
    ++accounts_.Device(event.device).totals.failures;
  }
  auto incident =
      std::find_if(state_.incidents.rbegin(), state_.incidents.rend(), [&](const Incident& other) {
        return other.open && other.last.thread == event.thread && other.last.device == event.device;
      });
  if (incident == state_.incidents.rend()) {
    state_.incidents.emplace_back().first = event;
    incident = state_.incidents.rbegin();
    ++state_.counters.incidents;
  }
  incident->last = event;
  incident->requested_bytes = event.size;
  incident->driver_failures += from_driver ? 1 : 0;
  incident->open = from_driver;
  failing_threads_.insert(event.thread);
  Snapshot(*incident);
  BoundIncidents();
}

// Called for each success of a thread that has failed, and when it ends.
void Ledger::Succeed(const Event& event) {
  if (!failing_threads_.contains(event.thread)) return;
  const Level level = TraitsOf(event.kind).level;
  const bool takes_device_memory = level == Level::kPhysical || level == Level::kSubAllocation;
  bool still_failing = false;
  for (Incident& incident : state_.incidents) {
    const Event& failure = incident.last;
    if (failure.thread != event.thread || !(incident.open || incident.awaits_tensor)) continue;
    const Stack* stack = definitions_.FindStack(failure.stack);
    const bool in_framework = stack != nullptr ? stack->from_framework : places_tensors_;
    const bool same_device = event.device == failure.device;
    const auto recover = [&] {
      incident.recovered = true;
      incident.awaits_tensor = in_framework && failure.kind != Kind::kPoolBlock;
      if (failure.device >= 0) ++accounts_.Device(failure.device).totals.recovered_incidents;
    };

    if (event.type == EventType::kThreadEnd) {
      incident.open = incident.awaits_tensor = false;
    } else if (incident.awaits_tensor) {
      if (event.kind == Kind::kTensor) incident.requested_bytes = event.size;
      incident.awaits_tensor = event.type == EventType::kMap;
    } else if (in_framework && failure.kind == Kind::kVmm) {
      // An expandable segment grows by many blocks, and has only succeeded once it maps them.
      if (event.type == EventType::kMap) recover();
      incident.open = event.kind == Kind::kVmm || event.kind == Kind::kAddressRange;
    } else if (event.kind == failure.kind ? same_device || !takes_device_memory
                                          : same_device && takes_device_memory) {
      // A pitched or array request can come out larger than it was asked for.
      const bool same_request =
          event.size == failure.size || (event.kind == Kind::kPitched && event.extra == failure.size);
      if (same_request && event.kind != Kind::kTensor) recover();
      incident.open = false;
    }
    still_failing = still_failing || incident.open || incident.awaits_tensor;
  }
  if (!still_failing) failing_threads_.erase(event.thread);
}

void Ledger::Snapshot(Incident& incident) {
  const Event& failure = incident.last;
  const int16_t device = failure.device >= 0 && failure.device < kMaxDevices ? failure.device : kNoDevice;
  incident.totals = accounts_.Device(device).totals;
  incident.steps = 0;
  incident.sites.clear();
  for (const auto& [id, site] : state_.sites) {
    if (site.device == device && site.allocations > site.live_count && IsHolder(site.kind, site.flags)) {
      incident.steps = std::max(incident.steps, site.growth.steps);
    }
    if (site.live_count != 0 && (site.device == device || site.device == kNoDevice)) {
      incident.sites.push_back(site);
    }
  }
  std::sort(incident.sites.begin(), incident.sites.end(), [](const Site& a, const Site& b) {
    return std::tie(a.live_bytes, a.id) > std::tie(b.live_bytes, b.id);
  });
  TrimSites(incident.sites, kMaxSitesInIncident);

  incident.pools.clear();
  for (const auto& [id, pool] : state_.pools) {
    if (pool.device == device && pool.ReservedBytes() != 0) incident.pools.push_back(pool);
  }
  incident.cache = CacheLayoutOf(device);
  incident.samples.clear();
  for (const auto& [key, sample] : state_.samples) {
    if (sample.device == device || sample.device == kNoDevice) incident.samples.push_back(sample);
  }
}

void Ledger::BoundIncidents() {
  std::vector<Incident>& incidents = state_.incidents;
  if (incidents.size() <= 2 * kProtectedIncidents) return;
  // Recovered incidents give way first; then the oldest, but for the very first that nothing recovered from.
  std::vector<size_t> expendable;
  for (size_t i = 0, fatal = 0; i < incidents.size() - kProtectedIncidents; ++i) {
    fatal += incidents[i].recovered ? 0 : 1;
    if (incidents[i].recovered ? i > 0 : fatal > kProtectedIncidents) expendable.push_back(i);
  }
  std::stable_partition(expendable.begin(), expendable.end(),
                        [&](size_t i) { return incidents[i].recovered; });

  size_t sites = 0;
  for (const Incident& incident : incidents) sites += incident.sites.size();
  for (auto i = expendable.begin(); i != expendable.end() && sites > kSiteBudget; ++i) {
    std::vector<Site>& trimmed = incidents[*i].sites;
    if (trimmed.size() <= 2 * kSitesWhenTrimmed) continue;
    sites -= trimmed.size();
    TrimSites(trimmed, kSitesWhenTrimmed);
    sites += trimmed.size();
  }
  if (incidents.size() > kMaxIncidents && !expendable.empty()) {
    incidents.erase(incidents.begin() + static_cast<ptrdiff_t>(expendable.front()));
  }
}

}  // namespace vramtrace
