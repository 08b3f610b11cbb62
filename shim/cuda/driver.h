// The only driver functions that the shim calls of its own accord. None creates state or synchronises.
#pragma once

#include <optional>

#include "shim/cuda/headers.h"

namespace vramtrace {

// An older driver may lack any of them.
template <class Function>
struct Query;
template <class... Arguments>
struct Query<CUresult (*)(Arguments...)> {
  CUresult (*function)(Arguments...) = nullptr;
  bool operator()(Arguments... arguments) const {
    return function != nullptr && function(arguments...) == CUDA_SUCCESS;
  }
};

struct Driver {
  static Driver Find();

  // Safe during a capture.
  Query<PFN_cuDriverGetVersion_v2020> version;
  Query<PFN_cuCtxGetCurrent_v4000> current_context;
  Query<PFN_cuCtxGetDevice_v2000> current_device;
  Query<PFN_cuStreamGetCtx_v9020> stream_context;
  Query<PFN_cuStreamIsCapturing_v10000> is_capturing;
  Query<PFN_cuDeviceGetUuid_v11040> device_uuid;
  Query<PFN_cuDeviceGetName_v2000> device_name;
  Query<PFN_cuDeviceGetAttribute_v2000> device_attribute;
  Query<PFN_cuDeviceTotalMem_v3020> device_total;
  Query<PFN_cuDevicePrimaryCtxGetState_v7000> primary_state;
  Query<PFN_cuThreadExchangeStreamCaptureMode_v10010> exchange_capture_mode;

  // Only inside a RelaxedMode.
  Query<PFN_cuMemGetInfo_v3020> memory_info;
  Query<PFN_cuDeviceGetMemPool_v11020> device_pool;
  Query<PFN_cuMemPoolGetAttribute_v11020> pool_attribute;
  Query<PFN_cuDeviceGetGraphMemAttribute_v11040> graph_memory_attribute;
  Query<PFN_cuGraphGetNodes_v10000> graph_nodes;
  Query<PFN_cuGraphNodeGetType_v10000> node_type;
  Query<PFN_cuGraphMemAllocNodeGetParams_v11040> alloc_node;
  Query<PFN_cuGraphMemFreeNodeGetParams_v11040> free_node;
  Query<PFN_cuGraphChildGraphNodeGetGraph_v10000> child_graph;

  // Only when the user has asked for that action.
  Query<PFN_cuMemPoolTrimTo_v11020> trim_pool;
};

// While it lasts, this thread's calls cannot invalidate a capture that another thread has just begun.
class RelaxedMode {
 public:
  explicit RelaxedMode(const Driver& driver)
      : driver_(driver), exchanged_(driver.exchange_capture_mode(&mode_)) {}
  ~RelaxedMode() {
    if (exchanged_) driver_.exchange_capture_mode(&mode_);
  }
  RelaxedMode(const RelaxedMode&) = delete;
  RelaxedMode& operator=(const RelaxedMode&) = delete;

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool exchanged_;
};

}  // namespace vramtrace
