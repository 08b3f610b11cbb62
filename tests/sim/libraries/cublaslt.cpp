// The cuBLASLt functions that have something to return. Descriptors hold nothing, so they are all one object.
#include <cstddef>
#include <cstring>

namespace {

constexpr int kSuccess = 0;
constexpr size_t kHeuristicResultBytes = 96;

int create(void** handle) {
  static char descriptor;
  *handle = &descriptor;
  return kSuccess;
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 130000; }
int cublasLtCreate(void** handle) { return create(handle); }
int cublasLtMatmulDescCreate(void** handle) { return create(handle); }
int cublasLtMatmulPreferenceCreate(void** handle) { return create(handle); }
int cublasLtMatrixLayoutCreate(void** handle) { return create(handle); }

// Offers one algorithm, which needs no workspace.
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int requested,
                                   void* results, int* found) {
  *found = requested > 0 ? 1 : 0;
  std::memset(results, 0, *found * kHeuristicResultBytes);
  return kSuccess;
}

}  // extern "C"
