#include "collector/read/read_budget.h"

#include <algorithm>

#include "collector/base/arithmetic.h"
#include "collector/base/units.h"
#include "collector/format/read_limits.h"
#include "collector/read/recording.h"

namespace vramtrace {
namespace {

// A definition's or a resolved frame's place in its table, without its texts.
constexpr uint64_t kBytesPerEntry = 192;
// Searching or copying memory is this much faster than decoding it.
constexpr uint64_t kBytesPerStep = 16;

template <class T>
uint64_t BytesOf(const std::vector<T>& list) {
  return list.capacity() * sizeof(T);
}

uint64_t BytesOf(const Site& site) {
  uint64_t bytes = BytesOf(site.visits.loops) + BytesOf(site.visits.sizes.changes);
  for (const Loop& loop : site.visits.loops) bytes += BytesOf(loop.carried.changes);
  return bytes;
}

// Leaves out the parts that their counts' limits keep small.
uint64_t BytesOf(const LedgerState& state) {
  uint64_t bytes = state.pools.Bytes() + state.sites.Bytes() + state.threads.Bytes() +
                   state.open_ranges.Bytes() + state.audit_entries.Bytes();
  for (const BlockTable& blocks : state.blocks) bytes += blocks.Bytes();
  for (const auto& [id, thread] : state.threads)
    bytes += BytesOf(thread.undo) + BytesOf(thread.trail.changes);
  for (const auto& [id, site] : state.sites) bytes += BytesOf(site);
  for (const std::vector<Incident>* moments : {&state.incidents, &state.snapshots}) {
    for (const Incident& incident : *moments) {
      bytes += BytesOf(incident.sites) + BytesOf(incident.pools) + BytesOf(incident.samples);
      for (const Site& site : incident.sites) bytes += BytesOf(site);
    }
  }
  return bytes;
}

// What BytesOf goes through.
uint64_t EntriesOf(const LedgerState& state) {
  uint64_t entries = state.threads.slots() + state.sites.slots();
  for (const std::vector<Incident>* moments : {&state.incidents, &state.snapshots}) {
    for (const Incident& incident : *moments) entries += 1 + incident.sites.size();
  }
  return entries;
}

bool IsReported(const Site& site, const LedgerState& state) {
  if (site.live_count != 0 || TraitsOf(site.kind).level == Level::kObject) return true;
  const auto device = state.devices.find(site.device);
  const auto held_at = [&](PeakKind which) {
    return site.ShareAt(which, device->second.peaks[which]).count != 0;
  };
  return device != state.devices.end() && (held_at(kPhysicalPeak) || held_at(kUsedPeak));
}

}  // namespace

uint64_t ReadBudget::AllowanceFor(uint64_t bytes_on_disk) {
  return is_lifted_ ? UINT64_MAX : limit::Allowance(bytes_on_disk);
}

void ReadBudget::Credit(const SegmentFile& segment) {
  for (const StoredPacket& packet : segment.scan.packets) Credit(packet.end - packet.offset);
}

// Those that the ledger later forgets still count, since a report may have resolved them.
void ReadBudget::CountDefinition(RecordType type, std::string_view body) {
  const Stack* stack =
      type == RecordType::kStack ? ledger_.definitions().FindStack(WireReader(body).Varint()) : nullptr;
  if (stack != nullptr) CountFrames(*stack);
  Keep(kBytesPerEntry +
       (stack != nullptr ? BytesOf(stack->frames) + BytesOf(stack->python_frames) : body.size()));
}

// The names of each frame were searched, and a report copies them once for each different frame.
void ReadBudget::CountFrames(const Stack& stack) {
  for (const StackFrame& frame : ledger_.definitions().FramesOf(stack)) {
    const uint64_t bytes = origins_.OfFrame(frame);
    Spend(bytes / kBytesPerStep);
    if (known_frames_.insert(frame.Hash()).second) Keep(kBytesPerEntry + bytes);
  }
}

void ReadBudget::CountFollowed(const Event& event, bool keeps_sites) {
  const LedgerState& state = ledger_.state();
  steps_ += state.devices.size();
  if (std::exchange(followed_sites_, state.sites.size()) < state.sites.size() && keeps_sites)
    Keep(origins_.Of(event));
  if (event.type != EventType::kRangeBegin && event.type != EventType::kRangeEnd &&
      event.type != EventType::kMark) {
    return;
  }
  const uint64_t bytes = origins_.OfRange(event.range);
  Spend(bytes / kBytesPerStep);
  if (event.type == EventType::kRangeBegin) {
    if (open_range_bytes_.try_emplace(event.instance, bytes).second) Keep(bytes);
    const RangeNode* range = ledger_.definitions().FindRange(event.range);
    if (range != nullptr && followed_paths_.insert(range->path).second) Keep(bytes);
  } else if (event.type == EventType::kRangeEnd && open_range_bytes_.contains(event.instance)) {
    kept_bytes_ -= open_range_bytes_.at(event.instance);
    open_range_bytes_.erase(event.instance);
  }
}

void ReadBudget::CountLedgerScan() {
  Measure(nullptr);
  uint64_t entries = 0;
  ledger_.definitions().ForEach([&]<class Definition>(RecordType, const Definition& definition) {
    if constexpr (std::is_same_v<Definition, StackRecord>) entries += definition.frames.size();
    entries += kStepsPerRecord;
  });
  Spend(entries + state_bytes_ / kBytesPerStep);
}

void ReadBudget::CountReport() {
  Measure(nullptr);
  const LedgerState& state = ledger_.state();
  if (state.devices.size() > limit::kDevices.most) Refuse(limit::kDevices.Excess(state.devices.size()));
  Spend(state.devices.size() * (state.sites.slots() + state.pools.slots()));

  for (const auto& [id, site] : state.sites) {
    if (IsReported(site, state)) Keep(origins_.Of(site));
  }
  for (const std::vector<Incident>* moments : {&state.incidents, &state.snapshots}) {
    for (const Incident& incident : *moments) CountReport(incident);
  }
  for (const auto& [ordinal, device] : state.devices)
    Keep(origins_.OfRange(device.peaks[kPhysicalPeak].range));
  state.TableFor(Kind::kImported).ForEach([&](const Block& block) {
    if (block.origin.kind == Kind::kImported) Keep(origins_.OfStack(block.origin.stack));
  });
}

void ReadBudget::CountReport(const Incident& incident) {
  Keep(origins_.Of(incident.last));
  for (const Site& site : incident.sites) {
    Keep(origins_.Of(site));
    for (const HeapLayout& layout : incident.layouts) {
      if (layout.heap != site.heap) continue;
      for (const Straggler& straggler : layout.stragglers) {
        if (straggler.site == site.id) Keep(origins_.Of(site));
      }
    }
  }
}

void ReadBudget::Measure(const LedgerState* checkpoint) {
  const uint64_t bytes_before = state_bytes_;
  unmeasured_steps_ = state_bytes_ = 0;
  for (const LedgerState* state : {&ledger_.state(), checkpoint}) {
    if (state == nullptr) continue;
    Spend(EntriesOf(*state));
    state_bytes_ += BytesOf(*state);
  }
  Keep(0);
  const uint64_t room = AllowanceFor(bytes_on_disk_) - state_bytes_ - kept_bytes_;
  steps_between_measures_ =
      std::clamp(room / (2 * sizeof(Site)), kLeastStepsBetweenMeasures, kMostStepsBetweenMeasures);
  // Filling memory is work too, and checkpoints can do it again and again.
  Spend(SaturatingSub(state_bytes_, bytes_before) / kBytesPerStep);
}

void ReadBudget::Spend(uint64_t steps) {
  steps_ += steps;
  const uint64_t allowance = AllowanceFor(bytes_on_disk_);
  if (steps_ > allowance) Refuse("it takes more than " + FormatCount(allowance) + " steps to read");
}

void ReadBudget::Keep(uint64_t bytes) {
  kept_bytes_ += bytes;
  unmeasured_steps_ += bytes / sizeof(Site);
  const uint64_t allowance = AllowanceFor(bytes_on_disk_);
  if (state_bytes_ + kept_bytes_ > allowance)
    Refuse("it takes more than " + FormatBytes(allowance) + " of memory to read");
}

void ReadBudget::Keep(const OriginSize& origin) {
  Keep(origin.copied_bytes);
  Spend(origin.printed_bytes / kBytesPerStep);
}

void ReadBudget::Refuse(const std::string& excess) const {
  throw TraceError(path_ + ": refused, as far too costly for " + FormatBytes(bytes_on_disk_) +
                   " on disk: " + excess + "; if you trust it, add --no-limits");
}

}  // namespace vramtrace
