/* CUPTI's callback, which checks each kernel launch. Every runtime's launches end in the driver's calls.
 *
 * A correct launch never reaches Python. The driver is asked through libcuda.so.1, so that under --second-gpu
 * these checks see two devices as they do on a real machine. `launches.py` mirrors Fault and Hooks.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "thread.h"

enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAIN_RESOURCE = 3, API_ENTER = 0 };
enum { SET_FUNCTION_ATTRIBUTE = 481, LAUNCH_EX = 652, LAUNCH_EX_PTSZ = 653, SET_KERNEL_ATTRIBUTE = 687,
       COOPERATIVE = 477, COOPERATIVE_PTSZ = 478 };
enum { STATIC_SHARED = 1, MOST_DYNAMIC_SHARED = 8, LARGE_CLUSTERS = 14, CLUSTER_DIMENSION = 4 };
enum { PORTABLE_SHARED = 48 << 10, PORTABLE_CLUSTER = 8, LAST_DEFAULT_STREAM = 2, MOST_DEVICES = 64 };
enum { CONTEXT = 1, MEMORY_TYPE = 2, DEVICE_POINTER = 3, IS_MANAGED = 8, ORDINAL = 9, DEVICE_MEMORY = 2 };
enum { FOREIGN_STREAM, NO_PEER_ACCESS, ALL_ELSEWHERE, DEFAULT_STREAM, SHARED_UNSET, CLUSTERS_UNSET };
enum { MOST_POINTERS = 32, MOST_CALLERS = 24 };

typedef struct {
  int kind, device, other, detail; /* `detail` is an argument's position, or a number of bytes */
  const char *kernel;
  uintptr_t pointers[MOST_POINTERS]; /* to device memory, for DEFAULT_STREAM */
  void *callers[MOST_CALLERS];
} Fault;

typedef struct {
  int (*report)(const Fault *); /* returns whether the program is to be interrupted */
  int (*interrupt)(int signal);
  int (*current_stream)(int device, void **stream); /* PyTorch's, once it has started */
  int orders_faults;
} Hooks;

Hooks rawguardHooks;

/* CUPTI's and the driver's structs, as far as they are read. */
typedef struct { int site; const char *name; const void *parameters; int *status; const char *symbol; void *context; } Event;
typedef struct { int id; _Alignas(8) unsigned value[16]; } LaunchAttribute;
typedef struct { unsigned sizes[6], shared; void *stream; LaunchAttribute *attributes; unsigned count; } Configuration;
typedef struct { void *kernel; unsigned sizes[6], shared; void *stream, **arguments, **extra; } PlainLaunch;
typedef struct { Configuration *configuration; void *kernel, **arguments, **extra; } ExtendedLaunch;
typedef struct { void *function; int attribute, value; } FunctionAttribute;
typedef struct { int attribute, value; void *kernel; int device; } KernelAttribute;

typedef struct {
  void *kernel, *stream, **arguments, **extra, *context;
  const char *symbol;
  unsigned shared, cluster;
  int device, is_misled;
} Launch;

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

static int device_count(void) {
  static _Atomic int known;
  int count;
  if (!known && !cuda.cuDeviceGetCount(&count)) known = count;
  return known;
}

/* A launch takes a CUfunction or a CUkernel, and the driver's calls for the one refuse the other. */

static const char *name_of(void *kernel) {
  const char *name = NULL;
  if (cuda.cuFuncGetName && cuda.cuFuncGetName(&name, kernel) && cuda.cuKernelGetName(&name, kernel)) return NULL;
  return name;
}

static int attribute_of(const Launch *launch, int attribute) {
  int value = 0;
  if (cuda.cuFuncGetAttribute(&value, attribute, launch->kernel)) {
    cuda.cuKernelGetAttribute(&value, attribute, launch->kernel, launch->device);
  }
  return value;
}

static void report(const Launch *launch, Fault *fault) {
  int (*to_python)(const Fault *) = rawguardHooks.report;
  fault->device = launch->device;
  fault->kernel = launch->symbol ? launch->symbol : name_of(launch->kernel);
  backtrace(fault->callers, MOST_CALLERS);
  if (to_python && to_python(fault)) rawguardHooks.interrupt(SIGURG);
}

