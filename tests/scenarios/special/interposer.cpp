// Another preloaded tool. It prints each call, and finds the next function by RTLD_NEXT or, if
// INTERPOSER_OPENS_DRIVER is set, in the driver itself.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

namespace {

template <class... Arguments>
CUresult Forward(const char* name, Arguments... arguments) {
  std::printf("interposer: %s\n", name);
  void* where =
      std::getenv("INTERPOSER_OPENS_DRIVER") != nullptr ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
  return reinterpret_cast<CUresult (*)(Arguments...)>(dlsym(where, name))(arguments...);
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) { return Forward(__func__, dptr, bytesize); }
CUresult cuMemFree(CUdeviceptr dptr) { return Forward(__func__, dptr); }
CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) { return Forward(__func__, dptr, hStream); }
CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  return Forward(__func__, hGraphExec, hStream);
}
CUresult cuStreamCreate(CUstream* phStream, unsigned Flags) { return Forward(__func__, phStream, Flags); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) { return Forward(__func__, pctx, dev); }
CUresult cuDevicePrimaryCtxRelease(CUdevice dev) { return Forward(__func__, dev); }
