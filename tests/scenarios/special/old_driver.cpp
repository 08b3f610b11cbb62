// A libcuda.so.1 with none of the queries that the shim would like to make. It throws, as a hook of the
// program's own behind the shim might.
#include <cstddef>
#include <stdexcept>

extern "C" {

int cuInit(unsigned) { return 0; }

int cuMemAlloc_v2(unsigned long long* address, size_t bytes) {
  static unsigned long long next = 1 << 30;
  if (bytes == 0) throw std::length_error("thrown by the driver");
  *address = next += bytes;
  return 0;
}

int cuMemFree_v2(unsigned long long) { return 0; }
}