/* Pointers. */

/* The device that holds an address, or -1 if it is no device memory, or memory that moves between devices. */
static int device_at(uintptr_t address, int *is_device_memory) {
  static const int questions[] = {MEMORY_TYPE, IS_MANAGED, CONTEXT, ORDINAL};
  unsigned type = 0, is_managed = 0;
  void *context = NULL;
  int device = -1;
  void *answers[] = {&type, &is_managed, &context, &device};
  *is_device_memory = 0;
  if (!(address >> 32) || address >> 56 || cuda.cuPointerGetAttributes(4, questions, answers, address)) return -1;
  *is_device_memory = type == DEVICE_MEMORY;
  /* On the one GPU, memory with no context is said to be device 0's unless it is known to be device 1's. */
  return type != DEVICE_MEMORY || is_managed || (cuda.rawguardSecondGpu && !context && !device) ? -1 : device;
}

static int can_reach(uintptr_t address) {
  uintptr_t mapped;
  return !cuda.rawguardSecondGpu && !cuda.cuPointerGetAttribute(&mapped, DEVICE_POINTER, address);
}

static const char *packed_arguments(void **extra) {
  enum { BUFFER = 1 };
  for (; extra && extra[0]; extra += 2) {
    if ((uintptr_t)extra[0] == BUFFER) return extra[1];
  }
  return NULL;
}

typedef int Visitor(void *state, const Launch *, uintptr_t word, int position);

/* Give `visit` each argument of a pointer's size, or each word of the larger ones, until it returns true. */
static int any_word(const Launch *launch, int in_structs, Visitor *visit, void *state) {
  const char *packed = launch->arguments ? NULL : packed_arguments(launch->extra);
  int (*describe)(void *, size_t, size_t *, size_t *) = cuda.cuFuncGetParamInfo;
  size_t offset, size;
  if (!describe || (!launch->arguments && !packed)) return 0;
  if (describe(launch->kernel, 0, &offset, &size)) describe = cuda.cuKernelGetParamInfo;
  for (int position = 0; !describe(launch->kernel, position, &offset, &size); ++position) {
    const char *argument = packed ? packed + offset : launch->arguments[position];
    uintptr_t word;
    if (offset % sizeof word || (size > sizeof word) != in_structs) continue;
    for (size_t at = 0; at + sizeof word <= size; at += sizeof word) {
      memcpy(&word, argument + at, sizeof word);
      if (visit(state, launch, word, position)) return 1;
    }
  }
  return 0;
}

typedef struct { int is_any_here, other, position; } Census;

static int is_here(void *state, const Launch *launch, uintptr_t word, int position) {
  Census *census = state;
  int is_device_memory, device = device_at(word, &is_device_memory);
  if (device >= 0 && device != launch->device) {
    census->other = device, census->position = position;
    return 0;
  }
  census->is_any_here |= is_device_memory; /* Memory of an unknown device may be here. */
  return is_device_memory;
}

static int is_out_of_reach(void *state, const Launch *launch, uintptr_t word, int position) {
  Census *census = state;
  is_here(census, launch, word, position);
  return census->position == position && !can_reach(word);
}

static int check_pointers(const Launch *launch) {
  Census census = {0, -1, -1};
  int is_refused = any_word(launch, 0, is_out_of_reach, &census);
  /* A struct may hold stale pointers, so none of its words is a fault by itself. */
  if (!is_refused && (census.is_any_here || any_word(launch, 1, is_here, &census) || census.other < 0)) return 0;
  report(launch, &(Fault){.kind = is_refused ? NO_PEER_ACCESS : ALL_ELSEWHERE, .other = census.other,
                          .detail = census.position});
  return 1;
}

/* Streams. */

static int is_default(void *stream) { return (uintptr_t)stream <= LAST_DEFAULT_STREAM; }

static int check_stream_device(const Launch *launch) {
  void *context;
  int device = launch->device;
  if (is_default(launch->stream) || cuda.cuStreamGetCtx(launch->stream, &context)) return 0;
  if (context == launch->context || cuda.cuCtxPushCurrent_v2(context)) return 0;
  cuda.cuCtxGetDevice(&device);
  cuda.cuCtxPopCurrent_v2(&context);
  if (device != launch->device) report(launch, &(Fault){.kind = FOREIGN_STREAM, .other = device});
  return device != launch->device;
}

