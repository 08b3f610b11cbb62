// What the analyses find, as plain values. Times are wall-clock microseconds, and sizes are bytes.
// fields.h gives each field its name in JSON, and says which a summary stores.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collector/format/job.h"
#include "collector/format/metrics.h"
#include "collector/read/recording.h"
#include "tools/analysis/findings.h"
#include "tools/analysis/tensors/clues.h"
#include "tools/analysis/tensors/roles.h"
#include "tools/model/stacks/frame.h"

namespace vramtrace {

// The mildest first. Harmless growth is too slow to matter, or ends with a generation.
enum class Verdict : uint8_t { kUnfreed, kPlateau, kHarmless, kGrowing };
enum class Cause : uint8_t {
  kUnknown,
  kExhausted,
  kLeak,
  kFragmentation,
  kFrameworkCache,
  kPoolIdle,
  kLimit,
  kOtherProcess,
  kUntracked,
  kOversized,
  kNotDeviceMemory,
  kHostMemory,
};
// Refines a cause.
enum class Mechanism : uint8_t {
  kNone,
  kGraphPools,
  kFragmentation,
  kHeapCap,
  kWeights,
  kActivations,
  kOptimizerState,
  kOptimizerTemporaries,
  kLargeRequest,
  kUnusualInput,
  kNewPath,
  kGraphKept,
  kAccumulation,
  kGrowingBuffer,
  kDuplicate,
  kFailedAttempt,
};
// The kind of change that a fix is.
enum class Action : uint8_t {
  kOther,
  kSmallerModel,
  kSmallerBatch,
  kCheckpointActivations,
  kLighterOptimizer,
  kOptimizerInPlace,
  kChunk,
  kLimitInput,
  kLeaveHeadroom,
  kNoGrad,
  kRelease,
  kDropCopy,
  kLeaveHandler,
  kShareGraphPool,
  kAllocatorSetting,
  kRaiseCap,
  kEmptyCache,
  kSelectDevice,
  kOtherProcess,
  kHostMemory,
};
// What became of a failure, the mildest first.
enum class OomOutcome : uint8_t {
  kRecovered,  // A retry worked, so the program never saw it.
  kSurvived,   // The program went on.
  kFatal,      // The process ended, or has done nothing since.
};
enum class ShareKind : uint8_t {
  kHeapBlocks,
  kHeapIdle,
  kGraphPoolIdle,
  kLibrary,
  kPoolIdle,
  kOwnUntracked,
  kOtherProcesses,
  kOwnHost,
  kHost,
  kUnattributed,
  kFree,
};
std::string_view NameOf(OomOutcome outcome);
constexpr Severity SeverityOf(OomOutcome outcome) {
  return outcome == OomOutcome::kFatal ? Severity::kCritical : Severity::kWarning;
}
std::string_view NameOf(Action action);
std::string_view NameOf(ShareKind kind);
std::string_view NameOf(Verdict verdict);
std::string_view NameOf(Cause cause);
std::string_view TitleOf(Cause cause);  // For people: "Idle cache".
std::string_view NameOf(Level level);
// Empty for a metric of a later version.
std::string_view MetricName(uint64_t metric);

inline constexpr uint64_t kHourUs = 3'600'000'000;

// How a holder grew, over the part of the run in which it did. For objects, which have no size, "bytes"
// are their number.
struct Trend {
  Verdict verdict = Verdict::kUnfreed;
  uint64_t grown_bytes = 0;
  uint64_t grown_count = 0;
  uint64_t steps = 0;  // 0 if only the clock told its passes apart.
  uint64_t duration_us = 0;
  uint64_t device_allocations = 0;  // As in Growth; 0 if unknown.
  uint64_t bytes_per_step = 0;
  uint64_t bytes_per_hour = 0;
  uint64_t last_rise_us = 0;
  StepUnit unit = StepUnit::kStep;
};

inline constexpr uint64_t kStepsToJudgeALeak = 4;

// Whether growth has gone on for steps or for long, so that it has a rate worth stating.
inline bool ShowsItsPace(const Trend& trend) {
  constexpr uint64_t kLongEnoughUs = 60'000'000;
  return trend.steps != 0 || trend.duration_us >= kLongEnoughUs;
}

// Live blocks of one level from one stack under one folded range.
struct Holder {
  uint64_t bytes = 0;
  uint64_t count = 0;
  Kind kind = Kind::kNone;  // This and the texts below are those of the largest part.
  uint16_t flags = 0;
  std::string heap;  // The name of the one that its blocks belong to; empty for the driver's.
  std::string api;
  std::string library;  // The file name of the module that called CUDA.
  std::string thread;
  std::vector<std::string> range_path;
  Frames stack;
  uint64_t allocations = 0;  // Over the whole run.
  Trend trend;
  RoleBytes roles;  // They add up to `bytes`.
  Phase phase = Phase::kUnknown;
  uint64_t largest_bytes = 0;  // Of one of its tensors; 0 if unknown.
};

// For sorting or choosing among a list's items without moving them.
template <class List>
auto PointersTo(List& list) {
  std::vector<decltype(list.data())> pointers(list.size());
  std::iota(pointers.begin(), pointers.end(), list.data());
  return pointers;
}

// At most `count` of a list, in its order: those with the gravest outcomes, and among equals the earlier.
template <class Item, class OutcomeOf>
std::vector<const Item*> Gravest(const std::vector<Item>& list, size_t count, OutcomeOf outcome_of) {
  std::vector<const Item*> chosen = PointersTo(list);
  std::ranges::stable_sort(chosen, std::greater(), [&](const Item* item) { return outcome_of(*item); });
  chosen.resize(std::min(count, chosen.size()));
  std::ranges::sort(chosen);
  return chosen;
}

std::string JoinPath(const std::vector<std::string>& path);

// One line of a table that adds up.
struct Share {
  ShareKind kind = ShareKind::kLibrary;
  std::string label;
  uint64_t bytes = 0;
  bool estimated = false;
  std::string remark;
};

// One device's memory at one moment. Its holders and idle_bytes add up to live_bytes, as do its shares.
struct MemoryView {
  uint64_t time_us = 0;
  uint64_t live_bytes = 0;
  uint64_t idle_bytes = 0;
  std::vector<Holder> holders;  // Largest first.
  std::vector<Share> shares;
  RoleBytes roles;  // Of the heaps' blocks.
};

// What a process may use of a device: our limit, or else its size. 0 if that is not known.
inline uint64_t CapacityOf(const DeviceInfo& device) {
  return device.limit_bytes != 0 ? device.limit_bytes : device.total_bytes;
}

struct DeviceResult {
  DeviceInfo info;
  DeviceTotals totals;
  uint64_t peak_bytes = 0;
  uint64_t peak_us = 0;
  std::vector<std::string> peak_range;
  MemoryView end;
  MemoryView peak;              // The moment at which holders held the most.
  std::vector<Holder> objects;  // Contexts, modules, graph executables and the like, also if none is left.
  std::vector<PoolState> pools;
  History history;
  std::vector<SampleTotals> samples;
  Position position;     // At the end.
  RoleBytes peak_roles;  // When the heaps' blocks held the most.
  // The growing holders that Python freed on its way out, as they were before that.
  std::vector<Holder> grown_until_exit;
};

// The sum over the physical kinds.
KindTotals PhysicalTotals(const DeviceTotals& totals);
constexpr bool IsPinned(Kind kind) {
  return kind == Kind::kPinned || kind == Kind::kRegistered || kind == Kind::kHostVmm;
}

// Blocks that keep mostly idle arenas from being released.
struct StragglerResult {
  Holder holder;
  uint64_t idle_bytes = 0;
};

// One allocator's arenas on one device, at one moment.
struct CacheResult {
  std::string heap;
  uint64_t reserved_bytes = 0;
  uint64_t held_bytes = 0;          // By its blocks, but for those that are another heap's arenas.
  uint64_t idle_bytes = 0;          // What it can reuse or release.
  uint64_t private_idle_bytes = 0;  // What only the graphs that were captured into it can use.
  uint64_t largest_free_block = 0;
  std::vector<StragglerResult> stragglers;
};

// Another process on the same GPU.
struct Neighbour {
  uint32_t pid = 0;
  std::optional<uint64_t> rank;
  bool traced = false;
  std::optional<uint64_t> bytes;  // All that it took, if NVML tells; else what its trace shows.
  uint64_t idle_bytes = 0;
  bool never_allocated = false;
  uint64_t stranded_bytes = 0;  // In imports that it keeps open after the exporter has freed them.
  std::string site;             // Its largest holder's, or that of its context if it never allocated.
  Frames stack;                 // Of that holder.
  bool loaded_astray = false;   // That holder was read from a file, and the process works on another GPU.
};

// How a failed rank differs from the other ranks at their peaks.
struct PeerComparison {
  uint64_t peers = 0;
  uint64_t median_peak_bytes = 0;
  std::string site;  // The one that exceeds their median by the most, if any does.
  uint64_t site_bytes = 0;
  uint64_t site_median_bytes = 0;
};

// Something to try.
struct Fix {
  Action action = Action::kOther;
  std::string text;
  uint64_t saves_bytes = 0;  // At most; 0 if unknown.
  bool checked = false;      // A replay has confirmed it.
};

// What replays under other settings of the allocator made of a request that had failed.
struct SettingsTrial {
  std::string cure;  // The best setting that got past it, as the user would write it; empty if none did.
  uint64_t spare_bytes = 0;  // What tensors could then still have had.
  auto Wire() { return std::tie(cure, spare_bytes); }
};

// One incident: a request that ran out of memory, with its retries, and the device as it then was.
struct OomResult {
  // What the process itself recorded.
  uint64_t time_us = 0;
  OomOutcome outcome = OomOutcome::kFatal;
  int16_t device = kNoDevice;
  HeapInfo heap;  // The one that asked, if any did.
  Kind kind = Kind::kNone;
  std::string api;
  std::string library;
  std::string thread;
  uint64_t requested_bytes = 0;  // 0: the call names no size.
  uint64_t failed_calls = 0;
  uint64_t smaller_bytes = 0;  // What a smaller retry got; 0 if there was none.
  bool was_optional = false;   // The caller had said that it could do without.
  bool refused = false;        // By our limit.
  uint64_t pool = 0;
  std::vector<std::string> range_path;
  Frames stack;
  uint64_t total_bytes = 0;  // 0: unknown.
  uint64_t limit_bytes = 0;
  std::optional<uint64_t> free_bytes;  // As the driver told it at the failure.
  uint64_t arena_bytes = 0;            // What a heap asked the driver for, to serve the request.
  uint64_t steps = 0;                  // As the ledger's loops count them.
  Position position;
  Clues clues;
  std::optional<SettingsTrial> trial;  // Nothing if no replay could tell.
  DeviceTotals totals;
  MemoryView memory;
  std::vector<Holder> objects;
  std::vector<Holder> host_holders;
  std::vector<PoolState> pools;
  std::vector<CacheResult> caches;  // The asker's first, if it has one; then by size.
  std::vector<SampleTotals> samples;
  bool caught = false;  // The program reported it through vramtrace.h.
  std::string note;
  bool integrated = false;  // The device shares the host's memory.

