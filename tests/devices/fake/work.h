/* The fake driver's memory, streams and kernels. A launch tells CUPTI, and does nothing.
 *
 * FAKE_PEERS  each device can reach the others' memory
 */
enum { INVALID_HANDLE = 400, BLOCK = 4096, MOST_BLOCKS = 64 };

typedef struct { Context *context; int waits; } Stream;
typedef struct { const char *name; int is_library_kernel, count, sizes[8], attributes[MAX_GPUS][16]; } Kernel;

static const size_t heap = (size_t)0x7e00 << 32;
static struct { Context *context; int is_managed; } blocks[MOST_BLOCKS];
static int blocks_used;

static int allocate(size_t *address, int is_managed) {
  BOUND();
  blocks[blocks_used].context = stack[depth - 1];
  blocks[blocks_used].is_managed = is_managed;
  *address = heap + BLOCK * blocks_used++;
  return 0;
}

int cuMemAlloc_v2(size_t *address) { return allocate(address, 0); }
int cuMemAllocManaged(size_t *address) { return allocate(address, 1); }

/* Mapped memory belongs to no context. */
int cuMemAddressReserve(size_t *address) { blocks[blocks_used].context = NULL; *address = heap + BLOCK * blocks_used++; return 0; }
int cuMemAddressFree(void) { return 0; }
int cuMemSetAccess(size_t address, size_t size, const int *access) { DEVICE(access[1]); return address && size ? 0 : INVALID_VALUE; }

int cuPointerGetAttribute(void *result, int which, size_t address) {
  size_t block = (address - heap) / BLOCK;
  if (block >= (size_t)blocks_used) return INVALID_VALUE;
  Context *owner = blocks[block].context;
  int device = owner ? owner->device : 0;
  if (which == 1) *(Context **)result = owner;
  if (which == 2) *(int *)result = 2;
  if (which == 3) return device == stack[depth - 1]->device || getenv("FAKE_PEERS") ? 0 : INVALID_VALUE;
  if (which == 8) *(int *)result = blocks[block].is_managed;
  if (which == 9) *(int *)result = device;
  if (which == 11) *(size_t *)result = heap + block * BLOCK;
  if (which == 12) *(size_t *)result = BLOCK;
  return 0;
}

int cuPointerGetAttributes(unsigned many, int *which, void **results, size_t address) {
  while (many--) cuPointerGetAttribute(results[many], which[many], address);
  return 0;
}

int cuStreamCreate(Stream **stream) { BOUND(); (*stream = calloc(1, sizeof(Stream)))->context = stack[depth - 1]; return 0; }
int cuStreamDestroy_v2(Stream *stream) { free(stream); return 0; }
int cuStreamGetCtx(Stream *stream, Context **context) { *context = stream->context; return 0; }
int cuStreamGetDevice(Stream *stream, int *device) { *device = stream->context->device; return 0; }
int cuStreamIsCapturing(Stream *stream, int *is_capturing) { (void)stream; *is_capturing = 0; return 0; }
int cuStreamSynchronize(Stream *stream) { if (stream) ++stream->waits; return 0; }
int fakeWaits(Stream *stream) { return stream->waits; }

/* A green context is the ordinary one that stands for it, and is not bound. */
int cuGreenCtxCreate(Context **green, void *resources, int device) {
  (void)resources;
  int status = cuCtxCreate_v2(green, 0, device);
  return status ? status : cuCtxPopCurrent_v2(NULL);
}
int cuGreenCtxDestroy(Context *green) { return cuCtxDestroy_v2(green); }
int cuCtxFromGreenCtx(Context **context, Context *green) { *context = green; return 0; }
int cuGreenCtxStreamCreate(Stream **stream, Context *green) { (*stream = calloc(1, sizeof(Stream)))->context = green; return 0; }

Kernel *fakeKernel(const char *name, int is_library_kernel, int parameters, const int *sizes) {
  Kernel *kernel = calloc(1, sizeof *kernel);
  kernel->name = strdup(name), kernel->is_library_kernel = is_library_kernel, kernel->count = parameters;
  memcpy(kernel->sizes, sizes, parameters * sizeof *sizes);
  return kernel;
}

#define FUNCTION(k) if ((k)->is_library_kernel) return INVALID_HANDLE
#define KERNEL(k) if (!(k)->is_library_kernel) return INVALID_HANDLE

static int parameter(Kernel *kernel, size_t position, size_t *offset, size_t *size) {
  if (position >= (size_t)kernel->count) return INVALID_VALUE;
  *offset = *size = 0;
  for (size_t at = 0; at <= position; ++at) {
    size_t alignment = kernel->sizes[at] % 8 ? 4 : 8;
    *offset = (*offset + *size + alignment - 1) / alignment * alignment;
    *size = kernel->sizes[at];
  }
  return 0;
}

int cuFuncGetParamInfo(Kernel *k, size_t at, size_t *offset, size_t *size) { FUNCTION(k); return parameter(k, at, offset, size); }
int cuKernelGetParamInfo(Kernel *k, size_t at, size_t *offset, size_t *size) { KERNEL(k); return parameter(k, at, offset, size); }
int cuFuncGetName(const char **name, Kernel *k) { FUNCTION(k); *name = k->name; return 0; }
int cuKernelGetName(const char **name, Kernel *k) { KERNEL(k); *name = k->name; return 0; }
int cuFuncGetAttribute(int *value, int which, Kernel *k) { FUNCTION(k); *value = k->attributes[stack[depth - 1]->device][which]; return 0; }
int cuKernelGetAttribute(int *value, int which, Kernel *k, int device) { KERNEL(k); DEVICE(device); *value = k->attributes[device][which]; return 0; }

static int tell_cupti(unsigned id, const void *parameters, const char *symbol) {
  BOUND();
  int status = 0;
  struct { int site; const char *name; const void *parameters; int *status; const char *symbol; Context *context; }
      event = {0, "", parameters, &status, symbol, stack[depth - 1]};
  for (; fakeListener && event.site < 2; ++event.site) fakeListener(1, id, &event);
  return 0;
}

/* The next allocation gets the last one's address again, and an unloaded kernel's handle is reused. */
int cuMemFree_v2(void) { --blocks_used; return tell_cupti(245, NULL, NULL); }
int fakeReload(Kernel *old, Kernel *new) { *old = *new; return tell_cupti(22, NULL, NULL); }

int cuFuncSetAttribute(Kernel *k, int which, int value) {
  FUNCTION(k);
  k->attributes[stack[depth - 1]->device][which] = value;
  return tell_cupti(481, &(struct { Kernel *k; int which, value; }){k, which, value}, NULL);
}

int cuKernelSetAttribute(int which, int value, Kernel *k, int device) {
  KERNEL(k);
  DEVICE(device);
  k->attributes[device][which] = value;
  return tell_cupti(687, &(struct { int which, value; Kernel *k; int device; }){which, value, k, device}, NULL);
}

int cuLaunchKernel(Kernel *k, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, Stream *stream, void **arguments, void **extra) {
  struct { Kernel *k; unsigned sizes[7]; Stream *stream; void **arguments, **extra; }
      given = {k, {gx, gy, gz, bx, by, bz, shared}, stream, arguments, extra};
  return tell_cupti(307, &given, k->name);
}

int cuLaunchKernelEx(void *configuration, Kernel *k, void **arguments, void **extra) {
  return tell_cupti(652, (void *[]){configuration, k, arguments, extra}, k->name);
}
