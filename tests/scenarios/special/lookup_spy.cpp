// Preloaded ahead of the shim, this prints which library each answer of cuGetProcAddress points into.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using Dlsym = void* (*)(void*, const char*);
using GetProcAddress = int (*)(const char*, void**, int, uint64_t, void*);
GetProcAddress next_look_up = nullptr;

int LookUp(const char* name, void** function, int version, uint64_t flags, void* status) {
  const int result = next_look_up(name, function, version, flags, status);
  Dl_info where{};
  if (result != 0 || *function == nullptr || dladdr(*function, &where) == 0) return result;
  std::fprintf(stderr, "lookup %s %s\n", name, std::strrchr(where.dli_fname, '/') + 1);
  if (std::strcmp(name, "cuGetProcAddress") == 0 && version >= 12000) {
    next_look_up = reinterpret_cast<GetProcAddress>(*function);
    *function = reinterpret_cast<void*>(&LookUp);
  }
  return result;
}

}  // namespace

extern "C" void* dlsym(void* handle, const char* name) {
  static const auto in_libc = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
  static const auto next = reinterpret_cast<Dlsym>(in_libc(RTLD_NEXT, "dlsym"));
  void* found = next(handle, name);
  if (found == nullptr || std::strcmp(name, "cuGetProcAddress_v2") != 0) return found;
  next_look_up = reinterpret_cast<GetProcAddress>(found);
  return reinterpret_cast<void*>(&LookUp);
}
