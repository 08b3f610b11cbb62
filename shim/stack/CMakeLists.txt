vramtrace_library(vramtrace_stack
  call_sites.cpp
  capture.cpp
  eh_frame.cpp
  fork_gate.cpp
  frame_rule.cpp
  library_unwinders.cpp
  loaded_image.cpp
  module_table.cpp
  native_stacks.cpp
  rule_unwinder.cpp
  stack_memo.cpp
  stack_records.cpp)
target_link_libraries(vramtrace_stack PUBLIC vramtrace_trace)
