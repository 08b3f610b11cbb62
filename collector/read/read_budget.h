// Bounds what reading one process may cost by the size of its files.
#pragma once

#include <string>
#include <string_view>

#include "collector/format/segment_file.h"
#include "collector/ledger/ledger.h"
#include "collector/read/origin_sizes.h"

namespace vramtrace {

// A reader tells it of all that it does, and it throws TraceError once memory or work passes
// limit::Allowance. It counts and never asks the system, so a trace gets the same verdict everywhere.
class ReadBudget {
 public:
  // The reader fills `ledger` and `process`. `path` is for the message.
  ReadBudget(const Ledger& ledger, const ProcessInfo& process, std::string path)
      : ledger_(ledger), path_(std::move(path)), origins_(ledger.definitions(), process) {}

  // For traces that the user vouches for: nothing is refused from here on, in this process.
  static void Lift() { is_lifted_ = true; }
  static uint64_t AllowanceFor(uint64_t bytes_on_disk);

  // Only intact packets count, so that padding buys nothing.
  void Credit(const SegmentFile& segment);
  void Credit(uint64_t bytes_on_disk) { bytes_on_disk_ += bytes_on_disk; }

  // Decompresses the packet, and calls visit(type, body). `checkpoint` is a state that the visitor builds up.
  // Also throws FormatError.
  template <class Visitor>
  void ForEachRecord(const StoredPacket& packet, Visitor&& visit, const LedgerState* checkpoint = nullptr) {
    Spend(packet.raw_size);
    packet.Decompress(records_);
    vramtrace::ForEachRecord(records_, [&](RecordType type, std::string_view body) {
      Advance(kStepsPerRecord, body.size(), checkpoint);
      visit(type, body);
    });
    if (checkpoint != nullptr) Measure(checkpoint);
  }

  // The ledger's definitions have taken in this record as a new one.
  void CountDefinition(RecordType type, std::string_view body);
  // The ledger has applied an event, for which it went through so many entries of its tables.
  void CountEvent(uint64_t entries_walked) { Advance(kStepsPerEvent + entries_walked, 0, nullptr); }
  // An analysis is about to follow that event. It may keep the names of any path or open range.
  void CountFollowed(const Event& event, bool keeps_sites);
  // The reader is about to go through the whole ledger, as it does at each checkpoint.
  void CountLedgerScan();
  // An analysis is about to get the ledger. It gives each holder a copy of its names, which can dwarf the
  // rest.
  void CountReport();

  static constexpr uint64_t kStepsPerRecord = 32;
  static constexpr uint64_t kStepsPerEvent = 16;

 private:
  // No step adds more to a state than a Site, so memory passes its limit by 80 MB at most. Far from the
  // limit, measures are rarer.
  static constexpr uint64_t kLeastStepsBetweenMeasures = 1 << 17;
  static constexpr uint64_t kMostStepsBetweenMeasures = 1 << 22;

  // `paid_steps` were spent in advance.
  void Advance(uint64_t steps, uint64_t paid_steps, const LedgerState* checkpoint) {
    steps_ += steps;
    unmeasured_steps_ += steps + paid_steps;
    if (unmeasured_steps_ >= steps_between_measures_) [[unlikely]]
      Measure(checkpoint);
  }
  void Measure(const LedgerState* checkpoint);
  void CountFrames(const Stack& stack);
  void CountReport(const Incident& incident);
  void Spend(uint64_t steps);
  void Keep(uint64_t bytes);
  void Keep(const OriginSize& origin);
  [[noreturn]] void Refuse(const std::string& excess) const;

  static inline bool is_lifted_ = false;
  const Ledger& ledger_;
  std::string path_;
  std::string records_;
  OriginSizes origins_;
  IdSet known_frames_;
  IdSet followed_paths_;
  IdMap<uint64_t> open_range_bytes_;  // By instance.
  size_t followed_sites_ = 0;
  uint64_t bytes_on_disk_ = 0;
  uint64_t steps_ = 0;
  uint64_t unmeasured_steps_ = 0;
  uint64_t steps_between_measures_ = kLeastStepsBetweenMeasures;
  uint64_t state_bytes_ = 0;  // When last measured.
  uint64_t kept_bytes_ = 0;   // Of definitions, and of what reports make of them.
};

}  // namespace vramtrace
