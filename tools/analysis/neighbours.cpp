#include <algorithm>

#include "tools/analysis/job.h"

namespace vramtrace {
namespace {

// A killed process's last sign of life may be a heartbeat old.
constexpr uint64_t kUnseenLifeUs = kHeartbeatUs + 500'000;

// The coarse history errs high: it gives the most that was held around that time.
HistoryBucket UseAt(const History& history, uint64_t time_us) {
  if (history.buckets.empty() || history.bucket_us == 0 || time_us < history.start_us) return {};
  const uint64_t index = (time_us - history.start_us) / history.bucket_us;
  if (index < history.buckets.size()) return history.buckets[index];
  const HistoryBucket& last = history.buckets.back();
  return {last.end_bytes, last.end_used_bytes};
}

Neighbour Traced(const ProcessResult& other, const DeviceResult& device, uint64_t time_us) {
  const HistoryBucket use = UseAt(device.history, time_us);
  Neighbour neighbour{.pid = other.info.pid, .rank = other.identity.rank, .traced = true};
  neighbour.never_allocated = device.peak_bytes == 0 && other.imports.empty();
  neighbour.idle_bytes = use.peak_bytes - std::min(use.peak_bytes, use.peak_used_bytes);
  if (!neighbour.never_allocated) neighbour.bytes = use.peak_bytes;
  if (!device.peak.holders.empty()) neighbour.site = SiteOf(device.peak.holders.front().stack);
  for (const Holder& objects : device.objects) {
    if (neighbour.site.empty() && objects.kind == Kind::kContext) neighbour.site = SiteOf(objects.stack);
  }
  if (const Stranded stranded = StrandedImports(other, device.info.ordinal);
      stranded.bytes > use.peak_bytes) {
    neighbour.bytes = use.peak_bytes + (neighbour.stranded_bytes = stranded.bytes);
    neighbour.site = stranded.site;
  }
  return neighbour;
}

}  // namespace

std::vector<Neighbour> NeighboursOf(const OomResult& oom, const ProcessResult& process,
                                    const std::vector<const ProcessResult*>& on_same_host) {
  std::vector<Neighbour> listed;  // By NVML.
  for (const SampleTotals& sample : oom.samples) {
    if (sample.metric == static_cast<uint64_t>(Metric::kProcessBytes) && sample.device == oom.device) {
      listed.push_back({.pid = static_cast<uint32_t>(sample.subject), .bytes = sample.last});
    }
  }
  // NVML's pids are ours only if it has found this process under its own.
  const bool pids_agree = FindSample(oom.samples, Metric::kOwnBytes) != nullptr;
  if (!pids_agree) listed.clear();

  std::vector<Neighbour> neighbours;
  const DeviceResult* own = process.FindDevice(oom.device);
  for (const ProcessResult* other : on_same_host) {
    const uint64_t end_us = other->end_us + (other->status == Status::kCompleted ? 0 : kUnseenLifeUs);
    if (other == &process || own == nullptr || oom.time_us < other->info.start_wall_us ||
        oom.time_us > end_us)
      continue;
    for (const DeviceResult& device : other->devices) {
      if (device.info.uuid.empty() || device.info.uuid != own->info.uuid || device.totals.allocations == 0)
        continue;
      Neighbour neighbour = Traced(*other, device, oom.time_us);
      const bool same_namespace = other->info.pid_namespace == process.info.pid_namespace;
      const auto entry = std::find_if(listed.begin(), listed.end(),
                                      [&](const Neighbour& n) { return n.pid == neighbour.pid; });
      if (same_namespace && entry != listed.end()) {
        neighbour.bytes = std::max(*entry->bytes, neighbour.stranded_bytes);
        listed.erase(entry);
      } else if (pids_agree && (same_namespace || !listed.empty())) {
        continue;  // It had gone by then, or is in the list under a pid that we cannot match.
      }
      if (neighbour.bytes != 0) neighbours.push_back(std::move(neighbour));
    }
  }
  neighbours.insert(neighbours.end(), listed.begin(), listed.end());
  std::stable_sort(neighbours.begin(), neighbours.end(),
                   [](const Neighbour& a, const Neighbour& b) { return a.bytes > b.bytes; });
  return neighbours;
}

}  // namespace vramtrace
