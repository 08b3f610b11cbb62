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

foreach(program hazards host benchmark)
  add_executable(stack_${program} ${program}.cpp)
  target_link_libraries(stack_${program} PRIVATE stack_probe Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_compile_definitions(stack_hazards PRIVATE PLUGIN_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

add_custom_target(stack_tests DEPENDS stack_hazards stack_host stack_malloc_hook)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  function(stack_hazards_with name)
    add_executable(${name} hazards.cpp)
    target_link_libraries(${name} PRIVATE stack_probe Threads::Threads ${CMAKE_DL_LIBS})
    target_compile_definitions(${name} PRIVATE PLUGIN_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
    target_compile_options(${name} PRIVATE ${ARGN})
    add_dependencies(stack_tests ${name})
  endfunction()
  stack_hazards_with(stack_hazards_signed -mbranch-protection=pac-ret)
  stack_hazards_with(stack_hazards_b_key -mbranch-protection=pac-ret+b-key -fomit-frame-pointer)
endif()

function(stack_plugin name frame_bytes build_id)
  add_library(${name} MODULE plugin.cpp)
  target_compile_definitions(${name} PRIVATE FRAME_BYTES=${frame_bytes})
  target_link_options(${name} PRIVATE LINKER:--build-id=${build_id})
  add_dependencies(stack_tests ${name})
endfunction()
stack_plugin(stack_small_plugin 200 0x0123456789abcdef)
stack_plugin(stack_twin_plugin 200 0xfedcba9876543210)
stack_plugin(stack_large_plugin 400 none)
# Its header does not lie where the loader's list says that it is loaded.
stack_plugin(stack_based_plugin 200 0x0123456789abcdef)
target_link_options(stack_based_plugin PRIVATE LINKER:-Ttext-segment=0x20000000)
