# The third-party libraries that both the shim and the tool use.

find_package(PkgConfig REQUIRED)
find_path(ROBIN_MAP_INCLUDE tsl/robin_map.h REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(SPDLOG_INCLUDE spdlog/spdlog.h REQUIRED)
find_path(FMT_INCLUDE fmt/format.h REQUIRED)
find_path(ZSTD_INCLUDE zstd.h REQUIRED)
# The shim may depend on glibc alone, so it takes the archive.
find_library(ZSTD_ARCHIVE libzstd.a REQUIRED)

add_library(common_libraries INTERFACE)
target_include_directories(common_libraries SYSTEM INTERFACE
  ${ROBIN_MAP_INCLUDE} ${XXHASH_INCLUDE} ${SPDLOG_INCLUDE} ${FMT_INCLUDE} ${ZSTD_INCLUDE})
target_link_libraries(common_libraries INTERFACE ${ZSTD_ARCHIVE} Threads::Threads ${CMAKE_DL_LIBS})

# vramtrace_library(NAME SOURCE...): a part of the product. Unused functions drop out when it is linked.
function(vramtrace_library name)
  add_library(${name} STATIC ${ARGN})
  target_compile_options(${name} PRIVATE -fvisibility=hidden -ffunction-sections -fdata-sections)
  target_link_libraries(${name} PUBLIC common_libraries)
endfunction()
