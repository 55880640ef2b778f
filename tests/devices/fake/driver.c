/* A libcuda.so.1 with several GPUs that hold contexts (work.h adds the rest), after the driver API's documentation.
 *
 * FAKE_GPUS            how many the machine has (4)
 * FAKE_INIT_ERROR      what cuInit returns
 * FAKE_DRIVER_VERSION  what cuDriverGetVersion gives (12080)
 * FAKE_STUB            every call fails as in the toolkit's stub
 * FAKE_FULL_GPU        the device on which creating a context runs out of memory
 * FAKE_CREATION_MS     how long creating a context takes
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "machine.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, STUB = 34, NO_DEVICE = 100,
       INVALID_DEVICE = 101, INVALID_CONTEXT = 201, CONTEXT_IS_DESTROYED = 709 };

typedef struct { int device, active, retains; unsigned long long id; } Context;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_in;
static int count, creations[MAX_GPUS];
static unsigned long long last_id;
static Context primaries[MAX_GPUS];
static __thread Context *stack[64];
static __thread int depth;
void (*fakeListener)(int domain, unsigned id, const void *data); /* Set by the fake CUPTI. */

#define STARTED() if (started_in != getpid()) return getenv("FAKE_STUB") ? STUB : NOT_INITIALIZED
#define DEVICE(d) STARTED(); if ((d) < 0 || (d) >= count) return INVALID_DEVICE
#define BOUND() STARTED(); if (!depth) return INVALID_CONTEXT

/* The GPU that one entry of CUDA_VISIBLE_DEVICES names, or -1. */
static int named_gpu(const char *entry, size_t length, int by_uuid) {
  int found = -1;
  char uuid[64], *end;
  if (!by_uuid) {
    long number = strtol(entry, &end, 10);
    return end > entry && number >= 0 && number < gpus() ? (int)number : -1;
  }
  for (int gpu = 0; gpu < gpus() && length > 4; ++gpu) {
    gpu_uuid(gpu, uuid);
    if (strncasecmp(uuid, entry, length)) continue;
    if (found >= 0) return -1;
    found = gpu;
  }
  return found;
}

static int count_visible(void) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  int seen = 0, visible = 0;
  for (const char *entry = list; entry; entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL) {
    int gpu = named_gpu(entry, strcspn(entry, ","), !strncmp(list, "GPU-", 4));
    if (gpu < 0) break;
    if (seen & 1 << gpu) return -1;
    seen |= 1 << gpu;
    ++visible;
  }
  return list ? visible : gpus();
}

int cuInit(unsigned flags) {
  if (getenv("FAKE_STUB")) return STUB;
  if (flags) return INVALID_VALUE;
  if (started_in) return started_in == getpid() ? 0 : NOT_INITIALIZED;
  if (setting("FAKE_INIT_ERROR", 0)) return setting("FAKE_INIT_ERROR", 0);
  int visible = count_visible();
  if (visible <= 0) return visible ? INVALID_DEVICE : NO_DEVICE;
  count = visible;
  started_in = getpid();
  return 0;
}

int cuDriverGetVersion(int *version) {
  if (getenv("FAKE_STUB")) return STUB;
  *version = setting("FAKE_DRIVER_VERSION", 12080);
  return 0;
}

int cuGetErrorName(int error, const char **name) {
  *name = error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
  return *name ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *result) { STARTED(); *result = count; return 0; }
int cuDeviceGet(int *device, int ordinal) { DEVICE(ordinal); *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { DEVICE(device); snprintf(name, size, "Fake GPU"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { DEVICE(device); *bytes = (size_t)16 << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { DEVICE(device); *value = which == 75 ? 9 : 0; return 0; }

/* Called with the lock held, as the real driver holds its own during CUPTI's callback. */
static int create(Context *context, int device) {
  if (device == setting("FAKE_FULL_GPU", -1)) return OUT_OF_MEMORY;
  if (getenv("FAKE_CREATION_MS")) usleep(1000 * setting("FAKE_CREATION_MS", 0));
  context->device = device;
  context->id = ++last_id;
  if (fakeListener) fakeListener(3, 1, (void *[3]){context});
  context->active = 1;
  ++creations[device];
  return 0;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
  DEVICE(device);
  pthread_mutex_lock(&lock);
  int status = primaries[device].active ? 0 : create(&primaries[device], device);
  if (!status) ++(*context = &primaries[device])->retains;
  pthread_mutex_unlock(&lock);
  return status;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  DEVICE(device);
  pthread_mutex_lock(&lock);
  int status = primaries[device].retains ? 0 : INVALID_CONTEXT;
  if (!status && !--primaries[device].retains) primaries[device].active = 0;
  pthread_mutex_unlock(&lock);
  return status;
}

/* A reset neither releases the context nor unbinds it. */
int cuDevicePrimaryCtxReset_v2(int device) { DEVICE(device); primaries[device].active = 0; return 0; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  DEVICE(device);
  *flags = 0;
  *active = primaries[device].active;
  return 0;
}

int cuCtxPushCurrent_v2(Context *context) { STARTED(); stack[depth++] = context; return 0; }
int cuCtxPopCurrent_v2(Context **context) { BOUND(); --depth; if (context) *context = stack[depth]; return 0; }
int cuCtxGetCurrent(Context **context) { STARTED(); *context = depth ? stack[depth - 1] : NULL; return 0; }
int cuCtxGetDevice(int *device) { BOUND(); *device = stack[depth - 1]->device; return 0; }

/* Replaces the top of the stack; null pops it. */
int cuCtxSetCurrent(Context *context) {
  STARTED();
  if (depth) --depth;
  return context ? cuCtxPushCurrent_v2(context) : 0;
}

int cuCtxGetId(Context *context, unsigned long long *id) {
  STARTED();
  if (!context && !depth) return INVALID_CONTEXT;
  if (!context) context = stack[depth - 1];
  if (!context->active) return CONTEXT_IS_DESTROYED;
  *id = context->id;
  return 0;
}

int cuCtxCreate_v2(Context **context, unsigned flags, int device) {
  (void)flags;
  DEVICE(device);
  pthread_mutex_lock(&lock);
  int status = create(*context = calloc(1, sizeof(Context)), device);
  pthread_mutex_unlock(&lock);
  return status ? status : cuCtxPushCurrent_v2(*context);
}

int cuCtxDestroy_v2(Context *context) {
  STARTED();
  context->active = 0;
  if (depth && stack[depth - 1] == context) --depth;
  return 0;
}

int cuCtxSynchronize(void) { BOUND(); return stack[depth - 1]->active ? 0 : CONTEXT_IS_DESTROYED; }

/* How runtimes and cuda-python find the rest. Nothing stands in front of what it gives. */
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *found) {
  (void)version, (void)flags;
  Dl_info self;
  dladdr(&lock, &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
  if (found) *found = !*function;
  return 0;
}

#include "work.h"

/* What only a fake can tell. */
int fakeCreations(int device) { return creations[device]; }
int fakeRetains(int device) { return primaries[device].retains; }
int fakeStarted(void) { return started_in != 0; }

/* The device that a launch through the driver runs on, or minus the error. */
int fakeDriverLaunch(void) {
  int status = cuCtxSynchronize();
  return status ? -status : stack[depth - 1]->device;
}
