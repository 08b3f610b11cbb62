# What the toolchains for releases share.
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

get_filename_component(source ${CMAKE_CURRENT_LIST_DIR}/../.. ABSOLUTE)
set(CMAKE_CXX_FLAGS_INIT "\"-ffile-prefix-map=${source}=.\" \"-ffile-prefix-map=${toolchain}=.\"")
# libdw's own dependencies are beside it.
set(CMAKE_EXE_LINKER_FLAGS_INIT "\"-Wl,-rpath-link,${toolchain}/lib\"")
set(VRAMTRACE_BUNDLE ${toolchain}/bundle)