static void *current_stream(int device) {
  void *stream = NULL;
  return rawguardHooks.current_stream && !rawguardHooks.current_stream(device, &stream) ? stream : NULL;
}

static int collect(void *state, const Launch *launch, uintptr_t word, int position) {
  (void)launch, (void)position;
  Fault *fault = state;
  int is_device_memory;
  device_at(word, &is_device_memory);
  if (is_device_memory) fault->pointers[fault->detail++] = word;
  return fault->detail == MOST_POINTERS;
}

static void check_default_stream(const Launch *launch) {
  if (!is_default(launch->stream) || is_default(current_stream(launch->device))) return;
  Fault fault = {.kind = DEFAULT_STREAM};
  if (!any_word(launch, 0, collect, &fault)) any_word(launch, 1, collect, &fault);
  report(launch, &fault);
}

/* Attributes. A kernel has another handle on each device, so it is known by its name. */

typedef struct { const char *name; int shared[MOST_DEVICES], clusters[MOST_DEVICES]; } Attributes;

static void *attributes_set;
static pthread_mutex_t attributes_lock = PTHREAD_MUTEX_INITIALIZER;

static int by_name(const void *left, const void *right) {
  return strcmp(((const Attributes *)left)->name, ((const Attributes *)right)->name);
}

static Attributes *attributes_for(void *kernel, int adds) {
  const char *name = name_of(kernel);
  if (!name) return NULL;
  pthread_mutex_lock(&attributes_lock);
  Attributes **node = tfind(&name, &attributes_set, by_name), *found = node ? *node : NULL;
  if (!found && adds && (found = calloc(1, sizeof *found + strlen(name) + 1))) {
    found->name = strcpy((char *)(found + 1), name);
    tsearch(found, &attributes_set, by_name);
  }
  pthread_mutex_unlock(&attributes_lock);
  return found;
}

static _Thread_local int is_repairing;

/* `device` is -1 for the current one. */
static void note_attribute(void *kernel, int attribute, int value, int device) {
  if (is_repairing || (attribute != MOST_DYNAMIC_SHARED && attribute != LARGE_CLUSTERS)) return;
  if (cuda.rawguardSecondGpu && device >= 0) {
    /* The driver is told device 0 for either. A caller that says 0 may not know that it is on device 1. */
    device = cuda.rawguardSecondGpu()->named - 1;
    if (device == 0) note_attribute(kernel, attribute, value, -1);
  }
  if ((device < 0 && cuda.cuCtxGetDevice(&device)) || device >= MOST_DEVICES) return;
  Attributes *set = attributes_for(kernel, 1);
  int *largest = !set ? NULL : attribute == LARGE_CLUSTERS ? set->clusters : set->shared;
  if (largest && value > largest[device]) largest[device] = value;
}

/* Report an attribute that has been raised to what the launch needs only on another device. */
static void check_attribute(const Launch *launch, const int *largest, int attribute, int needed, Fault *fault) {
  if (largest[launch->device] >= needed) return;
  while (fault->other < MOST_DEVICES && largest[fault->other] < needed) ++fault->other;
  if (fault->other == MOST_DEVICES) return;
  if (attribute == MOST_DYNAMIC_SHARED && needed + attribute_of(launch, STATIC_SHARED) <= PORTABLE_SHARED) return;
  if (cuda.rawguardSecondGpu) {
    /* A library that sees one device sets it once, and must go on working in both contexts. */
    is_repairing = 1;
    cuda.cuFuncSetAttribute(launch->kernel, attribute, largest[fault->other]);
    is_repairing = 0;
  } else if (attribute_of(launch, attribute) >= needed) {
    return; /* It was set before watching began. */
  }
  if (!launch->is_misled) report(launch, fault);
}