  bool Recovered() const { return outcome == OomOutcome::kRecovered; }
  // Whether an allocator gave up without asking the driver.
  bool IsAtCap() const { return failed_calls == 0 && kind == Kind::kHeapBlock && heap.id != kNoHeap; }
  // Whether its host_holders, and its stragglers, bear on it.
  bool InvolvesHost() const { return TraitsOf(kind).level == Level::kNotDevice || integrated; }
  std::span<const StragglerResult> StragglersToBlame() const;
  // Whether the GPU's memory ran out, and not the host's or its addresses. It needs the cause.
  bool IsOfDevice() const {
    return cause != Cause::kNotDeviceMemory &&
           (TraitsOf(kind).level != Level::kNotDevice || (integrated && !refused));
  }

  // What follows once the whole job is known.
  Cause cause = Cause::kUnknown;
  Mechanism mechanism = Mechanism::kNone;
  std::string explanation;
  std::vector<std::string> remarks;
  std::vector<std::string> evidence;
  Frames suspects;  // These two have the best first.
  std::vector<Fix> fixes;
  std::optional<uint64_t> needed_bytes;  // Of the whole device, to finish the step.
  std::vector<Share> table;              // Adds up to the device's total.
  std::vector<Neighbour> neighbours;
  bool leads_run = false;  // It is the first of its run's gravest, and no retry got past it.
  std::optional<PeerComparison> peers;

