// The one place where events become totals. The recorder runs it to write checkpoints, and the tool to
// report. It accepts any events in any state: a damaged trace gives wrong numbers, never a crash.
#pragma once

#include <map>
#include <span>
#include <utility>

#include "collector/format/definitions.h"
#include "collector/ledger/accounts.h"
#include "collector/ledger/ledger_state.h"

namespace vramtrace {

// A call that takes this long is counted as slow.
inline constexpr uint32_t kSlowCallUs = 10'000;

// Hears of every block as it begins and ends, links and objects included.
class BlockListener {
 public:
  virtual ~BlockListener() = default;
  virtual void OnBlockBegin(const Block& block) = 0;
  virtual void OnBlockEnd(const Block& block, const Event& cause) = 0;
  // A live block became an arena, or lost or regained the memory under it, and so is in another site.
  virtual void OnBlockChange(const Block& /*before*/, const Block& /*after*/) {}
};

class Ledger {
 public:
  Ledger() = default;
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  void Apply(const Event& event);
  // A hint that these few events come next, so that their blocks are fetched from memory side by side.
  void Prefetch(std::span<const Event> events) const;

  // Replaces the state, as from a checkpoint.
  void Restore(LedgerState state);

  // A failure takes constant time, so its incident has no sites and no layouts until this or Collect.
  // If failures are too frequent, some incidents are counted but not kept.
  void CompleteIncidents();

  // Bounds memory: forgets the definitions that neither the state nor `kept` leads to.
  void Collect(IdSet kept);

  // For a reader that judges no growth: the sites' visits then stay as the last checkpoint had them.
  void IgnoreVisits() { accounts_.IgnoreVisits(); }
  void set_listener(BlockListener* listener) { listener_ = listener; }
  const LedgerState& state() const { return state_; }
  const Definitions& definitions() const { return definitions_; }
  Definitions& definitions() { return definitions_; }

  // How many entries of its tables the events since the last call made it go through. A reader bounds that,
  // so every loop that an event can make long adds to it.
  uint64_t TakeEntriesWalked() { return std::exchange(entries_walked_, 0); }

 private:
  friend class BlockSweep;

  // Addresses that a heap's blocks could lie in: a mapping, or a block of the driver's or of a parent heap's.
  struct Extent {
    uint64_t size = 0;
    Kind space = Kind::kNone;
    // These are set once a block has lain in it.
    bool is_claimed = false;
    bool is_private = false;
    int16_t device = kNoDevice;
    uint32_t blocks = 0;  // Those that overlap it now.
  };
  using Extents = std::map<uint64_t, Extent>;
  using AddressRanges = std::map<uint64_t, uint64_t>;  // Start to size.

  // ledger.cpp: lifetimes.
  void Allocate(const Event& event);
  void Free(const Event& event);
  void Cancel(const Event& event);
  void EndContext(uint64_t context, const Event& cause);
  void Insert(const Block& block);
  void Release(const Block& block, const Event& cause);
  void End(const Block& block, const Event& cause);
  void EndArrayMappings(uint64_t array, const Event& cause);
  std::optional<Block> Find(Kind kind, uint64_t key, HeapId heap = kNoHeap) const {
    return state_.TableFor(kind, heap).Find(key);
  }
  void Store(const Block& block) { state_.TableFor(block.origin.kind, block.origin.heap).Put(block); }
  ThreadState& Thread(uint32_t id);
  void CountCall(const Event& event);
  void AddSample(const Event& event, bool is_measured);
  void BeginBackward(const Event& event);
  void EndBackward(const Event& event);
  void CollectApartFromBlocks(IdSet kept);

  // ledger_vmm.cpp: handles and mappings.
  void Link(const Event& event, Kind kind, uint64_t address, uint64_t parent);
  void Map(const Event& event);
  void Unmap(const Event& event);
  void Retain(const Event& event);
  void Export(const Event& event);

  // ledger_heaps.cpp: which memory a heap's blocks lie in.
  static Extents::iterator ExtentAt(Extents& extents, uint64_t address);
  void IndexExtent(const Block& block);
  void UnindexExtent(const Block& block);
  void IndexAllExtents();
  void EndEnclosingBlock(const Event& event);
  std::optional<Block> MemoryOf(HeapId owner, uint64_t address, const Extent& extent) const;
  bool Claim(HeapId owner, Extents::iterator extent, HeapId heap);
  void Place(Event& origin);
  bool PlaceIn(HeapId owner, Event& origin);
  void Unplace(const Event& origin);
  void Change(const Block& before, Block after);
  void EvictFromLostMemory(const Event* ending_cause);
  void ReviveIn(uint64_t address, uint64_t size);
  std::optional<HeapPiece> ArenaAt(HeapId owner, uint64_t address) const;
  void SavePiece(const Event& origin);
  Holdings PresentHoldings() const;
  size_t HeapBlockSlots() const;

  // ledger_incidents.cpp
  void Fail(const Event& event);
  void Succeed(const Event& event);
  void Retry(Incident& incident, const Event& success);
  void CopyTotals(Incident& incident);
  void TakeSnapshot(Incident& snapshot);
  void BoundUndoLog();
  void RemoveIncidents(const std::vector<bool>& unwanted);
  void IndexUnsettledIncidents();

  // ledger_notices.cpp
  void AddNotice(const Event& event);
  void CatchOom(const Notice& notice);

  // ledger_audit.cpp
  void Audit(const Event& event);
  void Balance(const Event& event, int64_t surplus);

  Definitions definitions_;
  LedgerState state_;
  UndoLog undo_log_;  // On while an incident is incomplete.
  Accounts accounts_{state_, definitions_, undo_log_};
  BlockListener* listener_ = nullptr;
  ThreadState* latest_thread_ = nullptr;

  // By the heap that owns them, or kNoHeap for the driver. Until there is a heap's block to place, only
  // mappings.
  std::array<Extents, kHeapIdCount> extents_;
  bool has_heap_blocks_ = false;
  uint64_t indexed_parents_ = 0;  // Definitions::parents, when the extents were last indexed.
  std::array<AddressRanges, kHeapIdCount> unbacked_blocks_;
  std::map<HeapId, AddressRanges>
      lost_memory_;  // Extents that ended under blocks during this event, by owner.
  // By thread, the indexes of the incidents that a success would change.
  IdMap<std::vector<size_t>> unsettled_incidents_;
  // For each incident, the undo log's mark of its last failure; 0 once it is complete.
  std::vector<uint64_t> incident_marks_;
  uint64_t entries_walked_ = 0;
  uint64_t entries_before_event_ = 0;
};

}  // namespace vramtrace
