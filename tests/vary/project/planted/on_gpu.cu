// rawguard: ignore-file[all]: these are the faults that a run must find
#include <cstdint>

template <class Index> __global__ void twice(const float* x, float* out, int columns) {
  const Index at = static_cast<Index>(blockIdx.x) * columns + threadIdx.x;
  out[at] = 2 * x[at];
}

__global__ void twice_in_vectors(const float4* x, float4* out) {
  const float4 value = x[threadIdx.x];
  out[threadIdx.x] = make_float4(2 * value.x, 2 * value.y, 2 * value.z, 2 * value.w);
}

extern "C" {
void wide(const float* x, float* out, int rows, int columns, cudaStream_t stream) {
  twice<int64_t><<<rows, columns, 0, stream>>>(x, out, columns);
}
void narrow(const float* x, float* out, int rows, int columns, cudaStream_t stream) {
  twice<int><<<rows, columns, 0, stream>>>(x, out, columns);
}
void in_vectors(const float* x, float* out, int rows, int columns, cudaStream_t stream) {
  twice_in_vectors<<<1, rows * columns / 4, 0, stream>>>(reinterpret_cast<const float4*>(x), reinterpret_cast<float4*>(out));
}
}
