/* What the checks ask the driver about kernels and addresses. Asking takes longer than a launch, so answers
 * are kept until something is unloaded or freed.
 *
 * The driver is found as libcuda.so.1, so under --second-gpu it answers as on a machine with two GPUs.
 */
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "thread.h"

static struct {
  int (*cuDeviceGetCount)(int *), (*cuCtxGetDevice)(int *);
  int (*cuCtxPushCurrent_v2)(void *), (*cuCtxPopCurrent_v2)(void **), (*cuStreamGetCtx)(void *, void **);
  int (*cuStreamIsCapturing)(void *, int *), (*cuStreamSynchronize)(void *);
  int (*cuPointerGetAttribute)(void *, int, uintptr_t);
  int (*cuPointerGetAttributes)(unsigned, const int *, void **, uintptr_t);
  int (*cuFuncGetParamInfo)(void *, size_t, size_t *, size_t *);
  int (*cuKernelGetParamInfo)(void *, size_t, size_t *, size_t *);
  int (*cuFuncGetName)(const char **, void *), (*cuKernelGetName)(const char **, void *);
  int (*cuFuncGetAttribute)(int *, int, void *), (*cuKernelGetAttribute)(int *, int, void *, int);
  int (*cuFuncSetAttribute)(void *, int, int);
  Thread *(*rawguardSecondGpu)(void);
} cuda;

__attribute__((constructor)) static void find_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY);
#define FIND(name) *(void **)&cuda.name = library ? dlsym(library, #name) : NULL
  FIND(cuDeviceGetCount), FIND(cuCtxGetDevice), FIND(cuCtxPushCurrent_v2), FIND(cuCtxPopCurrent_v2);
  FIND(cuStreamGetCtx), FIND(cuStreamIsCapturing), FIND(cuStreamSynchronize), FIND(cuPointerGetAttribute);
  FIND(cuPointerGetAttributes), FIND(cuFuncGetParamInfo), FIND(cuKernelGetParamInfo), FIND(cuFuncGetName);
  FIND(cuKernelGetName), FIND(cuFuncGetAttribute), FIND(cuKernelGetAttribute), FIND(cuFuncSetAttribute);
  FIND(rawguardSecondGpu);
}

static _Atomic unsigned long era = 1;

/* A handle or an address may now come to mean something else. */
static void forget_answers(void) { ++era; }

static int device_count(void) {
  static _Atomic int known;
  int count;
  if (!known && !cuda.cuDeviceGetCount(&count)) known = count;
  return known;
}

/* Kernels. A handle is a CUfunction or a CUkernel, and the driver's calls for the one refuse the other. */

enum { MOST_PARAMETERS = 128, KERNELS_KEPT = 509 };

typedef struct {
  void *handle;
  unsigned long era;
  const char *name;
  int has_no_context; /* It is a CUkernel. */
  int count; /* of the parameters that can hold a pointer */
  struct { uint16_t position, offset, size; } parameters[MOST_PARAMETERS];
} Kernel;

static void ask_about(void *handle, Kernel *kernel) {
  int (*describe)(void *, size_t, size_t *, size_t *) = cuda.cuFuncGetParamInfo;
  size_t offset, size;
  *kernel = (Kernel){.handle = handle, .era = era};
  if (cuda.cuFuncGetName && cuda.cuFuncGetName(&kernel->name, handle)) {
    describe = cuda.cuKernelGetParamInfo;
    kernel->has_no_context = 1;
    if (cuda.cuKernelGetName(&kernel->name, handle)) kernel->name = NULL;
  }
  for (int at = 0; describe && kernel->count < MOST_PARAMETERS && !describe(handle, at, &offset, &size); ++at) {
    if (offset % sizeof(void *) || size < sizeof(void *)) continue;
    kernel->parameters[kernel->count].position = at;
    kernel->parameters[kernel->count].offset = offset;
    kernel->parameters[kernel->count++].size = size;
  }
}

static void describe_kernel(void *handle, Kernel *kernel) {
  static Kernel kept[KERNELS_KEPT];
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  Kernel *slot = &kept[(uintptr_t)handle % KERNELS_KEPT];
  pthread_mutex_lock(&lock);
  *kernel = *slot;
  pthread_mutex_unlock(&lock);
  if (kernel->handle == handle && kernel->era == era) return;
  ask_about(handle, kernel);
  pthread_mutex_lock(&lock);
  *slot = *kernel;
  pthread_mutex_unlock(&lock);
}

static int attribute_of(void *handle, int attribute, int device) {
  int value = 0;
  if (cuda.cuFuncGetAttribute(&value, attribute, handle)) cuda.cuKernelGetAttribute(&value, attribute, handle, device);
  return value;
}

/* Addresses. Where one leads is a device's number, or one of these. */

enum { NO_DEVICE_MEMORY = -2, ANY_DEVICE = -1 };
enum { CONTEXT = 1, MEMORY_TYPE = 2, DEVICE_POINTER = 3, IS_MANAGED = 8, ORDINAL = 9, START = 11, SIZE = 12 };
enum { DEVICE_MEMORY = 2, ALLOCATIONS_KEPT = 32 };

typedef struct { uintptr_t start, size; int device; } Allocation;
static _Thread_local struct { unsigned long era; unsigned count; Allocation each[ALLOCATIONS_KEPT]; } allocations;

/* As `device_at`, if the address lies in an allocation that this thread has already asked about. */
static int known_device_at(uintptr_t address) {
  if (allocations.era != era) allocations.era = era, allocations.count = 0;
  for (unsigned at = 0; at < allocations.count && at < ALLOCATIONS_KEPT; ++at) {
    if (address - allocations.each[at].start < allocations.each[at].size) return allocations.each[at].device;
  }
  return NO_DEVICE_MEMORY;
}

static int device_at(uintptr_t address) {
  static const int questions[] = {MEMORY_TYPE, IS_MANAGED, CONTEXT, ORDINAL, START, SIZE};
  if (!(address >> 32) || address >> 56) return NO_DEVICE_MEMORY;
  Allocation found = {.device = known_device_at(address)};
  if (found.device != NO_DEVICE_MEMORY) return found.device;
  unsigned type = 0, is_managed = 0;
  void *context = NULL, *answers[] = {&type, &is_managed, &context, &found.device, &found.start, &found.size};
  if (cuda.cuPointerGetAttributes(6, questions, answers, address) || type != DEVICE_MEMORY) return NO_DEVICE_MEMORY;
  /* On the one GPU, memory with no context is said to be device 0's unless it is known to be device 1's. */
  if (is_managed || (cuda.rawguardSecondGpu && !context && !found.device)) found.device = ANY_DEVICE;
  if (context) allocations.each[allocations.count++ % ALLOCATIONS_KEPT] = found; /* Others are freed unseen. */
  return found.device;
}

static int can_reach(uintptr_t address) {
  uintptr_t mapped;
  return !cuda.rawguardSecondGpu && !cuda.cuPointerGetAttribute(&mapped, DEVICE_POINTER, address);
}
