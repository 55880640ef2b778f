// rawguard: ignore-file[all]: these are the faults that a run must find
struct Job { float* x; int n; };

template <class T> __global__ void twice(T* x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= 2; }
__global__ void twice_in_struct(Job job) { if (threadIdx.x < job.n) job.x[threadIdx.x] *= 2; }
template <int> __global__ void large(float* x) {
  extern __shared__ float shared[];
  shared[threadIdx.x] = 1;
  x[threadIdx.x] = shared[threadIdx.x];
}

template <int kWhich> int launch_large(float* x, cudaStream_t stream, bool* is_set) {
  if (!*is_set) cudaFuncSetAttribute(large<kWhich>, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  *is_set = true;
  large<kWhich><<<1, 32, 60000, stream>>>(x);
  return cudaGetLastError();
}

extern "C" {
int plain(float* x, cudaStream_t stream) { twice<<<1, 32, 0, stream>>>(x, 32); return cudaGetLastError(); }
int in_struct(float* x, cudaStream_t stream) { twice_in_struct<<<1, 32, 0, stream>>>({x, 32}); return cudaGetLastError(); }
int set_once(float* x, cudaStream_t stream) { static bool is_set; return launch_large<0>(x, stream, &is_set); }
int set_for_each(float* x, cudaStream_t stream) {
  static bool is_set[2];
  int device;
  cudaGetDevice(&device);
  return launch_large<1>(x, stream, &is_set[device]);
}
}
