// Graph executables, and the memory that their launches take from each device's graph reserve.
#include <algorithm>

#include "tests/sim/driver/blocks.h"
#include "tests/sim/driver/graph.h"
#include "tests/sim/driver/stream.h"

namespace sim {
namespace {

struct Executable {
  std::vector<Node> memory_nodes;
  unsigned long long flags;
  Charge memory;
  std::shared_ptr<char> instantiation;
};

struct Reserve {
  Charge charge;
  uint64_t used_high = 0;
  uint64_t reserved_high = 0;
};

auto& executables = immortal<Handles<Executable, CUgraphExec>>();
auto& reserves = immortal<std::map<int, Reserve>>();
auto& buffers = immortal<std::map<uint64_t, std::weak_ptr<GraphBuffer>>>();

Reserve& reserve_of(int device) {
  check_device(device);
  return reserves.try_emplace(device, Reserve{Charge(device, 0)}).first->second;
}

void resize_reserve(int device, uint64_t bytes) {
  Reserve& reserve = reserve_of(device);
  const uint64_t before = reserve.charge.bytes();
  require(reserve.charge.try_resize(bytes), CUDA_ERROR_OUT_OF_MEMORY);
  remove_live_bytes(device, before);
  add_live_bytes(device, bytes);
  books(device).graph_reserved_bytes = bytes;
  reserve.reserved_high = std::max(reserve.reserved_high, bytes);
}

bool is_allocation(const Node& node) { return node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC; }

Block* live_block(const Node& node) { return block_at(node.buffer->addresses.start()); }

// Walks through a launch without changing anything, then reserves its highest use on each device.
void reserve_for(const Executable& executable) {
  std::map<const GraphBuffer*, bool> alive;
  std::map<int, uint64_t> used;
  std::map<int, uint64_t> highest;
  for (const Node& node : executable.memory_nodes) {
    const GraphBuffer& buffer = *node.buffer;
    bool& is_alive = alive.try_emplace(&buffer, live_block(node) != nullptr).first->second;
    uint64_t& bytes = used.try_emplace(buffer.device, books(buffer.device).graph_used_bytes).first->second;
    if (is_allocation(node) && !is_alive) bytes += buffer.bytes;
    if (!is_allocation(node) && is_alive) bytes -= buffer.bytes;
    is_alive = is_allocation(node);
    highest[buffer.device] = std::max(highest[buffer.device], bytes);
  }
  for (const auto& [device, bytes] : highest) {
    if (bytes > reserve_of(device).charge.bytes()) resize_reserve(device, round_up(bytes, kGranularity));
  }
}

void begin_graph_block(const std::shared_ptr<GraphBuffer>& buffer) {
  begin_block({.kind = BlockKind::kGraph,
               .bytes = buffer->bytes,
               .device = buffer->device,
               .graph_buffer = buffer,
               .start = buffer->addresses.start()});
  const uint64_t used = books(buffer->device).graph_used_bytes += buffer->bytes;
  Reserve& reserve = reserve_of(buffer->device);
  reserve.used_high = std::max(reserve.used_high, used);
}

}  // namespace

Node allocation_node(int device, uint64_t bytes) {
  require(bytes > 0);
  auto buffer = std::make_shared<GraphBuffer>(GraphBuffer{device, bytes, AddressRange(bytes)});
  buffers[buffer->addresses.start()] = buffer;
  return {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .buffer = buffer};
}

Node free_node(uint64_t address) {
  const auto found = buffers.find(address);
  require(found != buffers.end() && !found->second.expired());
  return {.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .buffer = found->second.lock()};
}

void return_to_graph_reserve(const Block& block) { books(block.device).graph_used_bytes -= block.bytes; }

namespace api {

void cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph_handle, unsigned long long flags) {
  require(handle != nullptr);
  const Graph& graph = graph_at(graph_handle);
  std::vector<Node> nodes = memory_nodes(graph);
  require(nodes.empty() || graph.instantiations.use_count() == 1, CUDA_ERROR_NOT_SUPPORTED);
  *handle = executables.create({std::move(nodes), flags,
                                Charge(current_context().device, settings().graph_exec_bytes),
                                graph.instantiations});
}

void cuGraphInstantiate_v2(CUgraphExec* handle, CUgraph graph, CUgraphNode*, char*, size_t) {
  api::cuGraphInstantiateWithFlags(handle, graph, 0);
}

void cuGraphInstantiateWithParams(CUgraphExec* handle, CUgraph graph,
                                  CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  checked(parameters).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  CUgraphExec created = nullptr;
  require(handle != nullptr);
  api::cuGraphInstantiateWithFlags(&created, graph, parameters->flags);
  try {
    if ((parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0) reserve_for(executables.at(created));
  } catch (const Failure&) {
    executables.erase(executables.at(created));
    throw;
  }
  *handle = created;
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void cuGraphExecGetFlags(CUgraphExec handle, cuuint64_t* flags) {
  checked(flags) = executables.at(handle).flags;
}

void cuGraphExecDestroy(CUgraphExec handle) { executables.erase(executables.at(handle)); }

void cuGraphUpload(CUgraphExec handle, CUstream stream) {
  forbid_capture_on(resolve_stream(stream));
  reserve_for(executables.at(handle));
}

void cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  forbid_capture_on(resolve_stream(stream));
  const Executable& executable = executables.at(handle);
  const bool auto_free = (executable.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
  for (const Node& node : executable.memory_nodes) {
    require(auto_free || !is_allocation(node) || live_block(node) == nullptr);
  }
  reserve_for(executable);
  for (const Node& node : executable.memory_nodes) {
    if (Block* block = live_block(node)) end_block(*block);
    if (is_allocation(node)) begin_graph_block(node.buffer);
  }
}

void cuDeviceGraphMemTrim(CUdevice device) {
  check_device(device);
  resize_reserve(device, round_up(books(device).graph_used_bytes, kGranularity));
}

void cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  const Reserve& reserve = reserve_of(device);
  const std::map<CUgraphMem_attribute, uint64_t> values = {
      {CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, books(device).graph_used_bytes},
      {CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, reserve.used_high},
      {CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, reserve.charge.bytes()},
      {CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, reserve.reserved_high},
  };
  require(values.contains(attribute));
  checked(static_cast<cuuint64_t*>(value)) = values.at(attribute);
}

void cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  Reserve& reserve = reserve_of(device);
  require(checked(static_cast<cuuint64_t*>(value)) == 0);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) {
    reserve.used_high = books(device).graph_used_bytes;
  } else {
    require(attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    reserve.reserved_high = reserve.charge.bytes();
  }
}

}  // namespace api
}  // namespace sim
