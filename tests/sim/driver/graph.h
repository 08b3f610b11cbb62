// Graphs. Edges are not kept: nodes run in the order in which they were added, which every edge respects.
#pragma once

#include <vector>

#include "tests/sim/driver/addresses.h"
#include "tests/sim/driver/driver.h"

namespace sim {

// The fixed addresses of an allocation node. The node, its executables and the live block share them.
struct GraphBuffer {
  int device;
  uint64_t bytes;
  AddressRange addresses;
};

struct Graph;

struct Node {
  CUgraphNodeType type;
  std::shared_ptr<GraphBuffer> buffer;  // of an allocation or free node
  Graph* child = nullptr;
};

struct Graph {
  std::vector<Node*> nodes;
  // Held by its executables: a graph with memory nodes may have only one at a time.
  std::shared_ptr<char> instantiations = std::make_shared<char>();
};

using Graphs = Handles<Graph, CUgraph>;

// graph.cpp
Graph& create_graph();
Graph& graph_at(CUgraph handle);
void destroy_graph(Graph& graph);
CUgraphNode add_node(Graph& graph, Node node);
// The allocation and free nodes of the graph and its children, in order.
std::vector<Node> memory_nodes(const Graph& graph);

// graph_memory.cpp
Node allocation_node(int device, uint64_t bytes);
Node free_node(uint64_t address);

}  // namespace sim
