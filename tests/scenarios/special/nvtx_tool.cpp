// A profiler that NVTX injects. It prints what it is given, and its handles are numbers, not pointers.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cinttypes>
#include <cstdio>

namespace {

uintptr_t Number(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

uintptr_t Say(const char* call, const char* name, uintptr_t result) {
  std::printf("tool: %s %s\n", call, name);
  return result;
}

int Say(const char* call, uintptr_t first = 0, uintptr_t second = 0) {
  std::printf("tool: %s %" PRIuPTR " %" PRIuPTR "\n", call, first, second);
  return 40;
}

template <class Callback>
void Install(NvtxFunctionTable table, unsigned id, Callback callback) {
  *table[id] = reinterpret_cast<NvtxFunctionPointer>(+callback);
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const auto* exports = static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable core = nullptr;
  NvtxFunctionTable domains = nullptr;
  unsigned size = 0;
  exports->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &core, &size);
  exports->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &domains, &size);
  Install(core, NVTX_CBID_CORE_RangePushA,
          [](const char* name) { return static_cast<int>(Say("push", name, 40)); });
  Install(core, NVTX_CBID_CORE_RangePop, [] { return Say("pop"); });
  Install(core, NVTX_CBID_CORE_RangeStartA, [](const char* name) { return Say("start", name, 77); });
  Install(core, NVTX_CBID_CORE_RangeEnd, [](nvtxRangeId_t id) { Say("end", id); });
  Install(domains, NVTX_CBID_CORE2_DomainCreateA, [](const char* name) { return Say("domain", name, 5); });
  Install(domains, NVTX_CBID_CORE2_DomainDestroy, [](void* domain) { Say("destroy", Number(domain)); });
  Install(domains, NVTX_CBID_CORE2_DomainRegisterStringA,
          [](void*, const char* name) { return Say("register", name, 6); });
  Install(domains, NVTX_CBID_CORE2_DomainRangePushEx,
          [](void* domain, const nvtxEventAttributes_t* attributes) {
            return Say("domain push", Number(domain), Number(attributes->message.registered));
          });
  Install(domains, NVTX_CBID_CORE2_DomainRangePop,
          [](void* domain) { return Say("domain pop", Number(domain)); });
  Say("initialised");
  return 1;
}

extern "C" int InitializeInjectionNvtxExtension(void* module) { return Say("extension", Number(module)); }
