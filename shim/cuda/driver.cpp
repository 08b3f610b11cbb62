#include "shim/cuda/driver.h"

#include "shim/cuda/api.h"
#include "shim/loader/symbols.h"

namespace vramtrace {

Driver Driver::Find() {
  Driver driver;
  const auto find = [](auto& query, const char* symbol) {
    if (query.function != nullptr) return;
    query.function = reinterpret_cast<decltype(query.function)>(FindInLibrary(symbol, kDriverLibrary));
  };
  find(driver.version, "cuDriverGetVersion");
  find(driver.current_context, "cuCtxGetCurrent");
  find(driver.current_device, "cuCtxGetDevice");
  find(driver.stream_context, "cuStreamGetCtx");
  find(driver.is_capturing, "cuStreamIsCapturing");
  find(driver.device_uuid, "cuDeviceGetUuid_v2");
  find(driver.device_uuid, "cuDeviceGetUuid");
  find(driver.device_name, "cuDeviceGetName");
  find(driver.device_attribute, "cuDeviceGetAttribute");
  find(driver.device_total, "cuDeviceTotalMem_v2");
  find(driver.primary_state, "cuDevicePrimaryCtxGetState");
  find(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(driver.memory_info, "cuMemGetInfo_v2");
  find(driver.device_pool, "cuDeviceGetMemPool");
  find(driver.pool_attribute, "cuMemPoolGetAttribute");
  find(driver.graph_memory_attribute, "cuDeviceGetGraphMemAttribute");
  find(driver.graph_nodes, "cuGraphGetNodes");
  find(driver.node_type, "cuGraphNodeGetType");
  find(driver.alloc_node, "cuGraphMemAllocNodeGetParams");
  find(driver.free_node, "cuGraphMemFreeNodeGetParams");
  find(driver.child_graph, "cuGraphChildGraphNodeGetGraph");
  find(driver.trim_pool, "cuMemPoolTrimTo");
  return driver;
}

}  // namespace vramtrace
