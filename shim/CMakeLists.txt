# The stacks' tests link this part alone.
file(GLOB stack_sources CONFIGURE_DEPENDS stack/*.cpp)
vramtrace_library(vramtrace_stack loader/gate.cpp loader/library.cpp loader/symbols.cpp ${stack_sources})
target_link_libraries(vramtrace_stack PUBLIC vramtrace_trace)

file(GLOB shim_sources CONFIGURE_DEPENDS *.cpp core/*.cpp cuda/*.cpp nvtx/*.cpp heaps/*.cpp heaps/*/*.cpp)
add_library(vramtrace_shim MODULE loader/imports.cpp loader/slots.cpp loader/static_symbols.cpp ${shim_sources})
set_target_properties(vramtrace_shim PROPERTIES
  OUTPUT_NAME vramtrace
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/vramtrace
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(vramtrace_shim PRIVATE -fvisibility=hidden -ffunction-sections -fdata-sections)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(vramtrace_shim PRIVATE -fno-plt)
endif()
target_link_libraries(vramtrace_shim PRIVATE vramtrace_stack vramtrace_record cuda_headers)
target_link_options(vramtrace_shim PRIVATE -static-libstdc++ -static-libgcc
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--exclude-libs,ALL,--gc-sections,--as-needed"
  "LINKER:-z,defs,-z,text,-z,relro,-z,now,-z,nodelete,-Bsymbolic")

# The program's exceptions and thread cancellations unwind through these files' frames. A cleanup there would
# mix its unwinder with our private one, which aborts.
file(GLOB hook_sources CONFIGURE_DEPENDS dl_hooks.cpp cuda/hooks.cpp nvtx/injection.cpp heaps/*/hooks.cpp)
set_source_files_properties(${hook_sources} PROPERTIES COMPILE_OPTIONS "-fno-exceptions;-fasynchronous-unwind-tables")

configure_file(heaps/cupy/sitecustomize.py ${PROJECT_BINARY_DIR}/lib/vramtrace/python/sitecustomize.py COPYONLY)