  std::vector<std::string> Advice() const;  // The fixes' texts.
  std::string_view MechanismName() const;
  std::string_view Title() const;  // For people: "Optimizer state".
};

// Memory that one process lends and another borrows, matched by a digest of the handle.
struct Sharing {
  uint64_t digest = 0;
  uint64_t bytes = 0;  // Known only once the exporter has freed it.
  int16_t device = kNoDevice;
  Frames stack;
};

struct SnapshotResult {
  std::string name;
  int16_t device = kNoDevice;
  MemoryView memory;
};

struct SlowCall {
  uint64_t count = 0;
  uint64_t longest_us = 0;
  std::string api;
  Frames stack;
};

// What CUPTI saw and the hooks did not.
struct AuditResult {
  AuditTotals totals;
  uint64_t unseen_allocations = 0;
  uint64_t unseen_bytes = 0;
};

// One moment on a machine's two clocks.
struct ClockAnchor {
  uint64_t monotonic_us = 0;
  uint64_t wall_us = 0;
};

// Everything about one process that needs no other. A summary stores exactly this.
struct ProcessResult {
  ProcessInfo info;
  std::string script;  // What a Python interpreter was running, if its stacks show that.
  Status status = Status::kInterrupted;
  int32_t exit_status = 0;
  bool exact = true;
  uint64_t lost_events = 0;
  Progress progress;
  uint64_t segments = 0;
  uint64_t segment_bytes = 0;
  uint64_t end_us = 0;
  ClockAnchor latest_anchor;  // As the process read it, whatever ProcessSource::clock_shift_us is.
  std::vector<DeviceResult> devices;
  DeviceTotals host;  // Pinned and managed memory.
  std::vector<Holder> host_holders;
  std::vector<SampleTotals> host_samples;
  std::vector<OomResult> ooms;
  uint64_t omitted_ooms = 0;
  SlowCall slow_calls;
  AuditResult audit;
  std::vector<Sharing> imports;
  std::vector<uint64_t> exports;  // The digests of those still live.
  std::vector<Notice> notices;    // With wall-clock times.
  std::vector<NoticeTotals> notice_totals;
  std::vector<SnapshotResult> snapshots;
  std::vector<Finding> findings;

