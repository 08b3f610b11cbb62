# The sanitizers replace malloc and backtrace, and rearrange the frames that these programs are about.
if(VRAMTRACE_SANITIZE)
  return()
endif()

# Linked as the shim is.
add_library(stack_probe SHARED probe.cpp)
target_link_libraries(stack_probe PRIVATE vramtrace_stack)
target_link_options(stack_probe PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--gc-sections,-z,defs,-z,now,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/probe.map)

add_library(stack_malloc_hook MODULE malloc_hook.cpp)
target_link_libraries(stack_malloc_hook PRIVATE stack_probe)

add_library(stack_small_plugin MODULE plugin.cpp)
target_compile_definitions(stack_small_plugin PRIVATE FRAME_BYTES=200)
target_link_options(stack_small_plugin PRIVATE LINKER:--build-id=0x0123456789abcdef)
add_library(stack_large_plugin MODULE plugin.cpp)
target_compile_definitions(stack_large_plugin PRIVATE FRAME_BYTES=400)
target_link_options(stack_large_plugin PRIVATE LINKER:--build-id=none)

foreach(program hazards host benchmark)
  add_executable(stack_${program} ${program}.cpp)
  target_link_libraries(stack_${program} PRIVATE stack_probe Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_compile_definitions(stack_hazards PRIVATE
  SMALL_PLUGIN="$<TARGET_FILE:stack_small_plugin>" LARGE_PLUGIN="$<TARGET_FILE:stack_large_plugin>")

add_custom_target(stack_tests
  DEPENDS stack_hazards stack_host stack_malloc_hook stack_small_plugin stack_large_plugin)
