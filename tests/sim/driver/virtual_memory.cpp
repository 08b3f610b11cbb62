// Virtual memory management: allocations, their handles, reserved addresses, mappings and multicast objects.
#include "tests/sim/driver/virtual_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <vector>

#include "tests/sim/driver/blocks.h"
#include "tests/sim/driver/sharing.h"

namespace sim {

struct Allocation {
  uint64_t bytes = 0;
  int device = 0;  // or Charge::kPinnedHost
  uint64_t serial = 0;
  CUmemAllocationProp properties{};
  Charge charge;        // empty for imports and multicast objects
  Descriptor imported;  // keeps the exporter's memory alive
  bool multicast = false;
  std::map<std::pair<int, uint64_t>, std::shared_ptr<Allocation>> bound;  // by device and offset

  ~Allocation() {
    if (charge.bytes() == 0) return;
    if (device == Charge::kPinnedHost) {
      ledger().pinned_live_bytes -= bytes;
    } else {
      remove_live_bytes(device, bytes);
      ++books(device).frees;
    }
  }
};

namespace {

using Handle = CUmemGenericAllocationHandle;

struct Reference {
  std::shared_ptr<Allocation> allocation;
  int count;
};

struct Mapping {
  uint64_t bytes;
  std::shared_ptr<Allocation> allocation;
  Handle handle;
};

struct Export {
  Descriptor other_end;
  std::shared_ptr<Allocation> allocation;
};

constexpr Handle kFirstHandle = 0x5000;

auto& references = immortal<std::map<Handle, Reference>>();
auto& released_handles = immortal<std::set<Handle>>();
auto& reservations = immortal<std::map<uint64_t, AddressRange>>();
auto& mappings = immortal<std::map<uint64_t, Mapping>>();
auto& exports = immortal<std::vector<Export>>();
uint64_t reserved_bytes;
uint64_t last_serial;

// A released value is handed out again at once, even while its old allocation is still mapped.
Handle add_handle(std::shared_ptr<Allocation> allocation, Handle preferred = 0) {
  Handle handle = kFirstHandle + references.size();
  if (!released_handles.empty())
    handle = released_handles.contains(preferred) ? preferred : *released_handles.begin();
  released_handles.erase(handle);
  references[handle] = {std::move(allocation), 1};
  return handle;
}

std::shared_ptr<Allocation> new_allocation(uint64_t bytes, int device) {
  require(bytes > 0 && bytes % kGranularity == 0);
  auto allocation = std::make_shared<Allocation>();
  allocation->bytes = bytes;
  allocation->device = device;
  allocation->serial = ++last_serial;
  return allocation;
}

auto find_mapping(uint64_t address) {
  const auto next = mappings.upper_bound(address);
  if (next == mappings.begin()) return mappings.end();
  const auto found = std::prev(next);
  return address - found->first < found->second.bytes ? found : mappings.end();
}

bool overlaps_mapping(uint64_t start, uint64_t bytes) {
  const auto next = mappings.lower_bound(start);
  return find_mapping(start) != mappings.end() || (next != mappings.end() && next->first - start < bytes);
}

bool is_reserved(uint64_t start, uint64_t bytes) {
  for (uint64_t address = start; address - start < bytes;) {
    const auto next = reservations.upper_bound(address);
    if (next == reservations.begin()) return false;
    const AddressRange& range = std::prev(next)->second;
    if (address >= range.start() + range.bytes()) return false;
    address = range.start() + range.bytes();
  }
  return true;
}

// The mappings that exactly tile a range.
auto mappings_covering(uint64_t start, uint64_t bytes) {
  const auto first = mappings.find(start);
  auto next = first;
  uint64_t covered = 0;
  for (; covered < bytes && next != mappings.end() && next->first == start + covered; ++next) {
    covered += next->second.bytes;
  }
  require(bytes > 0 && covered == bytes);
  return std::pair(first, next);
}

Allocation& multicast_object(Handle handle) {
  Allocation& object = *allocation_of(handle);
  require(object.multicast);
  return object;
}

}  // namespace

std::shared_ptr<Allocation> allocation_of(Handle handle) {
  const auto found = references.find(handle);
  require(found != references.end());
  return found->second.allocation;
}

MappedRange mapping_containing(uint64_t address) {
  const auto found = find_mapping(address);
  if (found == mappings.end()) return {};
  return {found->first, found->second.bytes, found->second.allocation->device};
}

void collect_closed_exports() {
  std::erase_if(exports, [](const Export& exported) { return !is_still_open(exported.other_end); });
}

namespace api {

void cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                   CUmemAllocationGranularity_flags) {
  checked(granularity) = kGranularity;
}

void cuMemCreate(Handle* handle, size_t bytes, const CUmemAllocationProp* properties, unsigned long long) {
  require(handle != nullptr && checked(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED);
  require((properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) == 0, CUDA_ERROR_NOT_SUPPORTED);
  const int device = device_of(properties->location);
  auto allocation = new_allocation(bytes, device);
  allocation->properties = *properties;
  allocation->charge = Charge(device, bytes);
  if (device == Charge::kPinnedHost) {
    ledger().pinned_live_bytes += bytes;
  } else {
    add_live_bytes(device, bytes);
    ++books(device).allocations;
  }
  *handle = add_handle(std::move(allocation));
}

void cuMemRelease(Handle handle) {
  const auto found = references.find(handle);
  require(found != references.end());
  if (--found->second.count > 0) return;
  references.erase(found);
  released_handles.insert(handle);
}

void cuMemRetainAllocationHandle(Handle* handle, void* address) {
  const auto found = find_mapping(reinterpret_cast<uint64_t>(address));
  require(handle != nullptr && found != mappings.end());
  Mapping& mapping = found->second;
  const auto reference = references.find(mapping.handle);
  if (reference != references.end() && reference->second.allocation == mapping.allocation) {
    ++reference->second.count;
  } else {
    mapping.handle = add_handle(mapping.allocation, mapping.handle);
  }
  *handle = mapping.handle;
}

void cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, Handle handle) {
  checked(properties) = allocation_of(handle)->properties;
}

void cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr,
                         unsigned long long) {
  require(address != nullptr && bytes > 0 && bytes % 4096 == 0 && (alignment & (alignment - 1)) == 0);
  require(bytes <= settings().address_space - reserved_bytes, CUDA_ERROR_OUT_OF_MEMORY);
  AddressRange range(bytes, std::max(alignment, kGranularity));
  *address = range.start();
  reserved_bytes += bytes;
  reservations.emplace(*address, std::move(range));
}

void cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  const auto found = reservations.find(address);
  require(found != reservations.end() && found->second.bytes() == bytes && !overlaps_mapping(address, bytes));
  reserved_bytes -= bytes;
  reservations.erase(found);
}

void cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, Handle handle, unsigned long long) {
  std::shared_ptr<Allocation> allocation = allocation_of(handle);
  require(offset == 0 && bytes > 0 && bytes <= allocation->bytes && (address | bytes) % kGranularity == 0);
  require(is_reserved(address, bytes) && !overlaps_mapping(address, bytes));
  mappings[address] = {bytes, std::move(allocation), handle};
}

void cuMemUnmap(CUdeviceptr address, size_t bytes) {
  const auto [first, end] = mappings_covering(address, bytes);
  mappings.erase(first, end);
}

void cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc*, size_t) {
  mappings_covering(address, bytes);
}

void cuMemExportToShareableHandle(void* exported, Handle handle, CUmemAllocationHandleType type,
                                  unsigned long long) {
  std::shared_ptr<Allocation> allocation = allocation_of(handle);
  require(type != CU_MEM_HANDLE_TYPE_FABRIC, CUDA_ERROR_NOT_SUPPORTED);
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
          (allocation->properties.requestedHandleTypes & type) != 0);
  const Ticket ticket{static_cast<uint64_t>(getpid()), allocation->serial, allocation->bytes,
                      allocation->device};
  exports.push_back({export_ticket(ticket, exported), std::move(allocation)});
}

void cuMemImportFromShareableHandle(Handle* handle, void* exported, CUmemAllocationHandleType type) {
  require(type != CU_MEM_HANDLE_TYPE_FABRIC, CUDA_ERROR_NOT_SUPPORTED);
  require(handle != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  const int descriptor = static_cast<int>(reinterpret_cast<intptr_t>(exported));
  const Ticket ticket = read_ticket(descriptor);
  const int device = static_cast<int>(ticket.device);
  auto allocation = new_allocation(ticket.bytes, device);
  allocation->properties = {
      CU_MEM_ALLOCATION_TYPE_PINNED,
      type,
      {device == Charge::kPinnedHost ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
       std::max(device, 0)}};
  allocation->imported = Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  *handle = add_handle(std::move(allocation));
}

void cuMulticastGetGranularity(size_t* granularity, const CUmulticastObjectProp*,
                               CUmulticastGranularity_flags) {
  checked(granularity) = kGranularity;
}

void cuMulticastCreate(Handle* handle, const CUmulticastObjectProp* properties) {
  require(handle != nullptr);
  auto object = new_allocation(checked(properties).size, current_device_or_first());
  object->multicast = true;
  object->properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(properties->handleTypes);
  *handle = add_handle(std::move(object));
}

void cuMulticastBindMem(Handle object, size_t offset, Handle memory, size_t, size_t, unsigned long long) {
  const std::shared_ptr<Allocation> allocation = allocation_of(memory);
  multicast_object(object).bound[{allocation->device, offset}] = allocation;
}

void cuMulticastBindAddr(Handle object, size_t offset, CUdeviceptr address, size_t, unsigned long long) {
  const auto mapping = find_mapping(address);
  require(mapping != mappings.end());
  multicast_object(object).bound[{mapping->second.allocation->device, offset}] = mapping->second.allocation;
}

void cuMulticastUnbind(Handle object, CUdevice device, size_t offset, size_t) {
  require(multicast_object(object).bound.erase({device, offset}) == 1);
}

}  // namespace api
}  // namespace sim
