// NVTX in each of its spellings. Every block has a size of its own, by which the test finds it.
#include <chrono>
#include <cstdio>
#include <thread>

#include "scenario.h"

namespace {

nvtxEventAttributes_t Named(nvtxMessageType_t type, nvtxMessageValue_t message) {
  return {.version = NVTX_VERSION,
          .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
          .messageType = type,
          .message = message};
}

}  // namespace

SCENARIO(spellings, kAnywhere) {
  nvtxRangePushA("before init");
  UseDevice();
  Allocate(1 * kKiB);
  nvtxRangePop();
  Allocate(2 * kKiB);

  nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600");
  Allocate(3 * kKiB);
  nvtxRangePop();

  // Pushes nest within a domain, and not across domains.
  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  const nvtxEventAttributes_t registered =
      Named(NVTX_MESSAGE_TYPE_REGISTERED, {.registered = nvtxDomainRegisterStringW(domain, L"registered")});
  const nvtxEventAttributes_t ascii = Named(NVTX_MESSAGE_TYPE_ASCII, {.ascii = "outer"});
  nvtxRangePushEx(&ascii);
  nvtxDomainRangePushEx(nvtxDomainCreateW(L"library"), &registered);
  Allocate(4 * kKiB);
  nvtxRangePop();
  Allocate(5 * kKiB);
  nvtxDomainRangePop(domain);

  const nvtxRangeId_t first = nvtxRangeStartA("first");
  const nvtxRangeId_t second = nvtxRangeStartW(L"second");
  Allocate(6 * kKiB);
  nvtxRangeEnd(first);
  Allocate(7 * kKiB);
  std::thread([&] { nvtxRangeEnd(second); }).join();
  Allocate(8 * kKiB);

  nvtxRangePop();
  nvtxRangePushA(nullptr);
  nvtxRangePushEx(nullptr);
  nvtxRangePop();
  nvtxRangePop();
  nvtxRangeEnd(12345);
  nvtxMarkA("a mark");
  for (int i = 0; i < 1000; ++i) Range("empty");
  const Range slow("slow");
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  Expect("devices.0.live_bytes", 36 * kKiB);
}

SCENARIO(levels, kDriven) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  const nvtxEventAttributes_t name = Named(NVTX_MESSAGE_TYPE_ASCII, {.ascii = "name"});
  for (const int level : {nvtxRangePushA("a"), nvtxDomainRangePushEx(domain, &name), nvtxRangePushA("b"),
                          nvtxRangePop(), nvtxRangePop(), nvtxDomainRangePop(domain), nvtxRangePop()}) {
    std::printf("%d ", level);
  }
}

[[gnu::noinline]] CUdeviceptr Produce() {
  const Range range("produce 1");
  return Allocate(2 * kMiB);
}

SCENARIO(freed_elsewhere, kAnywhere) {
  UseDevice();
  CUdeviceptr blocks[3]{};
#pragma GCC unroll 1
  for (CUdeviceptr& block : blocks) block = Produce();
  const Range range("consume");
  Allocate(kMiB);
  CHECK(cuMemFree(blocks[0]));
  Expect("devices.0.holders.0.bytes", 4 * kMiB);
  Expect("devices.0.holders.0.frees", 1);
  Expect("devices.0.holders.1.bytes", kMiB);
  Expect("devices.0.holders.1.frees", 0);
}
