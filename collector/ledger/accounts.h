// Keeps the totals of sites, heaps, pools and devices in step with the blocks that come and go.
#pragma once

#include "collector/format/definitions.h"
#include "collector/ledger/holdings.h"
#include "collector/ledger/ledger_state.h"

namespace vramtrace {

class Accounts {
 public:
  Accounts(LedgerState& state, const Definitions& definitions, UndoLog& undo_log)
      : state_(state), definitions_(definitions), undo_log_(undo_log) {}

  // A new allocation by `thread`. Sets the block's site.
  void Open(Block& block, ThreadState& thread);
  // A block that was closed by a free that then failed.
  void Reopen(Block& block);
  void Close(const Block& block);
  // A live block has new flags, and so belongs to another site. Sets that in `after`.
  void Move(const Block& before, Block& after);
  void ObserveReserve(const Event& reading);

  // Call once an event has had its whole effect: the states in between never existed.
  void UpdatePeaks(const Event& event);

  // Merges the longest idle of the empty sites into one per device and kind.
  void MergeDeadSites();

  DeviceState& Device(int16_t ordinal) {
    if (latest_device_ == nullptr || latest_device_->ordinal != ordinal) SelectDevice(ordinal);
    return *latest_device_;
  }
  void IgnoreVisits() { counts_visits_ = false; }
  // Call when the state is replaced.
  void ForgetDevices() {
    latest_device_ = nullptr;
    changed_devices_.clear();
    arena_claimed_ = false;
  }

 private:
  Site& SavedForUndo(Site& site);
  Site& SiteFor(const Block& block, const Stack* stack);
  void AddVisit(Site& site, const Event& origin, const Stack* stack, ThreadState& thread);
  void CountBackwardPasses(Site& site, const Event& origin, int sign) const;
  void Charge(Site& site, const Event& origin, int sign);
  template <class Change>
  void ChangePool(const Event& event, Change&& change);
  void SelectDevice(int16_t ordinal);
  void Touch(DeviceState& device);

  LedgerState& state_;
  const Definitions& definitions_;
  UndoLog& undo_log_;
  DeviceState* latest_device_ = nullptr;
  std::vector<DeviceState*> changed_devices_;
  bool counts_visits_ = true;
  bool arena_expected_ = false;  // This event is a heap's request for an arena, which has no block yet.
  bool arena_claimed_ = false;   // This event put the first block in an arena.
};

}  // namespace vramtrace
