#include <c10/cuda/CUDAStream.h>

__global__ void scale_kernel(float* data, int64_t count, float by) {
  const int64_t at = blockIdx.x * int64_t{256} + threadIdx.x;
  if (at < count) data[at] *= by;
}

void launch_scale(float* data, int64_t count, float by) {
  const auto stream = c10::cuda::getCurrentCUDAStream();
  scale_kernel<<<(count + 255) / 256, 256, 0, stream>>>(data, count, by);
}
