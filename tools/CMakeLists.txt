pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw)
find_package(ZLIB REQUIRED)
find_path(PROTOZERO_INCLUDE protozero/pbf_writer.hpp REQUIRED)
find_path(CLI11_INCLUDE CLI/CLI.hpp REQUIRED)

file(GLOB_RECURSE analysis_sources CONFIGURE_DEPENDS analysis/*.cpp render/*.cpp)
vramtrace_library(vramtrace_analysis ${analysis_sources})
target_include_directories(vramtrace_analysis SYSTEM PUBLIC ${PROTOZERO_INCLUDE})
target_link_libraries(vramtrace_analysis PUBLIC vramtrace_trace ZLIB::ZLIB PRIVATE PkgConfig::libdw)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(vramtrace ${cli_sources})
target_include_directories(vramtrace SYSTEM PRIVATE ${CLI11_INCLUDE})
target_link_libraries(vramtrace PRIVATE vramtrace_analysis)
# The build folder has the layout of an installation, so the tool finds the shim in the same way.
set_target_properties(vramtrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
configure_file(vramtrace-run ${PROJECT_BINARY_DIR}/bin/vramtrace-run COPYONLY)

install(TARGETS vramtrace RUNTIME DESTINATION bin)
install(PROGRAMS vramtrace-run DESTINATION bin)
