// Building graphs and looking into them.
#include "tests/sim/driver/graph.h"

#include <algorithm>

namespace sim {
namespace {

auto& graphs = immortal<Graphs>();
auto& nodes = immortal<Handles<Node, CUgraphNode>>();

const Node& node_of_type(CUgraphNode handle, CUgraphNodeType type) {
  const Node& node = nodes.at(handle, CUDA_ERROR_INVALID_VALUE);
  require(node.type == type);
  return node;
}

Graph& clone(const Graph& original) {
  require(memory_nodes(original).empty(), CUDA_ERROR_NOT_SUPPORTED);
  Graph& copy = create_graph();
  for (const Node* node : original.nodes) {
    add_node(copy, {.type = node->type, .child = node->child != nullptr ? &clone(*node->child) : nullptr});
  }
  return copy;
}

void add_node_to(CUgraph graph, CUgraphNode* handle, Node node) {
  require(handle != nullptr);
  *handle = add_node(graph_at(graph), std::move(node));
}

template <typename Parameters>
void add_allocation_node(CUgraph graph, CUgraphNode* handle, Parameters& parameters) {
  const int device = device_of(parameters.poolProps.location);
  require(device != Charge::kPinnedHost);
  const Node node = allocation_node(device, parameters.bytesize);
  add_node_to(graph, handle, node);
  parameters.dptr = node.buffer->addresses.start();
}

}  // namespace

Graph& create_graph() { return graphs.add({}); }

Graph& graph_at(CUgraph handle) { return graphs.at(handle, CUDA_ERROR_INVALID_VALUE); }

void destroy_graph(Graph& graph) {
  for (const Node* node : graph.nodes) {
    if (node->child != nullptr) destroy_graph(*node->child);
    nodes.erase(*node);
  }
  graphs.erase(graph);
}

CUgraphNode add_node(Graph& graph, Node node) {
  graph.nodes.push_back(&nodes.add(std::move(node)));
  return nodes.handle_of(*graph.nodes.back());
}

std::vector<Node> memory_nodes(const Graph& graph) {
  std::vector<Node> found;
  for (const Node* node : graph.nodes) {
    if (node->buffer != nullptr) found.push_back(*node);
    if (node->child == nullptr) continue;
    for (Node& inner : memory_nodes(*node->child)) found.push_back(std::move(inner));
  }
  return found;
}

namespace api {

void cuGraphCreate(CUgraph* handle, unsigned) {
  require(handle != nullptr);
  *handle = Graphs::handle_of(create_graph());
}

void cuGraphClone(CUgraph* handle, CUgraph original) {
  require(handle != nullptr);
  *handle = Graphs::handle_of(clone(graph_at(original)));
}

void cuGraphDestroy(CUgraph handle) { destroy_graph(graph_at(handle)); }

void cuGraphAddMemAllocNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode*, size_t,
                            CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  add_allocation_node(graph, handle, checked(parameters));
}

void cuGraphAddMemFreeNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode*, size_t,
                           CUdeviceptr address) {
  add_node_to(graph, handle, free_node(address));
}

void cuGraphAddEmptyNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode*, size_t) {
  add_node_to(graph, handle, {.type = CU_GRAPH_NODE_TYPE_EMPTY});
}

void cuGraphAddKernelNode_v2(CUgraphNode* handle, CUgraph graph, const CUgraphNode*, size_t,
                             const CUDA_KERNEL_NODE_PARAMS*) {
  add_node_to(graph, handle, {.type = CU_GRAPH_NODE_TYPE_KERNEL});
}

void cuGraphAddChildGraphNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode*, size_t, CUgraph child) {
  add_node_to(graph, handle, {.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = &clone(graph_at(child))});
}

void cuGraphAddNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode*, size_t,
                    CUgraphNodeParams* parameters) {
  switch (checked(parameters).type) {
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return add_allocation_node(graph, handle, parameters->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return add_node_to(graph, handle, free_node(parameters->free.dptr));
    case CU_GRAPH_NODE_TYPE_GRAPH: {
      Graph& child = graph_at(parameters->graph.graph);
      const bool moved = parameters->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
      return add_node_to(graph, handle, {.type = parameters->type, .child = moved ? &child : &clone(child)});
    }
    default:
      return add_node_to(graph, handle, {.type = parameters->type});
  }
}

void cuGraphAddNode_v2(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies,
                       const CUgraphEdgeData*, size_t count, CUgraphNodeParams* parameters) {
  api::cuGraphAddNode(handle, graph, dependencies, count, parameters);
}

void cuGraphGetNodes(CUgraph handle, CUgraphNode* found, size_t* count) {
  const std::vector<Node*>& all = graph_at(handle).nodes;
  const size_t room = checked(count);
  *count = found == nullptr ? all.size() : std::min(room, all.size());
  if (found == nullptr) return;
  for (size_t i = 0; i < room; ++i) found[i] = i < all.size() ? nodes.handle_of(*all[i]) : nullptr;
}

void cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType* type) {
  checked(type) = nodes.at(handle, CUDA_ERROR_INVALID_VALUE).type;
}

void cuGraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  const GraphBuffer& buffer = *node_of_type(handle, CU_GRAPH_NODE_TYPE_MEM_ALLOC).buffer;
  checked(parameters) = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, buffer.device}},
                         .bytesize = buffer.bytes,
                         .dptr = buffer.addresses.start()};
}

void cuGraphMemFreeNodeGetParams(CUgraphNode handle, CUdeviceptr* address) {
  checked(address) = node_of_type(handle, CU_GRAPH_NODE_TYPE_MEM_FREE).buffer->addresses.start();
}

void cuGraphChildGraphNodeGetGraph(CUgraphNode handle, CUgraph* graph) {
  checked(graph) = Graphs::handle_of(*node_of_type(handle, CU_GRAPH_NODE_TYPE_GRAPH).child);
}

}  // namespace api
}  // namespace sim