static void check_attributes(const Launch *launch) {
  int shared = (int)launch->shared, cluster = (int)launch->cluster;
  if ((!shared && cluster <= PORTABLE_CLUSTER) || launch->device >= MOST_DEVICES) return;
  const Attributes *set = attributes_for(launch->kernel, 0);
  if (!set) return;
  check_attribute(launch, set->shared, MOST_DYNAMIC_SHARED, shared, &(Fault){.kind = SHARED_UNSET, .detail = shared});
  if (cluster <= PORTABLE_CLUSTER) return;
  check_attribute(launch, set->clusters, LARGE_CLUSTERS, 1, &(Fault){.kind = CLUSTERS_UNSET, .detail = cluster});
}

/* Under --elsewhere a misplaced kernel would race with its data's stream, and its garbage could end the
 * process before the other faults are found. So it runs alone. Returns whether it may be waited for. */
static int wait_for_other_work(const Launch *launch) {
  void *streams[] = {current_stream(0), current_stream(1), launch->stream};
  for (int at = 0; at < 3; ++at) {
    int is_capturing = 0;
    if (streams[at] && (cuda.cuStreamIsCapturing(streams[at], &is_capturing) || is_capturing)) return 0;
  }
  for (int at = 0; at < 2; ++at) {
    if (streams[at]) cuda.cuStreamSynchronize(streams[at]);
  }
  return 1;
}

static Launch launch_in(unsigned call, const Event *event) {
  Launch launch = {.context = event->context, .symbol = event->symbol};
  if (call == LAUNCH_EX || call == LAUNCH_EX_PTSZ) {
    const ExtendedLaunch *given = event->parameters;
    const Configuration *configuration = given->configuration;
    if (!configuration) return launch;
    launch.kernel = given->kernel, launch.arguments = given->arguments, launch.extra = given->extra;
    launch.stream = configuration->stream, launch.shared = configuration->shared;
    for (unsigned at = 0; configuration->attributes && at < configuration->count; ++at) {
      const LaunchAttribute *each = &configuration->attributes[at];
      if (each->id == CLUSTER_DIMENSION) launch.cluster = each->value[0] * each->value[1] * each->value[2];
    }
  } else {
    const PlainLaunch *given = event->parameters;
    launch.kernel = given->kernel, launch.arguments = given->arguments;
    launch.stream = given->stream, launch.shared = given->shared;
    if (call != COOPERATIVE && call != COOPERATIVE_PTSZ) launch.extra = given->extra;
  }
  return launch;
}

static void on_launch(unsigned call, const Event *event) {
  static _Thread_local int is_alone;
  if (event->site != API_ENTER) {
    if (is_alone) cuda.cuStreamSynchronize(launch_in(call, event).stream);
    is_alone = 0;
    return;
  }
  Launch launch = launch_in(call, event);
  if (!launch.kernel || cuda.cuCtxGetDevice(&launch.device)) return;
  check_default_stream(&launch);
  if (device_count() < 2) return;
  /* A library that was told of the wrong device may use what it keeps for that one. */
  launch.is_misled = cuda.rawguardSecondGpu && launch.device && cuda.rawguardSecondGpu()->misled;
  check_attributes(&launch);
  int is_misplaced = !launch.is_misled && (check_stream_device(&launch) || check_pointers(&launch));
  is_alone = is_misplaced && rawguardHooks.orders_faults && wait_for_other_work(&launch);
}

void rawguardOnEvent(void *signal, int domain, unsigned call, const Event *event) {
  int device;
  if (domain == DOMAIN_RESOURCE) {
    raise((int)(intptr_t)signal); /* A new context: see stacks.py. */
  } else if (domain == DOMAIN_RUNTIME) { /* cudaGetDevice, in a runtime that the second GPU is not in front of */
    cuda.rawguardSecondGpu()->misled = !cuda.cuCtxGetDevice(&device) && device;
  } else if (call != SET_FUNCTION_ATTRIBUTE && call != SET_KERNEL_ATTRIBUTE) {
    on_launch(call, event);
  } else if (event->site != API_ENTER && !*event->status) {
    const FunctionAttribute *of_function = event->parameters;
    const KernelAttribute *of_kernel = event->parameters;
    if (call == SET_FUNCTION_ATTRIBUTE) note_attribute(of_function->function, of_function->attribute, of_function->value, -1);
    else note_attribute(of_kernel->kernel, of_kernel->attribute, of_kernel->value, of_kernel->device);
  }
}