  ProcessSource source;
  bool is_brief = false;  // See kBriefHolders.

  // What follows once the whole job is known.
  JobIdentity identity;
  std::optional<uint64_t> shared_rank;  // Its launcher's, which is not believed since others had it too.
  uint64_t run = 1;                     // RunResult::number.
  bool beside_other_runs = false;       // They are shown together, so its label names its own.

  // "train.py" or "trainer".
  std::string_view Name() const { return script.empty() ? FileName(info.program) : script; }
  // For people, to whom a process that exits with an error has failed and not "completed".
  std::string_view StatusWord() const {
    return status == Status::kCompleted && ExitCode() != 0 ? "failed" : StatusName(status);
  }
  // The failure on that device that ended it, or null.
  const OomResult* FatalOom(int ordinal) const;
  // "rank 3 (pid 812)", "pid 812", "pid 812 (run 2)", or the name of an imported file.
  std::string Label() const;
  // "pid 812 on node7", or the label alone if the host is not known.
  std::string LabelWithHost() const { return Label() + (info.host.empty() ? "" : " on " + info.host); }
  // "pid 812, GPU 0", or with kNoDevice the label alone.
  std::string Place(int ordinal) const;
  // As a shell would show it.
  int ExitCode() const { return exit_status & 0xff; }
  // A killed process's last sign of life may be a heartbeat old.
  bool MayHaveRunAt(uint64_t wall_us) const;
  const DeviceResult* FindDevice(int ordinal) const;
  uint64_t Rotations() const { return std::max<uint64_t>(progress.segment, 1) - 1; }
  uint64_t PinnedBytes() const;
  uint64_t PeakBytes() const;
  // Whether an incident had this outcome, or a graver one.
  bool HasIncident(OomOutcome at_least) const;
  bool HasUnrecoveredOom() const { return HasIncident(OomOutcome::kSurvived); }
};

const SampleTotals* FindSample(const std::vector<SampleTotals>& samples, Metric metric);

struct GpuOverview {
  std::string host;
  DeviceInfo info;
  std::string driver;
  std::string interconnect;
  uint64_t processes = 0;
  uint64_t busy_us = 0;     // While any of them ran.
  uint64_t peak_bytes = 0;  // An upper bound, if there are several.
  std::optional<uint64_t> sampled_peak_bytes;
  std::optional<double> utilization;  // This and the next three are means.
  std::optional<double> memory_utilization;
  std::optional<double> power_watts;
  std::optional<double> temperature;
  std::optional<double> energy_joules;
};

struct Overview {
  Severity level = Severity::kInfo;
  uint64_t start_us = 0;  // Of the first process. Times on the command line count from here.
  uint64_t duration_us = 0;
  uint64_t gpu_us = 0;
  std::optional<double> energy_joules;
  std::vector<GpuOverview> gpus;
  std::array<KindTotals, kKindCount> kinds{};
  uint64_t slow_calls = 0;
  uint64_t alerts = 0;
  uint64_t actions = 0;
  uint64_t rotations = 0;
  uint64_t pruned_bytes = 0;
  uint64_t lost_events = 0;
  uint64_t unreadable_processes = 0;
  bool exact = true;
  bool has_blind_spot = false;  // See kMarksBlindSpot.

