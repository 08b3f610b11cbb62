// Plain, pitched, managed, pinned and registered memory, and questions about pointers.
#include "tests/sim/driver/blocks.h"

#include <algorithm>
#include <ctime>

#include "tests/sim/driver/stream.h"

namespace sim {
namespace {

using machine::Action;
using machine::MemoryKind;

auto& blocks = immortal<std::map<uint64_t, Block>>();
uint64_t last_serial;

void announce(Action action, MemoryKind kind, const Block& block) {
  machine::announce({action, kind, block.device, block.context->id, block.start, block.bytes});
}

Block block_in_current_context(BlockKind kind, uint64_t bytes) {
  const Context& context = current_context();
  require(bytes > 0);
  forbid_unsafe_call();
  return {.kind = kind, .bytes = bytes, .device = context.device, .context = &context};
}

Block& block_of_kind(const void* pointer, BlockKind kind, int error) {
  Block* block = block_at(reinterpret_cast<uint64_t>(pointer));
  require(block != nullptr && block->kind == kind, error);
  return *block;
}

bool is_host_memory(const Block& block) {
  return block.kind == BlockKind::kPinned || block.kind == BlockKind::kRegistered ||
         block.device == Charge::kPinnedHost;
}

// The block has already gone, so another thread can be given its address while this call has yet to return.
void delay_free() {
  const uint64_t delay = settings().free_delay_us;
  if (delay == 0) return;
  const Unlocked unlocked;
  timespec left{static_cast<time_t>(delay / 1'000'000), static_cast<long>(delay % 1'000'000 * 1000)};
  while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) != 0) {
  }
}

struct PointerFacts {
  uint64_t start = 0, bytes = 0, serial = 0;
  unsigned memory_type = 0;
  int device = CU_DEVICE_INVALID;
  bool managed = false;
  const Context* context = nullptr;
};

PointerFacts facts_about(uint64_t address) {
  if (const Block* block = block_containing(address)) {
    return {block->start,
            block->bytes,
            block->serial,
            is_host_memory(*block) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
            std::max(block->device, 0),
            block->kind == BlockKind::kManaged,
            block->context};
  }
  const MappedRange mapping = mapping_containing(address);
  if (mapping.bytes == 0) return {};
  return {mapping.start, mapping.bytes, 0,
          mapping.device == Charge::kPinnedHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
          std::max(mapping.device, 0)};
}

template <typename T>
void store(void* destination, T value) {
  checked(static_cast<T*>(destination)) = value;
}

