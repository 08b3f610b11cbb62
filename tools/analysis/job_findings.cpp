// What shows only when processes are set side by side.
#include <algorithm>
#include <bit>

#include "tools/analysis/job.h"
#include "tools/analysis/phrases.h"
#include "tools/analysis/summary.h"

namespace vramtrace {
namespace {

// Hosts' clocks agree no better than this without special care.
constexpr uint64_t kClockErrorUs = 1'000'000;

uint64_t Median(std::vector<uint64_t> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

const DeviceResult* MainDevice(const ProcessResult& process) {
  const auto largest = std::max_element(
      process.devices.begin(), process.devices.end(),
      [](const DeviceResult& a, const DeviceResult& b) { return a.peak_bytes < b.peak_bytes; });
  return largest != process.devices.end() && largest->peak_bytes != 0 ? &*largest : nullptr;
}

// Only as many as a brief summary has, so that the answer is the same with summaries and without.
std::map<std::string, uint64_t> LargestSites(const std::vector<Holder>& holders) {
  std::map<std::string, uint64_t> sites;
  for (size_t i = 0; i < std::min(holders.size(), kBriefHolders); ++i)
    sites[SiteOf(holders[i].stack)] += holders[i].bytes;
  return sites;
}

// Finds the sizes of exports that are no longer live, which only the events still have.
class ExportFinder : public ReplayObserver, BlockListener {
 public:
  BlockListener* Listener() override { return this; }
  void OnBlockBegin(const Block&) override {}
  void OnBlockEnd(const Block& block, const Event&) override {
    if ((block.origin.flags & flag::kExported) != 0) sizes[block.origin.extra] = block.origin.size;
  }
  IdMap<uint64_t> sizes;
};

}  // namespace

std::optional<PeerComparison> CompareWithPeers(const OomResult& oom, const ProcessResult& process,
                                               const std::vector<ProcessResult>& all) {
  std::vector<uint64_t> peaks;
  std::vector<std::map<std::string, uint64_t>> peers_sites;
  for (const ProcessResult& peer : all) {
    const DeviceResult* device = MainDevice(peer);
    const JobIdentity& identity = peer.identity;
    if (device == nullptr || !identity.rank || identity.rank == process.identity.rank ||
        identity.job != process.identity.job || identity.restart != process.identity.restart) {
      continue;
    }
    peaks.push_back(device->peak_bytes);
    peers_sites.push_back(LargestSites(device->peak.holders));
  }
  if (peaks.empty() || !process.identity.rank) return std::nullopt;
  PeerComparison comparison{peaks.size(), Median(peaks)};
  for (const auto& [site, bytes] : LargestSites(oom.memory.holders)) {
    std::vector<uint64_t> theirs;
    theirs.reserve(peers_sites.size());
    for (auto& sites : peers_sites) theirs.push_back(sites[site]);
    const uint64_t usual = Median(std::move(theirs));
    if (bytes > usual && bytes - usual > comparison.site_bytes - comparison.site_median_bytes) {
      comparison = {comparison.peers, comparison.median_peak_bytes, site, bytes, usual};
    }
  }
  return comparison;
}

std::optional<std::string> DoubtAboutOrder(const JobResult& job) {
  const JobOom* first = nullptr;
  for (const JobOom& entry : job.ooms) {
    if (entry.oom->recovered) continue;
    if (first == nullptr) first = &entry;
    const uint64_t gap_us = entry.oom->time_us - first->oom->time_us;
    if (gap_us >= kClockErrorUs || entry.process->info.boot_id == first->process->info.boot_id) continue;
    return entry.process->Label() + " on " + entry.process->info.host + " failed only " +
           FormatDuration(gap_us) + " after " + first->process->Label() +
           "; the hosts' clocks may differ by more, so either may have been first";
  }
  return std::nullopt;
}

void FindStrandedImports(std::vector<ProcessResult>& processes) {
  IdSet live_exports;
  for (const ProcessResult& process : processes)
    live_exports.insert(process.exports.begin(), process.exports.end());
  std::map<const ProcessResult*, IdMap<uint64_t>> ended_exports;
  for (ProcessResult& importer : processes) {
    for (Sharing& import : importer.imports) {
      for (const ProcessResult& exporter : processes) {
        if (live_exports.contains(import.digest) || import.bytes != 0) break;
        if (&exporter == &importer || exporter.info.boot_id != importer.info.boot_id) continue;
        const auto [entry, is_new] = ended_exports.try_emplace(&exporter);
        if (is_new) {
          ExportFinder finder;
          ReadRecording(exporter.source, &finder);
          entry->second = std::move(finder.sizes);
        }
        if (const auto size = entry->second.find(import.digest); size != entry->second.end())
          import.bytes = size->second;
      }
    }
    const auto [count, bytes, site] = StrandedImports(importer, std::nullopt);
    if (count == 0) continue;
    importer.findings.push_back({"stranded_imports", Severity::kWarning,
                                 Counted(count, "import") + " opened at " + site +
                                     " outlived the exporter's free and were never "
                                     "closed: they likely hold " +
                                     FormatBytes(bytes)});
  }
}

Stranded StrandedImports(const ProcessResult& process, std::optional<int16_t> device) {
  Stranded stranded;
  for (const Sharing& import : process.imports) {
    if (import.bytes == 0 || device.value_or(import.device) != import.device) continue;
    if (stranded.count++ == 0) stranded.site = SiteOf(import.stack);
    stranded.bytes += import.bytes;
  }
  return stranded;
}

std::vector<Finding> FindHostOoms(const std::vector<ProcessResult>& processes) {
  struct Host {
    uint64_t killed = 0;
    uint64_t pinned = 0;
    uint64_t used = 0;
    uint64_t limit = 0;
    bool all_powers_of_two = true;
  };
  std::map<std::string, Host> hosts;
  for (const ProcessResult& process : processes) {
    if (process.status != Status::kInterrupted || process.HasFailed()) continue;
    Host& host = hosts[process.info.host];
    ++host.killed;
    host.pinned += process.PinnedBytes();
    if (const SampleTotals* limit = FindSample(process.host_samples, Metric::kCgroupLimitBytes))
      host.limit = limit->last;
    if (const SampleTotals* resident = FindSample(process.host_samples, Metric::kHostResidentBytes))
      host.used += resident->last;
    for (const Holder& holder : process.host_holders) {
      host.all_powers_of_two = host.all_powers_of_two && std::has_single_bit(holder.bytes / holder.count);
    }
  }
  std::vector<Finding> findings;
  for (const auto& [name, host] : hosts) {
    const uint64_t used = std::max(host.used, host.pinned);
    if (host.limit == 0 || used < host.limit / 100 * 85) continue;
    std::string message = name + ": " + Counted(host.killed, "killed process", "killed processes") +
                          " held " + FormatBytes(used) + " of a cgroup limit of " + FormatBytes(host.limit) +
                          ", with no GPU failure: the host likely ran out of memory";
    if (host.pinned != 0) message += ". " + FormatBytes(host.pinned) + " was pinned";
    if (host.pinned != 0 && host.all_powers_of_two)
      message += ", all in powers of two, which suggests an allocator's rounding";
    findings.push_back({"host_oom", Severity::kCritical, std::move(message)});
  }
  return findings;
}

}  // namespace vramtrace
