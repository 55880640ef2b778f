/* rawguard: ignore-file[raw-get-device]: this is the runtime */
/* CUDA 12's runtime on the fake driver: cudaSetDevice creates a context at once, and a thread with no
 * context bound falls back on the device that it set last. */
#include "include/cuda_runtime.h"

int cuInit(unsigned), cuDeviceGetCount(int *), cuCtxGetDevice(int *), cuCtxSetCurrent(void *);
int cuDevicePrimaryCtxRetain(void **, int), cuDevicePrimaryCtxReset_v2(int), cuCtxSynchronize(void);
int fakeDriverLaunch(void);

static __thread int last_set;

static int bind_primary(int device) {
  void *context;
  int status = cuDevicePrimaryCtxRetain(&context, device);
  return status ? status : cuCtxSetCurrent(context);
}

cudaError_t cudaGetDeviceCount(int *count) {
  int status = cuInit(0);
  return status ? status : cuDeviceGetCount(count);
}

cudaError_t cudaGetDevice(int *device) {
  int status = cuInit(0);
  if (!status && cuCtxGetDevice(device)) *device = last_set;
  return status;
}

cudaError_t cudaSetDevice(int device) {
  int status = cuInit(0);
  if (!status) status = bind_primary(device);
  if (!status) last_set = device;
  return status;
}

cudaError_t cudaDeviceSynchronize(void) {
  int device, status = cudaGetDevice(&device);
  return status || !cuCtxSynchronize() ? status : bind_primary(device);
}

cudaError_t cudaDeviceReset(void) {
  int device, status = cudaGetDevice(&device);
  return status ? status : cuDevicePrimaryCtxReset_v2(device);
}

int fakeLaunch(void) {
  int status = cudaDeviceSynchronize();
  return status ? -status : fakeDriverLaunch();
}
