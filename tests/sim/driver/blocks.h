// The one table of everything that has an address, apart from virtual memory mappings.
#pragma once

#include "tests/sim/driver/addresses.h"
#include "tests/sim/driver/driver.h"
#include "tests/sim/machine/activity.h"

namespace sim {

struct Pool;
struct GraphBuffer;

enum class BlockKind : uint8_t {
  kPlain,
  kManaged,
  kPinned,
  kRegistered,
  kPooled,
  kGraph,
  kIpc,
  kImported,  // from another process's pool, or from external memory
};

struct Block {
  BlockKind kind;
  uint64_t bytes;
  int device;
  const Context* context = nullptr;  // null if the block outlives contexts
  AddressRange addresses;            // empty if they belong to the caller or to a graph
  Charge charge;
  Pool* pool = nullptr;
  std::shared_ptr<GraphBuffer> graph_buffer;
  uint64_t start = 0;
  uint64_t serial = 0;
  int open_count = 1;
};

// Enters the block in the table and the ledger, at its own addresses unless `start` is set. Returns its
// start.
uint64_t begin_block(Block block);
void end_block(Block& block);
Block* block_at(uint64_t start);
Block* block_containing(uint64_t address);

// pool.cpp and graph_memory.cpp keep the books of their own blocks.
void return_to_pool(const Block& block);
void return_to_graph_reserve(const Block& block);

struct MappedRange {
  uint64_t start, bytes;  // 0 bytes if nothing is mapped
  int device;
};

// virtual_memory.cpp
MappedRange mapping_containing(uint64_t address);

}  // namespace sim
