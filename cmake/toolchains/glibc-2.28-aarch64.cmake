# For the AArch64 wheel.
set(toolchain_name glibc-2.28-aarch64)
include(${CMAKE_CURRENT_LIST_DIR}/release.cmake)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER ${toolchain}/compiler/bin/aarch64-conda-linux-gnu-g++)
# The tool prints its own man page and completion.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${toolchain}/compiler/aarch64-conda-linux-gnu/sysroot)
