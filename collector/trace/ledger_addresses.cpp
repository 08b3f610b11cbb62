// The ledger's address map: VMM handles and mappings, and the blocks that tensors lie in.
#include <algorithm>

#include "collector/trace/ledger.h"

namespace vramtrace {
namespace {

constexpr size_t kMaxPins = 8;

struct Segment {
  uint64_t start;
  uint64_t end;
};

}  // namespace

// Each handle and each mapping holds one reference to its VMM block.
void Ledger::Link(const Event& event, Kind kind, uint64_t address, uint64_t parent) {
  // The new reference comes first, or replacing a link with its like would end the block.
  if (Block* memory = Find(Kind::kVmm, parent)) ++memory->references;
  End(kind, address, event);
  Block link{event, 1, 0, parent};
  link.origin.kind = kind;
  link.origin.address = address;
  link.origin.stack = link.origin.range = 0;
  Insert(link);
}

void Ledger::Map(const Event& event) {
  if (event.kind != Kind::kMapping && event.kind != Kind::kArrayMapping) return;
  if (!failing_threads_.empty()) Succeed(event);
  const Block* handle = Find(Kind::kHandle, event.extra);
  Link(event, event.kind, event.address, handle != nullptr ? handle->parent : 0);
}

void Ledger::Unmap(const Event& event) {
  std::vector<uint64_t> mappings;
  for (auto extent = extents_.lower_bound(event.address);
       extent != extents_.end() && extent->first - event.address < event.size; ++extent) {
    const Block* mapping = Find(Kind::kMapping, extent->first);
    if (mapping != nullptr && mapping->origin.sequence < event.sequence) mappings.push_back(extent->first);
  }
  for (const uint64_t address : mappings) End(Kind::kMapping, address, event);
}

void Ledger::Retain(const Event& event) {
  const auto extent = ExtentAt(event.address);
  const Block* mapping = extent != extents_.end() ? Find(Kind::kMapping, extent->first) : nullptr;
  if (mapping == nullptr) return;
  Block* handle = Find(Kind::kHandle, event.extra);
  if (handle != nullptr && handle->parent == mapping->parent) {
    ++handle->references;
  } else {
    Link(event, Kind::kHandle, event.extra, mapping->parent);
  }
}

void Ledger::Export(const Event& event) {
  Block* block = Find(event.kind, event.address);
  if (block != nullptr && event.kind == Kind::kHandle) block = Find(Kind::kVmm, block->parent);
  if (block == nullptr) return;
  block->origin.flags |= flag::kExported;
  block->origin.extra = event.extra;
}

void Ledger::IndexExtent(const Block& block) {
  const Event& origin = block.origin;
  const KindTraits& traits = TraitsOf(origin.kind);
  if (origin.kind == Kind::kMapping ||
      (places_tensors_ && traits.space == Kind::kPlain && traits.level != Level::kNotDevice)) {
    extents_[origin.address] = {origin.size, traits.space};
  }
}

void Ledger::IndexAllExtents() {
  extents_.clear();
  for (const Kind space : {Kind::kPlain, Kind::kMapping}) {
    for (const auto& [address, block] : state_.BlocksLike(space)) IndexExtent(block);
  }
}

std::map<uint64_t, Ledger::Extent>::const_iterator Ledger::ExtentAt(uint64_t address) const {
  auto extent = extents_.upper_bound(address);
  if (extent == extents_.begin()) return extents_.end();
  --extent;
  return address - extent->first < extent->second.size ? extent : extents_.end();
}

// The device block behind an extent, or null.
const Block* Ledger::MemoryOf(uint64_t address, const Extent& extent) const {
  const IdMap<Block>& blocks = state_.BlocksLike(extent.space);
  const auto block = blocks.find(address);
  if (block == blocks.end()) return nullptr;
  if (extent.space != Kind::kMapping) return &block->second;
  const IdMap<Block>& physical = state_.BlocksLike(Kind::kVmm);
  const auto memory = physical.find(block->second.parent);
  return memory != physical.end() && memory->second.origin.kind == Kind::kVmm ? &memory->second : nullptr;
}

// Marks the blocks under a tensor as a framework's cache. Returns whether there are any.
bool Ledger::ClaimArena(Event& tensor) {
  if (!std::exchange(places_tensors_, true)) IndexAllExtents();
  bool backed = false;
  for (auto extent = ExtentAt(tensor.address);
       extent != extents_.end() && extent->first < tensor.address + tensor.size; ++extent) {
    auto* memory = const_cast<Block*>(MemoryOf(extent->first, extent->second));
    if (memory == nullptr) continue;
    tensor.device = memory->origin.device;
    if ((memory->origin.flags & flag::kArena) == 0) accounts_.AddFlags(*memory, flag::kArena);
    backed = true;
  }
  return backed;
}

void Ledger::DropTensorsWithoutArena(const Event& cause) {
  std::vector<uint64_t> gone;
  for (const auto& [address, tensor] : state_.BlocksLike(Kind::kTensor)) {
    if (IsHolder(Kind::kTensor, tensor.origin.flags) && ExtentAt(address) == extents_.end()) {
      gone.push_back(address);
    }
  }
  for (const uint64_t address : gone) End(Kind::kTensor, address, cause);
}

CacheLayout Ledger::CacheLayoutOf(int16_t device) const {
  CacheLayout layout;
  std::vector<const Block*> tensors;
  for (const auto& [address, tensor] : state_.BlocksLike(Kind::kTensor)) {
    if (tensor.origin.device == device) tensors.push_back(&tensor);
  }
  std::sort(tensors.begin(), tensors.end(),
            [](const Block* a, const Block* b) { return a->origin.address < b->origin.address; });

  // Adjacent mappings form one segment; adjacent plain blocks do not.
  std::vector<Segment> segments;
  bool after_mapping = false;
  for (const auto& [address, extent] : extents_) {
    const Block* memory = MemoryOf(address, extent);
    if (memory == nullptr || memory->origin.device != device || (memory->origin.flags & flag::kArena) == 0) {
      continue;
    }
    const bool is_mapping = extent.space == Kind::kMapping;
    if (!is_mapping || !after_mapping || segments.back().end != address)
      segments.push_back({address, address});
    segments.back().end += extent.size;
    layout.reserved_bytes += extent.size;
    after_mapping = is_mapping;
  }

  IdMap<Pin> pins;
  auto next = tensors.begin();
  for (const Segment& segment : segments) {
    while (next != tensors.end() && (*next)->origin.address < segment.start) ++next;
    const auto first = next;
    uint64_t gap_start = segment.start;
    uint64_t used = 0;
    for (; next != tensors.end() && (*next)->origin.address < segment.end; ++next) {
      const Event& tensor = (*next)->origin;
      if (tensor.address > gap_start) {
        layout.largest_free_block = std::max(layout.largest_free_block, tensor.address - gap_start);
      }
      gap_start = std::max(gap_start, tensor.address + tensor.size);
      used += tensor.size;
    }
    if (segment.end > gap_start) {
      layout.largest_free_block = std::max(layout.largest_free_block, segment.end - gap_start);
    }
    const uint64_t size = segment.end - segment.start;
    if (used > size / 2) continue;
    for (auto tensor = first; tensor != next; ++tensor) {
      Pin& pin = pins[(*tensor)->site];
      pin = {(*tensor)->site, pin.count + 1, pin.bytes + (*tensor)->origin.size,
             pin.idle_bytes + (size - used) / (next - first)};
    }
  }
  for (const auto& [site, pin] : pins) layout.pins.push_back(pin);
  std::sort(layout.pins.begin(), layout.pins.end(), [](const Pin& a, const Pin& b) {
    return std::tie(a.idle_bytes, a.site) > std::tie(b.idle_bytes, b.site);
  });
  layout.pins.resize(std::min(layout.pins.size(), kMaxPins));
  return layout;
}

}  // namespace vramtrace
