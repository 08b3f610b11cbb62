# For the AArch64 wheel: Debian's cross compiler, and its libraries for arm64.
set(toolchain_name aarch64-wheel)
include(${CMAKE_CURRENT_LIST_DIR}/release.cmake)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# The tool prints its own man page and completion.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
