// With an argument, launches a __global__ function that went through the table.
#include <rawguard/signature.h>

#include <cstdio>

__global__ void put(float* x, float value) { *x = value; }

int main(int count, char**) {
  rawguard::KernelTable table;
  table.add("put", &put);
  std::printf("%s", table.find("put").signature().c_str());
  const auto kernel = table.find("put").typed<void(float*, float)>();
  if (count > 1) {
    float *x = nullptr, result = 0;
    cudaMalloc(&x, sizeof(float));
    kernel<<<1, 1>>>(x, 2.5);
    cudaMemcpy(&result, x, sizeof(float), cudaMemcpyDeviceToHost);
    std::printf(" %g", result);
  }
}