void write_attribute(void* value, CUpointer_attribute attribute, uint64_t address,
                     const PointerFacts& facts) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return store(value, facts.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return store(value, facts.memory_type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return store<uint64_t>(value, facts.bytes > 0 ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return store<uint64_t>(value, facts.memory_type != CU_MEMORYTYPE_DEVICE || facts.managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store<unsigned>(value, facts.managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return store(value, facts.device);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return store(value, facts.serial);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store(value, facts.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store(value, facts.bytes);
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

}  // namespace

uint64_t begin_block(Block block) {
  if (block.start == 0) block.start = block.addresses.start();
  block.serial = ++last_serial;
  if (block.kind == BlockKind::kPlain) {
    add_live_bytes(block.device, block.bytes);
    ++books(block.device).allocations;
    announce(Action::kAllocate, MemoryKind::kDevice, block);
  } else if (block.kind == BlockKind::kManaged) {
    ledger().managed_live_bytes += block.bytes;
    announce(Action::kAllocate, MemoryKind::kManaged, block);
  } else if (block.kind == BlockKind::kPinned || block.kind == BlockKind::kRegistered) {
    ledger().pinned_live_bytes += block.bytes;
    announce(Action::kAllocate, MemoryKind::kPinned, block);
  }
  const uint64_t start = block.start;
  blocks.emplace(start, std::move(block));
  return start;
}

void end_block(Block& block) {
  if (block.kind == BlockKind::kPlain) {
    remove_live_bytes(block.device, block.bytes);
    ++books(block.device).frees;
    announce(Action::kRelease, MemoryKind::kDevice, block);
  } else if (block.kind == BlockKind::kManaged) {
    ledger().managed_live_bytes -= block.bytes;
    announce(Action::kRelease, MemoryKind::kManaged, block);
  } else if (block.kind == BlockKind::kPinned || block.kind == BlockKind::kRegistered) {
    ledger().pinned_live_bytes -= block.bytes;
    announce(Action::kRelease, MemoryKind::kPinned, block);
  } else if (block.kind == BlockKind::kPooled) {
    return_to_pool(block);
  } else if (block.kind == BlockKind::kGraph) {
    return_to_graph_reserve(block);
  }
  blocks.erase(uint64_t{block.start});
}

Block* block_at(uint64_t start) {
  const auto found = blocks.find(start);
  return found == blocks.end() ? nullptr : &found->second;
}

Block* block_containing(uint64_t address) {
  const auto next = blocks.upper_bound(address);
  if (next == blocks.begin()) return nullptr;
  Block& block = std::prev(next)->second;
  return address - block.start < block.bytes ? &block : nullptr;
}

void drop_blocks_of(const Context& context) {
  for (auto next = blocks.begin(); next != blocks.end();) {
    Block& block = (next++)->second;
    if (block.context == &context) end_block(block);
  }
}

namespace api {

void cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  require(address != nullptr);
  Block block = block_in_current_context(BlockKind::kPlain, bytes);
  block.charge = Charge(block.device, bytes);
  block.addresses = AddressRange(bytes);
  *address = begin_block(std::move(block));
}

void cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned element) {
  require(pitch != nullptr && (element == 4 || element == 8 || element == 16));
  const uint64_t padded_width = round_up(width, AddressRange::kAlignment);
  uint64_t bytes = 0;
  require(!__builtin_mul_overflow(padded_width, height, &bytes));
  api::cuMemAlloc_v2(address, bytes);
  *pitch = padded_width;
}

void cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  require(address != nullptr && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
  Block block = block_in_current_context(BlockKind::kManaged, bytes);
  block.addresses = AddressRange(bytes);
  *address = begin_block(std::move(block));
}

void cuMemFree_v2(CUdeviceptr address) {
  if (address == 0) return;
  Block* block = block_at(address);
  require(block != nullptr && block->kind != BlockKind::kPinned && block->kind != BlockKind::kRegistered &&
          block->kind != BlockKind::kIpc);
  forbid_unsafe_call();
  end_block(*block);
  delay_free();
}

void cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  require(pointer != nullptr);
  Block block = block_in_current_context(BlockKind::kPinned, bytes);
  block.charge = Charge(Charge::kPinnedHost, bytes);
  block.addresses = AddressRange(bytes);
  *pointer = reinterpret_cast<void*>(begin_block(std::move(block)));
}

void cuMemAllocHost_v2(void** pointer, size_t bytes) { api::cuMemHostAlloc(pointer, bytes, 0); }

void cuMemFreeHost(void* pointer) {
  if (pointer == nullptr) return;
  Block& block = block_of_kind(pointer, BlockKind::kPinned, CUDA_ERROR_INVALID_VALUE);
  forbid_unsafe_call();
  end_block(block);
}

void cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned) {
  require(pointer != nullptr);
  Block block = block_in_current_context(BlockKind::kRegistered, bytes);
  block.start = reinterpret_cast<uint64_t>(pointer);
  const auto next = blocks.lower_bound(block.start);
  const bool overlaps =
      block_containing(block.start) != nullptr || (next != blocks.end() && next->first - block.start < bytes);
  require(!overlaps, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  block.charge = Charge(Charge::kPinnedHost, bytes);
  begin_block(std::move(block));
}

void cuMemHostUnregister(void* pointer) {
  end_block(block_of_kind(pointer, BlockKind::kRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED));
}

void cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer, unsigned) {
  require(facts_about(reinterpret_cast<uint64_t>(pointer)).memory_type == CU_MEMORYTYPE_HOST);
  checked(address) = reinterpret_cast<uint64_t>(pointer);
}

void cuMemGetAddressRange_v2(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  const PointerFacts facts = facts_about(address);
  require(facts.bytes > 0, CUDA_ERROR_NOT_FOUND);
  if (start != nullptr) *start = facts.start;
  if (bytes != nullptr) *bytes = facts.bytes;
}

void cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const PointerFacts facts = facts_about(address);
  require(facts.bytes > 0);
  write_attribute(value, attribute, address, facts);
}

void cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                            CUdeviceptr address) {
  require(attributes != nullptr && values != nullptr);
  const PointerFacts facts = facts_about(address);
  for (unsigned i = 0; i < count; ++i) write_attribute(values[i], attributes[i], address, facts);
}

}  // namespace api
}  // namespace sim
