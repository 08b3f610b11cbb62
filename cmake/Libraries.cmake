# The third-party libraries. All that are missing are named in one message.

set(missing_files "")
set(missing_packages "")
# vramtrace_need(VARIABLE FILE PACKAGE): finds a library, or the folder of a header. PACKAGE is Debian's.
macro(vramtrace_need variable file package)
  if("${file}" MATCHES "^lib.*\\.(a|so)$")
    find_library(${variable} ${file})
  else()
    find_path(${variable} ${file})
  endif()
  if(NOT ${variable})
    list(APPEND missing_files ${file})
    list(APPEND missing_packages ${package})
  endif()
endmacro()

vramtrace_need(ROBIN_MAP_INCLUDE tsl/robin_map.h robin-map-dev)
vramtrace_need(XXHASH_INCLUDE xxhash.h libxxhash-dev)
vramtrace_need(SPDLOG_INCLUDE spdlog/spdlog.h libspdlog-dev)
vramtrace_need(FMT_INCLUDE fmt/format.h libfmt-dev)
vramtrace_need(ZSTD_INCLUDE zstd.h libzstd-dev)
# The shim may depend on glibc alone, so it takes the archive.
vramtrace_need(ZSTD_ARCHIVE libzstd.a libzstd-dev)

if(VRAMTRACE_TOOL)
  vramtrace_need(CLI11_INCLUDE CLI/CLI.hpp libcli11-dev)
  vramtrace_need(PROTOZERO_INCLUDE protozero/pbf_writer.hpp libprotozero-dev)
  vramtrace_need(LIBDW_INCLUDE elfutils/libdwfl.h libdw-dev)
  vramtrace_need(LIBDW_LIBRARY libdw.so libdw-dev)
  vramtrace_need(ZLIB_INCLUDE zlib.h zlib1g-dev)
  vramtrace_need(ZLIB_LIBRARY libz.so zlib1g-dev)

  find_path(DYGRAPHS_DIR dygraph.min.js PATHS /usr/share/javascript/dygraphs NO_CMAKE_FIND_ROOT_PATH
    DOC "The folder of dygraph.min.js")
  find_file(DYGRAPHS_LICENSE NAMES copyright LICENSE.txt PATHS /usr/share/doc/libjs-dygraphs ${DYGRAPHS_DIR}
    NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH DOC "The licence of dygraphs")
  if(EXISTS ${DYGRAPHS_DIR}/dygraph.min.js AND EXISTS ${DYGRAPHS_LICENSE})
    set(chart_library ${DYGRAPHS_DIR}/dygraph.min.js)
  elseif(missing_files)
    list(APPEND missing_files "dygraph.min.js (only for `vramtrace html`)")
    list(APPEND missing_packages libjs-dygraphs)
  else()
    message(WARNING "dygraphs (the package libjs-dygraphs) was not found, so `vramtrace html` will not work")
  endif()
endif()

if(missing_files)
  list(REMOVE_DUPLICATES missing_packages)
  list(JOIN missing_files ", " files)
  list(JOIN missing_packages " " packages)
  message(FATAL_ERROR "vramtrace cannot be built without ${files}.\n"
    "On Debian or Ubuntu:\n  sudo apt-get install ${packages}\n"
    "Elsewhere, install the packages that hold these files, or a release wheel, which needs none.")
endif()

add_library(common_libraries INTERFACE)
target_include_directories(common_libraries SYSTEM INTERFACE
  ${ROBIN_MAP_INCLUDE} ${XXHASH_INCLUDE} ${SPDLOG_INCLUDE} ${FMT_INCLUDE} ${ZSTD_INCLUDE})
target_link_libraries(common_libraries INTERFACE ${ZSTD_ARCHIVE} Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Tuned for no processor in particular, GCC clears each event with `rep stos`, which is slow on all of them.
  target_compile_options(common_libraries INTERFACE -mtune=skylake)
endif()

# vramtrace_library(NAME SOURCE...): a part of the product. Unused functions drop out when it is linked.
function(vramtrace_library name)
  add_library(${name} STATIC ${ARGN})
  target_compile_options(${name} PRIVATE -fvisibility=hidden -ffunction-sections -fdata-sections)
  target_link_libraries(${name} PUBLIC common_libraries)
endfunction()
