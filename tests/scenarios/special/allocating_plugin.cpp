// A library with a copy of NVTX of its own, and the driver among its dependencies.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>

extern "C" int allocate_in_plugin(size_t bytes) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("plugin");
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
  attributes.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxDomainRangePushEx(domain, &attributes);
  CUdeviceptr address = 0;
  const CUresult result = cuMemAlloc(&address, bytes);
  nvtxDomainRangePop(domain);
  nvtxDomainDestroy(domain);
  return result;
}
