# For releases: conda-forge's compiler, which links against glibc 2.28. Its programs run on this machine too.
set(toolchain_name glibc-2.28)
include(${CMAKE_CURRENT_LIST_DIR}/release.cmake)

set(CMAKE_CXX_COMPILER ${toolchain}/bin/x86_64-conda-linux-gnu-g++)
