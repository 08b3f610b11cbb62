vramtrace_library(vramtrace_trace
  trace/definitions.cpp
  trace/event_codec.cpp
  trace/frame.cpp
  trace/hash.cpp
  trace/process_info.cpp
  trace/ring_format.cpp
  trace/wire.cpp)