  std::string_view LevelName() const { return level == Severity::kInfo ? "safe" : NameOf(level); }
  double GpuHours() const { return static_cast<double>(gpu_us) / 3.6e9; }
  double PerSecond(uint64_t count) const {
    return static_cast<double>(count) / (static_cast<double>(std::max<uint64_t>(duration_us, 1)) / 1e6);
  }
};

struct JobOom {
  const ProcessResult* process;
  const OomResult* oom;
};

// One start of the job, with its restarts. docs/jobs.md says which processes make one.
struct RunResult {
  uint64_t number = 0;  // From 1, the earliest.
  uint64_t start_us = UINT64_MAX;
  uint64_t end_us = 0;
  uint64_t processes = 0;
  bool ran_out = false;
  bool interrupted = false;
  bool selected = false;
};

struct JobResult {
  std::vector<RunResult> runs;           // All that the trace has; the rest is of those selected.
  std::vector<ProcessResult> processes;  // By rank, then by start.
  std::vector<JobOom> ooms;              // In time order.
  std::vector<Finding> findings;         // The processes' too; the gravest first.
  std::vector<uint64_t> missing_ranks;
  std::optional<uint64_t> world_size;
  Overview overview;

  // The latest run's first; in each run the gravest outcome first, and then in time order.
  std::vector<const JobOom*> OomsByInterest() const;
  // The index in `ooms` of the first of those, unless the latest run had none.
  std::optional<size_t> LeadingOom() const;

  JobResult() = default;
  JobResult(JobResult&&) = default;  // `ooms` points into `processes`, so there is no copy.
  JobResult& operator=(JobResult&&) = default;
};

}  // namespace vramtrace
