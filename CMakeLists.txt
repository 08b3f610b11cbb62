cmake_minimum_required(VERSION 3.22)
project(vramtrace VERSION 0.2.0 DESCRIPTION "A flight recorder for GPU memory" LANGUAGES CXX)

option(VRAMTRACE_TOOL "Build the vramtrace command, and not only the shim" ON)
option(VRAMTRACE_TESTS "Build the simulator and the tests" OFF)
option(VRAMTRACE_DEMO "Build the simulator and the demo, and all else in the least time" OFF)
option(VRAMTRACE_WERROR "Treat compiler warnings as errors" OFF)
set(VRAMTRACE_SANITIZE "" CACHE STRING "Sanitizers for the collector's unit tests, as for -fsanitize=")

include(cmake/CompilerOptions.cmake)
include(cmake/Libraries.cmake)
include(cmake/CudaHeaders.cmake)

add_subdirectory(collector)
# The sanitizers check the collector; the shim cannot carry their runtimes into a program.
if(NOT VRAMTRACE_SANITIZE)
  add_subdirectory(shim)
  if(VRAMTRACE_TOOL)
    add_subdirectory(tools)
  endif()
  add_subdirectory(packaging)
endif()

if(VRAMTRACE_TESTS)
  add_subdirectory(tests)
elseif(VRAMTRACE_DEMO)
  include(cmake/Demo.cmake)
endif()
