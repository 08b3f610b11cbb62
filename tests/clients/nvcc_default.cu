#include <cstdio>

__global__ void Fill(int* cells) { cells[threadIdx.x] = 1; }

int main() {
  int* cells = nullptr;
  std::printf("cudaMalloc: %s\n", cudaGetErrorName(cudaMalloc(&cells, 1024)));
  Fill<<<1, 32>>>(cells);
  std::printf("launch: %s\n", cudaGetErrorName(cudaGetLastError()));
  std::printf("cudaFree: %s\n", cudaGetErrorName(cudaFree(cells)));
}
