// cuBLAS computes nothing here. Like the real one, it allocates through a runtime linked into it.
#include <cuda_runtime_api.h>

namespace {

constexpr int kSuccess = 0;
constexpr int kAllocationFailed = 3;
constexpr size_t kHandleBytes = 128 << 10;

}  // namespace

extern "C" {

// The handle is the address of its device memory.
int cublasCreate_v2(void** handle) {
  return cudaMalloc(handle, kHandleBytes) == cudaSuccess ? kSuccess : kAllocationFailed;
}

int cublasDestroy_v2(void* handle) {
  cudaFree(handle);
  return kSuccess;
}

int cublasGetMathMode(void*, int* mode) {
  *mode = 0;
  return kSuccess;
}

int cublasGetPointerMode_v2(void*, int* mode) {
  *mode = 0;
  return kSuccess;
}

}  // extern "C"
