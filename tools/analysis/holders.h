// Groups a ledger's sites into the holders and shares that reports show.
#pragma once

#include <functional>
#include <span>

#include "tools/analysis/results.h"
#include "tools/analysis/tensors/history.h"
#include "tools/model/holder_id.h"
#include "tools/model/stacks/symbolizer.h"

namespace vramtrace {

// The sites of one device, or with kNoDevice those of host memory.
std::vector<Site> SitesOf(const Ledger& ledger, int16_t device, bool (*is_wanted)(const Site&) = nullptr);

class HolderBuilder {
 public:
  // `tensors` are those of the moment that the sites are of, or of one like it. Without them, roles go by
  // stacks alone.
  HolderBuilder(const Recording& recording, Symbolizer& symbolizer, const TensorMoment* tensors = nullptr)
      : recording_(recording), symbolizer_(symbolizer), tensors_(tensors) {}

  // Largest first. `now` is the moment that trends are judged at; without it there are none.
  std::vector<Holder> Group(std::span<const Site> sites, const std::function<bool(const Site&)>& wanted,
                            std::optional<Moment> now) const;
  Holder Describe(const Site& site) const;

  MemoryView View(std::span<const Site> sites, int16_t device, uint64_t live_bytes, uint64_t time_us,
                  std::optional<Moment> now) const;
  // The device as the ledger has it now, and as it was at its peak.
  // Past the `most_sites` largest, those that do not grow become holders with no stack, which come last.
  MemoryView CurrentView(const DeviceState& device, size_t most_sites = SIZE_MAX) const {
    return ViewOfLargest(device, most_sites, false);
  }
  MemoryView PeakView(const DeviceState& device, size_t most_sites = SIZE_MAX) const {
    return ViewOfLargest(device, most_sites, true);
  }

  std::string LibraryOf(uint64_t stack) const;
  std::string ThreadLabel(uint32_t thread) const;

 private:
  MemoryView ViewOfLargest(const DeviceState& device, size_t most_sites, bool is_at_peak) const;
  const SiteTensors* TensorsOf(const Site& site) const;
  void AddRoles(const Site& site, Holder& holder) const;
  Trend TrendOf(const Site& site, Moment now) const;
  Trend LedgerTrendOf(const Site& site, Moment now) const;
  uint64_t RoomOn(int16_t device) const;  // Above the most that was in use.

  const Recording& recording_;
  Symbolizer& symbolizer_;
  const TensorMoment* tensors_;
};

// Joins the holders that are the same by that measure. Largest first.
std::vector<Holder> JoinAlike(std::vector<Holder> holders, StackMatch match = StackMatch::kAsShown);

}  // namespace vramtrace
