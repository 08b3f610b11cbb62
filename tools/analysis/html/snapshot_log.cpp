#include "tools/analysis/html/snapshot_log.h"

#include <algorithm>

namespace vramtrace::html {
namespace {

// The smaller holders are dropped only at the end, so until then they may take this much more room.
constexpr size_t kHoldingsSlack = 4;

uint64_t HashOf(std::string_view text) { return std::hash<std::string_view>()(text); }

// Groups as reports do: by level, by folded range, and by the Python frames alone if there are any.
uint64_t IdentityOf(const Holder& holder) {
  const bool python =
      std::any_of(holder.stack.begin(), holder.stack.end(), [](const Frame* frame) { return frame->python; });
  auto hash = static_cast<uint64_t>(TraitsOf(holder.kind).level);
  for (const std::string& name : holder.range_path) hash = Mix(hash, HashOf(name));
  for (const Frame* frame : holder.stack) {
    if (frame->python != python) continue;
    hash = python ? Mix(Mix(Mix(hash, HashOf(frame->file)), HashOf(frame->function)), frame->line)
                  : Mix(Mix(hash, HashOf(frame->module)), frame->offset);
  }
  return hash;
}

}  // namespace

uint32_t HolderCatalog::Number(const Holder& holder) {
  const auto [entry, is_new] =
      numbers_.try_emplace(IdentityOf(holder), static_cast<uint32_t>(holders_.size()));
  if (is_new) holders_.push_back(holder);
  return entry->second;
}

size_t SnapshotLog::SlotOf(uint32_t holder) {
  const auto [entry, is_new] = slot_numbers_.try_emplace(holder, slots_.size());
  if (is_new) slots_.push_back({holder});
  return entry->second;
}

void SnapshotLog::Begin(uint64_t time_us) {
  // Threads' clocks are read a little out of order, so time is not let run backwards.
  next_.time_us = std::max(next_.time_us, time_us);
  next_.ordinal = track_.changes++;
  next_.coarse = false;
  Snapshot& latest = candidates_[kLatest].snapshot;
  if (next_.ordinal == 0 || (open_ && track_.resolution.SameBucket(latest, next_))) return;
  const uint64_t lasted_us = next_.time_us - latest.time_us;
  Close(lasted_us >= track_.resolution.WidthUs(latest.time_us));
  if (track_.snapshots.back().ordinal == latest.ordinal) track_.snapshots.back().lasted_us = lasted_us;
  if (track_.snapshots.size() > limits_.snapshots || holdings_ > kHoldingsSlack * limits_.holdings) {
    // The latest snapshot is what later changes are told against, so it must outlast the thinning.
    const Role role = std::exchange(track_.snapshots.back().role, Role::kEnd);
    ThinSnapshots(track_, limits_.snapshots, kHoldingsSlack * limits_.holdings);
    track_.snapshots.back().role = role;
    holdings_ = CountHoldings(track_);
  }
}

void SnapshotLog::Add(size_t slot, uint64_t bytes, uint64_t count) {
  Slot& entry = slots_[slot];
  entry.at[kLatest].bytes += bytes;
  entry.at[kLatest].count += count;
  held_bytes_ += bytes;
  for (size_t i = 0; i < kCandidates; ++i) {
    if (!std::exchange(entry.listed[i], true)) candidates_[i].changed.push_back(slot);
  }
}

void SnapshotLog::ClearHolders() {
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    const Amount held = slots_[slot].at[kLatest];
    if (held != Amount{}) Add(slot, -held.bytes, -held.count);
  }
}

void SnapshotLog::Commit(uint64_t live_bytes, uint64_t range) {
  next_.live_bytes = live_bytes;
  if (!next_.coarse) next_.used_bytes = held_bytes_;
  for (const PeakKind which : {kPhysicalPeak, kUsedPeak}) {
    if (!open_ || IsHigher(which, next_, candidates_[which].snapshot)) Take(which, range);
  }
  Take(kLatest, range);
  open_ = true;
}

void SnapshotLog::CommitCoarse(uint64_t live_bytes, uint64_t used_bytes) {
  next_.coarse = true;
  next_.used_bytes = std::min(used_bytes, live_bytes);
  Commit(live_bytes, 0);
}

Snapshot& SnapshotLog::Keep() {
  Close(true);
  return track_.snapshots.back();
}

void SnapshotLog::Take(size_t candidate, uint64_t range) {
  Candidate& taken = candidates_[candidate];
  Snapshot& snapshot = taken.snapshot;
  std::tie(snapshot.time_us, snapshot.ordinal, snapshot.live_bytes, snapshot.used_bytes, snapshot.coarse) =
      std::tie(next_.time_us, next_.ordinal, next_.live_bytes, next_.used_bytes, next_.coarse);
  taken.range = range;
  if (candidate == kLatest) return;
  for (const size_t slot : taken.changed) {
    slots_[slot].at[candidate] = slots_[slot].at[kLatest];
    slots_[slot].listed[candidate] = false;
  }
  taken.changed.clear();
}

void SnapshotLog::Close(bool keep_latest) {
  if (!std::exchange(open_, false)) return;
  const bool used_first =
      candidates_[kUsedPeak].snapshot.ordinal < candidates_[kPhysicalPeak].snapshot.ordinal;
  Emit(used_first ? kUsedPeak : kPhysicalPeak);
  Emit(used_first ? kPhysicalPeak : kUsedPeak);
  if (keep_latest) Emit(kLatest);
  std::erase_if(candidates_[kLatest].changed, [&](size_t number) {
    Slot& slot = slots_[number];
    slot.listed[kLatest] = slot.at[kLatest] != slot.emitted;
    return !slot.listed[kLatest];
  });
}

void SnapshotLog::Emit(size_t candidate) {
  const Candidate& chosen = candidates_[candidate];
  if (!track_.snapshots.empty() && track_.snapshots.back().ordinal == chosen.snapshot.ordinal) return;
  Snapshot& snapshot = track_.snapshots.emplace_back(chosen.snapshot);
  if (chosen.range != 0) snapshot.range = name_range_(chosen.range);
  for (const size_t number : candidates_[kLatest].changed) {
    Slot& slot = slots_[number];
    if (slot.at[candidate] == slot.emitted) continue;
    slot.emitted = slot.at[candidate];
    snapshot.changes.push_back({slot.holder, slot.emitted.bytes, slot.emitted.count});
  }
  holdings_ += snapshot.changes.size();
}

}  // namespace vramtrace::html
