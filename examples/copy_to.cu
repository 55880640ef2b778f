#include <cuda_runtime.h>

void copy_to(int device, void* to, const void* from, size_t bytes) {
  int saved;
  cudaGetDevice(&saved);
  cudaSetDevice(device);
  cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
  cudaSetDevice(saved);
}
