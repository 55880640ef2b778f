/* rawguard: ignore-file[raw-get-device]: this is the runtime */
/* CUDA 12's runtime on the fake driver: cudaSetDevice creates a context at once, and a thread with no
 * context bound falls back on the device that it set last. */
#include "include/cuda_runtime.h"

int cuGetProcAddress_v2(const char *, void **, int, unsigned long long, int *);
int fakeDriverLaunch(void);
extern void (*fakeListener)(int domain, unsigned id, const void *data);

static void *entry(const char *name) {
  void *function;
  cuGetProcAddress_v2(name, &function, 12000, 0, 0);
  return function;
}

#define CU(name, type, ...) ((int (*)type)entry(#name))(__VA_ARGS__)
#define cuInit(flags) CU(cuInit, (unsigned), flags)

static __thread int last_set;

static int bind_primary(int device) {
  void *context;
  int status = CU(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
  return status ? status : CU(cuCtxSetCurrent, (void *), context);
}

cudaError_t cudaGetDeviceCount(int *count) {
  int status = cuInit(0);
  return status ? status : CU(cuDeviceGetCount, (int *), count);
}

cudaError_t cudaGetDevice(int *device) {
  int status = cuInit(0);
  if (!status && CU(cuCtxGetDevice, (int *), device)) *device = last_set;
  if (fakeListener) fakeListener(2, 17, (void *[6]){0});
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
  return status || !CU(cuCtxSynchronize, (void), ) ? status : bind_primary(device);
}

cudaError_t cudaDeviceReset(void) {
  int device, status = cudaGetDevice(&device);
  return status ? status : CU(cuDevicePrimaryCtxReset_v2, (int), device);
}

#ifndef VERSION
#define VERSION 12080
#endif

int cudaRuntimeGetVersion(int *version) { *version = VERSION; return 0; }
int cudaDeviceGetAttribute(int *version, int which, int device) { *version = VERSION; return which || device; }
int cudaGreenCtxCreate(void **green, void *parts, int device) { return CU(cuGreenCtxCreate, (void **, void *, int), green, parts, device); }
int cudaExecutionCtxStreamCreate(void **stream, void *green) { return CU(cuGreenCtxStreamCreate, (void **, void *), stream, green); }
int cudaExecutionCtxGetDevice(int *device, void *green) { *device = 0; return !green; }
int cudaGetDriverEntryPoint(const char *name, void **function) { *function = entry(name); return 0; }
int cudaMemcpyPeerAsync(void) { return 217; }
int cudaMemcpyAsync(void *to, void *from, long size, int kind) { return to && from && size && kind == 4 ? 0 : 1; }

int cudaPointerGetAttributes(int *attributes, void *pointer) {
  return CU(cuPointerGetAttributes, (unsigned, int *, void **, void *), 2, (int[]){2, 9},
            (void *[]){attributes, attributes + 1}, pointer);
}

int fakeLaunch(void) {
  int status = cudaDeviceSynchronize();
  return status ? -status : fakeDriverLaunch();
}
