// Streams and the rules of stream capture. Work completes at once, so a stream is little more than a name.
#pragma once

#include <pthread.h>

#include "tests/sim/driver/driver.h"

namespace sim {

struct Graph;

struct Capture {
  Graph* graph;
  bool owns_graph;
  CUstreamCaptureMode mode;
  pthread_t thread;
  const struct Stream* origin;
  uint64_t id;
  bool invalidated = false;
};

struct Stream {
  Context* context;
  unsigned flags = 0;
  int priority = 0;
  uint64_t id = 0;
  bool legacy = false;
  Charge memory;
  std::shared_ptr<Capture> capture;
};

// Also resolves the default streams, by the variant that was called.
Stream& resolve_stream(CUstream handle);
// The graph that work on this stream joins, or null if the work runs.
Graph* capturing_graph(Stream& stream);
// If the stream is being captured, adds a node of this type in place of the work and returns true.
bool capture_work(CUstream handle, CUgraphNodeType type);

// These fail the call, invalidate the captures that forbid it, and record a violation.
void forbid_unsafe_call();
void forbid_capture_on(Stream& stream);
void forbid_captures_in(const Context& context);

// capture.cpp
void join_capture(Stream& stream, const std::shared_ptr<Capture>& capture);
void abandon_capture(Stream& stream);

}  // namespace sim
