// The stream-ordered allocator.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/sim/driver/blocks.h"
#include "tests/sim/driver/graph.h"
#include "tests/sim/driver/sharing.h"
#include "tests/sim/driver/stream.h"

namespace sim {

struct Pool {
  int device;  // or Charge::kPinnedHost
  bool managed = false;
  bool is_default = false;
  bool imported = false;
  bool destroyed = false;
  unsigned handle_types = 0;
  uint64_t max_bytes = 0;
  Charge reserve;  // only pools of device memory keep one
  uint64_t used = 0, used_high = 0, reserved_high = 0, release_threshold = 0;
  unsigned growths = 0;
  int reuse_policies[3] = {1, 1, 1};

  bool on_device() const { return device != Charge::kPinnedHost && !managed && !imported; }
};

namespace {

using machine::Action;
using machine::MemoryKind;
using Pools = Handles<Pool, CUmemoryPool>;
using Place = std::pair<int, bool>;  // the device, and whether the memory is managed

// How far a pool grows beyond its need, in turn. Nobody can predict a real pool's reserve either.
constexpr uint64_t kGrowthSlack[] = {30 * kMiB, 0, 6 * kMiB, 14 * kMiB, 2 * kMiB};

auto& pools = immortal<Pools>();
auto& default_pools = immortal<std::map<Place, Pool*>>();
auto& chosen_pools = immortal<std::map<Place, Pool*>>();

void announce(Action action, const Pool& pool, uint64_t address = 0, uint64_t bytes = 0) {
  const MemoryKind kind =
      pool.managed ? MemoryKind::kManaged : (pool.on_device() ? MemoryKind::kDevice : MemoryKind::kPinned);
  machine::announce({action, kind, std::max(pool.device, 0), 0, address, bytes,
                     machine::PoolReading{reinterpret_cast<uint64_t>(&pool), pool.reserve.bytes(), pool.used,
                                          pool.release_threshold}});
}

Pool& add_pool(Pool description) {
  description.reserve = Charge(description.device, 0);
  Pool& pool = pools.add(std::move(description));
  announce(Action::kCreatePool, pool);
  return pool;
}

Pool& pool_at(CUmemoryPool handle) {
  Pool& pool = pools.at(handle, CUDA_ERROR_INVALID_VALUE);
  require(!pool.destroyed);
  return pool;
}

Place place_of(const CUmemLocation& location, CUmemAllocationType type) {
  require(type == CU_MEM_ALLOCATION_TYPE_PINNED || type == CU_MEM_ALLOCATION_TYPE_MANAGED);
  const bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
  return {managed && location.type == CU_MEM_LOCATION_TYPE_NONE ? Charge::kPinnedHost : device_of(location),
          managed};
}

Place place_of(CUdevice device) {
  check_device(device);
  return {device, false};
}

Pool& default_pool(Place place) {
  Pool*& pool = default_pools[place];
  if (pool == nullptr) pool = &add_pool({.device = place.first, .managed = place.second, .is_default = true});
  return *pool;
}

Pool& current_pool(Place place) {
  const auto chosen = chosen_pools.find(place);
  return chosen != chosen_pools.end() ? *chosen->second : default_pool(place);
}

void choose_pool(Place place, Pool& pool) {
  require(Place{pool.device, pool.managed} == place && !pool.imported);
  chosen_pools[place] = &pool;
}

bool try_reserve(Pool& pool, uint64_t bytes) {
  const uint64_t before = pool.reserve.bytes();
  if (pool.max_bytes != 0 && bytes > round_up(pool.max_bytes, kGranularity)) return false;
  if (!pool.reserve.try_resize(bytes)) return false;
  remove_live_bytes(pool.device, before);
  add_live_bytes(pool.device, bytes);
  books(pool.device).pool_reserved_bytes += bytes - before;
  pool.reserved_high = std::max(pool.reserved_high, bytes);
  return true;
}

void grow_for(Pool& pool, uint64_t bytes) {
  blame_device(pool.device);
  require(bytes <= settings().capacity, CUDA_ERROR_OUT_OF_MEMORY);
  if (pool.used + bytes <= pool.reserve.bytes()) return;
  const uint64_t needed = round_up(pool.used + bytes, kGranularity);
  const uint64_t slack = kGrowthSlack[pool.growths % std::size(kGrowthSlack)];
  require(try_reserve(pool, needed + slack) || try_reserve(pool, needed), CUDA_ERROR_OUT_OF_MEMORY);
  ++pool.growths;
}

void shrink(Pool& pool, uint64_t bytes_to_keep) {
  const uint64_t target = round_up(std::max(pool.used, bytes_to_keep), kGranularity);
  if (target >= pool.reserve.bytes()) return;
  try_reserve(pool, target);
  announce(Action::kTrimPool, pool);
}

// A destroyed pool keeps its whole reserve until its last block is freed.
void remove_if_finished(Pool& pool) {
  if (!pool.destroyed || pool.used > 0) return;
  if (pool.reserve.bytes() > 0) try_reserve(pool, 0);
  announce(Action::kDestroyPool, pool);
  pools.erase(pool);
}

uint64_t allocate(Pool& pool, uint64_t bytes) {
  Block block{.kind = BlockKind::kPooled, .bytes = bytes, .device = pool.device, .pool = &pool};
  if (pool.on_device()) {
    grow_for(pool, bytes);
    block.addresses = AddressRange(bytes);
    books(pool.device).pool_used_bytes += bytes;
    ++books(pool.device).pool_allocations;
  } else {
    if (!pool.managed) block.charge = Charge(Charge::kPinnedHost, bytes);
    block.addresses = AddressRange(bytes);
    (pool.managed ? ledger().managed_live_bytes : ledger().pinned_live_bytes) += bytes;
  }
  pool.used += bytes;
  pool.used_high = std::max(pool.used_high, pool.used);
  announce(Action::kAllocate, pool, block.addresses.start(), bytes);
  return begin_block(std::move(block));
}

void allocate_on(Stream& stream, Pool& pool, CUdeviceptr* address, uint64_t bytes) {
  require(address != nullptr && !pool.imported);
  Graph* graph = capturing_graph(stream);
  if (bytes == 0) {
    *address = 0;
  } else if (graph == nullptr) {
    *address = allocate(pool, bytes);
  } else {
    require(pool.on_device(), CUDA_ERROR_NOT_SUPPORTED);
    const Node node = allocation_node(pool.device, bytes);
    add_node(*graph, node);
    *address = node.buffer->addresses.start();
  }
}

bool is_reuse_policy(CUmemPool_attribute attribute) {
  return attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
         attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

uint64_t byte_attribute(const Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return pool.on_device() ? pool.reserve.bytes() : pool.used;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return pool.on_device() ? pool.reserved_high : pool.used_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return pool.used_high;
    default:
      throw Failure{CUDA_ERROR_INVALID_VALUE};
  }
}

}  // namespace

void return_to_pool(const Block& block) {
  Pool& pool = *block.pool;
  pool.used -= block.bytes;
  if (pool.on_device()) {
    books(pool.device).pool_used_bytes -= block.bytes;
    ++books(pool.device).pool_frees;
  } else {
    (pool.managed ? ledger().managed_live_bytes : ledger().pinned_live_bytes) -= block.bytes;
  }
  announce(Action::kRelease, pool, block.start, block.bytes);
  remove_if_finished(pool);
}

void release_idle_pool_memory() {
  pools.for_each([](Pool& pool) {
    if (!pool.destroyed) shrink(pool, pool.release_threshold);
  });
}

namespace api {

void cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream handle) {
  Stream& stream = resolve_stream(handle);
  allocate_on(stream, current_pool(place_of(stream.context->device)), address, bytes);
}

void cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  allocate_on(resolve_stream(stream), pool_at(pool), address, bytes);
}

void cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  Graph* graph = capturing_graph(resolve_stream(stream));
  if (address == 0) return;
  if (graph != nullptr) {
    add_node(*graph, free_node(address));
    return;
  }
  Block* block = block_at(address);
  require(block != nullptr && (block->kind == BlockKind::kPooled || block->kind == BlockKind::kGraph ||
                               block->kind == BlockKind::kPlain || block->kind == BlockKind::kImported));
  end_block(*block);
}

void cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  require(handle != nullptr);
  const auto [device, managed] = place_of(checked(properties).location, checked(properties).allocType);
  require((properties->handleTypes & CU_MEM_HANDLE_TYPE_FABRIC) == 0, CUDA_ERROR_NOT_SUPPORTED);
  *handle = Pools::handle_of(add_pool({.device = device,
                                       .managed = managed,
                                       .handle_types = properties->handleTypes,
                                       .max_bytes = properties->maxSize}));
}

void cuMemPoolDestroy(CUmemoryPool handle) {
  Pool& pool = pool_at(handle);
  require(!pool.is_default);
  std::erase_if(chosen_pools, [&](const auto& chosen) { return chosen.second == &pool; });
  pool.destroyed = true;
  remove_if_finished(pool);
}

void cuMemPoolTrimTo(CUmemoryPool handle, size_t bytes_to_keep) { shrink(pool_at(handle), bytes_to_keep); }

void cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  const Pool& pool = pool_at(handle);
  forbid_unsafe_call();
  if (is_reuse_policy(attribute)) {
    checked(static_cast<int*>(value)) = pool.reuse_policies[attribute - 1];
  } else {
    checked(static_cast<cuuint64_t*>(value)) = byte_attribute(pool, attribute);
  }
}

void cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  Pool& pool = pool_at(handle);
  forbid_unsafe_call();
  if (is_reuse_policy(attribute)) {
    pool.reuse_policies[attribute - 1] = checked(static_cast<int*>(value));
    return;
  }
  const uint64_t bytes = checked(static_cast<cuuint64_t*>(value));
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool.release_threshold = bytes;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && bytes == 0) {
    pool.reserved_high = pool.reserve.bytes();
  } else {
    require(attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && bytes == 0);
    pool.used_high = pool.used;
  }
}

void cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  checked(handle) = Pools::handle_of(default_pool(place_of(device)));
}

void cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  checked(handle) = Pools::handle_of(current_pool(place_of(device)));
}

void cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  choose_pool(place_of(device), pool_at(handle));
}

void cuMemGetDefaultMemPool(CUmemoryPool* handle, CUmemLocation* location, CUmemAllocationType type) {
  checked(handle) = Pools::handle_of(default_pool(place_of(checked(location), type)));
}

void cuMemGetMemPool(CUmemoryPool* handle, CUmemLocation* location, CUmemAllocationType type) {
  checked(handle) = Pools::handle_of(current_pool(place_of(checked(location), type)));
}

void cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool handle) {
  choose_pool(place_of(checked(location), type), pool_at(handle));
}

void cuMemPoolExportToShareableHandle(void* exported, CUmemoryPool handle, CUmemAllocationHandleType type,
                                      unsigned long long) {
  const Pool& pool = pool_at(handle);
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && (pool.handle_types & type) != 0);
  export_ticket({.exporter_pid = static_cast<uint64_t>(getpid()), .device = pool.device}, exported);
}

void cuMemPoolImportFromShareableHandle(CUmemoryPool* handle, void* exported, CUmemAllocationHandleType type,
                                        unsigned long long) {
  require(handle != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  const Ticket ticket = read_ticket(static_cast<int>(reinterpret_cast<intptr_t>(exported)));
  *handle = Pools::handle_of(add_pool({.device = static_cast<int>(ticket.device), .imported = true}));
}

void cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  const Block* block = block_at(address);
  require(block != nullptr && block->pool != nullptr && block->pool->handle_types != 0);
  const Ticket ticket{static_cast<uint64_t>(getpid()), block->serial, block->bytes, block->device};
  checked(data) = {};
  std::memcpy(data->reserved, &ticket, sizeof ticket);
}

void cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool handle, CUmemPoolPtrExportData* data) {
  Ticket ticket{};
  std::memcpy(&ticket, checked(data).reserved, sizeof ticket);
  const Pool& pool = pool_at(handle);
  require(address != nullptr && pool.imported && ticket.bytes > 0);
  *address =
      begin_block({BlockKind::kImported, ticket.bytes, pool.device, nullptr, AddressRange(ticket.bytes)});
}

}  // namespace api
}  // namespace sim
