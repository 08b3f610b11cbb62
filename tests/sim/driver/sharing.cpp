// Memory that this process does not own: IPC handles and external memory.
#include "tests/sim/driver/sharing.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tests/sim/driver/blocks.h"

namespace sim {
namespace {

struct ExternalMemory {
  uint64_t bytes;
};

struct OpenedHandle {
  uint64_t start, block_serial;
};

auto& external_memories = immortal<Handles<ExternalMemory, CUexternalMemory>>();
// By the exporter's pid and its serial number for the block.
auto& opened_handles = immortal<std::map<std::pair<uint64_t, uint64_t>, OpenedHandle>>();

uint64_t begin_foreign_block(BlockKind kind, uint64_t bytes) {
  const Context& context = current_context();
  return begin_block({kind, bytes, context.device, &context, AddressRange(bytes)});
}

}  // namespace

// A raw system call, because close is a cancellation point and a destructor cannot be unwound through.
Descriptor::~Descriptor() {
  if (number_ >= 0) syscall(SYS_close, number_);
}

Descriptor export_ticket(const Ticket& ticket, void* exported) {
  int& result = checked(static_cast<int*>(exported));
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, CUDA_ERROR_OPERATING_SYSTEM);
  Descriptor kept(ends[0]);
  result = ends[1];
  require(write(ends[0], &ticket, sizeof ticket) == sizeof ticket, CUDA_ERROR_OPERATING_SYSTEM);
  return kept;
}

Ticket read_ticket(int exported) {
  Ticket ticket{};
  require(recv(exported, &ticket, sizeof ticket, MSG_PEEK | MSG_DONTWAIT) == sizeof ticket);
  return ticket;
}

bool is_still_open(const Descriptor& other_end) {
  const int saved_errno = errno;
  char byte = 0;
  const bool open = recv(other_end.number(), &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN;
  errno = saved_errno;
  return open;
}

namespace api {

void cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  const Block* block = block_containing(address);
  require(block != nullptr && block->kind == BlockKind::kPlain);
  const Ticket ticket{static_cast<uint64_t>(getpid()), block->serial, block->bytes, block->device};
  checked(handle) = {};
  std::memcpy(handle->reserved, &ticket, sizeof ticket);
}

void cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
  Ticket ticket{};
  std::memcpy(&ticket, handle.reserved, sizeof ticket);
  require(address != nullptr && ticket.bytes > 0);
  OpenedHandle& opened = opened_handles[{ticket.exporter_pid, ticket.serial}];
  if (Block* block = block_at(opened.start); block != nullptr && block->serial == opened.block_serial) {
    ++block->open_count;
  } else {
    opened.start = begin_foreign_block(BlockKind::kIpc, ticket.bytes);
    opened.block_serial = block_at(opened.start)->serial;
  }
  *address = opened.start;
}

void cuIpcCloseMemHandle(CUdeviceptr address) {
  Block* block = block_at(address);
  require(block != nullptr && block->kind == BlockKind::kIpc);
  if (--block->open_count == 0) end_block(*block);
}

void cuImportExternalMemory(CUexternalMemory* handle, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description) {
  require(handle != nullptr && checked(description).size > 0);
  current_context();
  *handle = external_memories.create({description->size});
}

void cuExternalMemoryGetMappedBuffer(CUdeviceptr* address, CUexternalMemory handle,
                                     const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* description) {
  const uint64_t available = external_memories.at(handle).bytes;
  require(address != nullptr && checked(description).size > 0 && description->offset <= available &&
          description->size <= available - description->offset);
  *address = begin_foreign_block(BlockKind::kImported, description->size);
}

void cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels);

// Like an array with deferred mapping, it has no memory of its own.
void cuExternalMemoryGetMappedMipmappedArray(CUmipmappedArray* array, CUexternalMemory handle,
                                             const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC* description) {
  external_memories.at(handle);
  CUDA_ARRAY3D_DESCRIPTOR shape = checked(description).arrayDesc;
  shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
  api::cuMipmappedArrayCreate(array, &shape, description->numLevels);
}

void cuDestroyExternalMemory(CUexternalMemory handle) {
  external_memories.erase(external_memories.at(handle));
}

}  // namespace api
}  // namespace sim
