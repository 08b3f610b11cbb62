// Turns a device's changes into snapshots, at a cost per change that does not depend on how many holders
// there are.
#pragma once

#include <functional>

#include "tools/analysis/html/thinning.h"

namespace vramtrace::html {

// Gives equal holders one number, whichever process they are in.
class HolderCatalog {
 public:
  explicit HolderCatalog(std::vector<Holder>& holders) : holders_(holders) {}
  uint32_t Number(const Holder& holder);

 private:
  std::vector<Holder>& holders_;
  IdMap<uint32_t> numbers_;
};

// One change is Begin, any number of Add, then Commit.
class SnapshotLog {
 public:
  using RangeNamer = std::function<std::string(uint64_t range)>;

  SnapshotLog(Track& track, const Limits& limits, RangeNamer name_range)
      : track_(track), limits_(limits), name_range_(std::move(name_range)) {}

  size_t SlotOf(uint32_t holder);

  void Begin(uint64_t time_us);
  // Unsigned arithmetic wraps, so these subtract too.
  void Add(size_t slot, uint64_t bytes, uint64_t count);
  void ClearHolders();
  void Commit(uint64_t live_bytes, uint64_t range);
  void CommitCoarse(uint64_t live_bytes, uint64_t used_bytes);

  // Makes a snapshot of the change just committed, for the caller to give a role or a map.
  Snapshot& Keep();

  uint64_t now_us() const { return next_.time_us; }

 private:
  // A bucket's candidates for a snapshot: its two peaks, then its latest state.
  static constexpr size_t kLatest = kPeakKinds;
  static constexpr size_t kCandidates = kLatest + 1;

  struct Amount {
    uint64_t bytes = 0;
    uint64_t count = 0;
    bool operator==(const Amount&) const = default;
  };
  struct Slot {
    uint32_t holder = kNoHolder;
    Amount emitted;
    std::array<Amount, kCandidates> at{};
    std::array<bool, kCandidates> listed{};
  };
  struct Candidate {
    Snapshot snapshot;
    uint64_t range = 0;
    // The slots that changed since a peak was taken; for the latest state, since the last snapshot.
    std::vector<size_t> changed;
  };

  void Take(size_t candidate, uint64_t range);
  void Close(bool keep_latest);
  void Emit(size_t candidate);

  Track& track_;
  Limits limits_;
  RangeNamer name_range_;
  std::vector<Slot> slots_;
  IdMap<size_t> slot_numbers_;
  std::array<Candidate, kCandidates> candidates_;
  Snapshot next_;
  uint64_t held_bytes_ = 0;
  size_t holdings_ = 0;
  bool open_ = false;
};

}  // namespace vramtrace::html
