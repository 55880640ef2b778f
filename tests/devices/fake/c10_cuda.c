/* rawguard: ignore-file[raw-get-device, raw-set-device]: this models PyTorch's own wrappers */
/* How PyTorch keeps the current device. test_beside_pytorch.py holds it and the real one to the same scripts. */
#include "include/cuda_runtime.h"

int cuDevicePrimaryCtxGetState(int, unsigned *, int *);
int fakeLaunch(void);

static __thread int pending = -1;

static int runtime_device(void) {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

int fakeCurrentDevice(void) { return pending < 0 ? runtime_device() : pending; }

int GetDevice(signed char *) __asm__("_ZN3c104cuda9GetDeviceEPa");
int GetDevice(signed char *device) {
  *device = (signed char)fakeCurrentDevice();
  return 0;
}

static int SetDevice(int device) {
  pending = -1;
  return device == runtime_device() ? 0 : cudaSetDevice(device);
}

int MaybeSetDevice(signed char) __asm__("_ZN3c104cuda14MaybeSetDeviceEa");
int MaybeSetDevice(signed char device) {
  int active = 0;
  cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &active);
  if (active) return SetDevice(device);
  pending = device;
  return 0;
}

int fakeExchangeDevice(int device) {
  const int previous = fakeCurrentDevice();
  if (pending >= 0 || previous != device) cudaSetDevice(device);
  pending = -1;
  return previous;
}

int fakeMaybeExchangeDevice(int device) {
  const int previous = runtime_device(), before = pending;
  if (previous != device) MaybeSetDevice((signed char)device);
  if (pending < 0) pending = before;
  return previous;
}

int fakeTorchLaunch(void) {
  SetDevice(fakeCurrentDevice());
  return fakeLaunch();
}
