/* CUPTI's callback, which checks each kernel launch. Every runtime's launches end in the driver's calls.
 *
 * A correct launch never reaches Python. `launches.py` mirrors Fault and Hooks.
 */
#define _GNU_SOURCE
#include <execinfo.h>
#include <search.h>
#include <signal.h>
#include <stdlib.h>

#include "questions.h"

enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAIN_RESOURCE = 3, API_ENTER = 0, NEW_CONTEXT = 1 };
enum { LAUNCH = 307, LAUNCH_PTSZ = 442, COOPERATIVE = 477, COOPERATIVE_PTSZ = 478, LAUNCH_EX = 652,
       LAUNCH_EX_PTSZ = 653, SET_FUNCTION_ATTRIBUTE = 481, SET_KERNEL_ATTRIBUTE = 687, FREE = 245,
       UNLOAD_MODULE = 22, UNLOAD_LIBRARY = 680, GET_DEVICE = 17, CONTEXT_ENDS = 2, MODULE_ENDS = 7 };
enum { STATIC_SHARED = 1, MOST_DYNAMIC_SHARED = 8, LARGE_CLUSTERS = 14, CLUSTER_DIMENSION = 4 };
enum { PORTABLE_SHARED = 48 << 10, PORTABLE_CLUSTER = 8, LAST_DEFAULT_STREAM = 2, MOST_DEVICES = 64 };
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
  int orders_faults, has_seen_launch;
} Hooks;

Hooks rawguardHooks;

/* CUPTI's and the driver's structs, as far as they are read. */
typedef struct {
  int site;
  const char *name;
  const void *parameters;
  int *status;
  const char *symbol;
  void *context;
} Event;
typedef struct { int id; _Alignas(8) unsigned value[16]; } LaunchAttribute;
typedef struct { unsigned sizes[6], shared; void *stream; LaunchAttribute *attributes; unsigned count; } Configuration;
typedef struct { void *kernel; unsigned sizes[6], shared; void *stream, **arguments, **extra; } PlainLaunch;
typedef struct { Configuration *configuration; void *kernel, **arguments, **extra; } ExtendedLaunch;
typedef struct { void *function; int attribute, value; } FunctionAttribute;
typedef struct { int attribute, value; void *kernel; int device; } KernelAttribute;

typedef struct {
  void *handle, *stream, **arguments, **extra, *context;
  const char *symbol;
  const Kernel *kernel;
  unsigned shared, cluster;
  int device, is_misled;
} Launch;

static void report(const Launch *launch, Fault *fault) {
  int (*to_python)(const Fault *) = rawguardHooks.report;
  fault->device = launch->device;
  fault->kernel = launch->symbol ? launch->symbol : launch->kernel->name;
  backtrace(fault->callers, MOST_CALLERS);
  if (to_python && to_python(fault)) rawguardHooks.interrupt(SIGURG);
}

/* Pointers. */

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
  for (int index = 0; (launch->arguments || packed) && index < launch->kernel->count; ++index) {
    const __auto_type parameter = launch->kernel->parameters[index];
    const char *argument = packed ? packed + parameter.offset : launch->arguments[parameter.position];
    uintptr_t word;
    if ((parameter.size > sizeof word) != in_structs) continue;
    for (size_t at = 0; at + sizeof word <= parameter.size; at += sizeof word) {
      memcpy(&word, argument + at, sizeof word);
      if (visit(state, launch, word, parameter.position)) return 1;
    }
  }
  return 0;
}

typedef struct { int is_any_here, other, position; } Census;

static int is_here(void *state, const Launch *launch, uintptr_t word, int position) {
  Census *census = state;
  int device = device_at(word), may_be_here = device == launch->device || device == ANY_DEVICE;
  if (device >= 0 && !may_be_here) census->other = device, census->position = position;
  census->is_any_here |= may_be_here;
  return may_be_here;
}

static int is_known_here(void *state, const Launch *launch, uintptr_t word, int position) {
  (void)state, (void)position;
  return known_device_at(word) == launch->device;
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
  if (!is_refused && (census.is_any_here || any_word(launch, 1, is_known_here, NULL) ||
                      any_word(launch, 1, is_here, &census) || census.other < 0)) {
    return 0;
  }
  report(launch, &(Fault){.kind = is_refused ? NO_PEER_ACCESS : ALL_ELSEWHERE, .other = census.other,
                          .detail = census.position});
  return 1;
}

/* Streams. */

static int is_default(void *stream) { return (uintptr_t)stream <= LAST_DEFAULT_STREAM; }

/* A CUkernel belongs to no context, and runs in that of its stream. A CUfunction needs a stream of its own. */
static int check_place(Launch *launch) {
  void *context;
  if (is_default(launch->stream) || cuda.cuStreamGetCtx(launch->stream, &context) || context == launch->context ||
      cuda.cuCtxPushCurrent_v2(context)) {
    return check_pointers(launch);
  }
  int device = launch->device, is_misplaced = 1;
  cuda.cuCtxGetDevice(&device);
  if (launch->kernel->has_no_context) launch->device = device;
  if (device == launch->device) is_misplaced = check_pointers(launch);
  cuda.cuCtxPopCurrent_v2(&context);
  if (device != launch->device) report(launch, &(Fault){.kind = FOREIGN_STREAM, .other = device});
  return is_misplaced;
}

static void *current_stream(int device) {
  void *stream = NULL;
  return rawguardHooks.current_stream && !rawguardHooks.current_stream(device, &stream) ? stream : NULL;
}

static int collect(void *state, const Launch *launch, uintptr_t word, int position) {
  (void)launch, (void)position;
  Fault *fault = state;
  if (device_at(word) != NO_DEVICE_MEMORY) fault->pointers[fault->detail++] = word;
  return fault->detail == MOST_POINTERS;
}

static void report_default_stream(const Launch *launch) {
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

static Attributes *attributes_for(const char *name, int adds) {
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
static void note_attribute(void *handle, int attribute, int value, int device) {
  if (is_repairing || (attribute != MOST_DYNAMIC_SHARED && attribute != LARGE_CLUSTERS)) return;
  if (cuda.rawguardSecondGpu && device >= 0) {
    /* The driver is told device 0 for either. A caller that says 0 may not know that it is on device 1. */
    device = cuda.rawguardSecondGpu()->named - 1;
    if (device == 0) note_attribute(handle, attribute, value, -1);
  }
  if ((device < 0 && cuda.cuCtxGetDevice(&device)) || device >= MOST_DEVICES) return;
  Kernel kernel;
  describe_kernel(handle, &kernel);
  Attributes *set = attributes_for(kernel.name, 1);
  int *largest = !set ? NULL : attribute == LARGE_CLUSTERS ? set->clusters : set->shared;
  if (largest && value > largest[device]) largest[device] = value;
}

/* Report an attribute that has been raised to what the launch needs only on another device. */
static void check_attribute(const Launch *launch, const int *largest, int attribute, int needed, Fault *fault) {
  if (largest[launch->device] >= needed) return;
  while (fault->other < MOST_DEVICES && largest[fault->other] < needed) ++fault->other;
  if (fault->other == MOST_DEVICES) return;
  if (attribute == MOST_DYNAMIC_SHARED &&
      needed + attribute_of(launch->handle, STATIC_SHARED, launch->device) <= PORTABLE_SHARED) {
    return;
  }
  if (cuda.rawguardSecondGpu) {
    /* A library that sees one device sets it once, and must go on working in both contexts. */
    is_repairing = 1;
    cuda.cuFuncSetAttribute(launch->handle, attribute, largest[fault->other]);
    is_repairing = 0;
  } else if (attribute_of(launch->handle, attribute, launch->device) >= needed) {
    return; /* It was set before watching began. */
  }
  if (!launch->is_misled) report(launch, fault);
}

static void check_attributes(const Launch *launch) {
  int shared = (int)launch->shared, cluster = (int)launch->cluster;
  if ((!shared && cluster <= PORTABLE_CLUSTER) || launch->device >= MOST_DEVICES) return;
  const Attributes *set = attributes_for(launch->kernel->name, 0);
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
    launch.handle = given->kernel, launch.arguments = given->arguments, launch.extra = given->extra;
    launch.stream = configuration->stream, launch.shared = configuration->shared;
    for (unsigned at = 0; configuration->attributes && at < configuration->count; ++at) {
      const LaunchAttribute *each = &configuration->attributes[at];
      if (each->id == CLUSTER_DIMENSION) launch.cluster = each->value[0] * each->value[1] * each->value[2];
    }
  } else {
    const PlainLaunch *given = event->parameters;
    launch.handle = given->kernel, launch.arguments = given->arguments;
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
  if (!launch.handle || cuda.cuCtxGetDevice(&launch.device)) return;
  rawguardHooks.has_seen_launch = 1;
  int misses_stream = is_default(launch.stream) && !is_default(current_stream(launch.device));
  if (!misses_stream && device_count() < 2) return;
  Kernel kernel;
  describe_kernel(launch.handle, &kernel);
  launch.kernel = &kernel;
  if (misses_stream) report_default_stream(&launch);
  /* A library that was told of the wrong device may use what it keeps for that one. */
  launch.is_misled = cuda.rawguardSecondGpu && launch.device && cuda.rawguardSecondGpu()->misled;
  int is_misplaced = !launch.is_misled && check_place(&launch);
  check_attributes(&launch);
  is_alone = is_misplaced && rawguardHooks.orders_faults && wait_for_other_work(&launch);
}

static void on_attribute(unsigned call, const Event *event) {
  const FunctionAttribute *of_function = event->parameters;
  const KernelAttribute *of_kernel = event->parameters;
  if (event->site == API_ENTER || *event->status) return;
  if (call == SET_KERNEL_ATTRIBUTE) {
    note_attribute(of_kernel->kernel, of_kernel->attribute, of_kernel->value, of_kernel->device);
  } else {
    note_attribute(of_function->function, of_function->attribute, of_function->value, -1);
  }
}

/* cudaGetDevice gets as far as CUPTI only in a runtime that the second GPU is not in front of. */
static void on_get_device(unsigned call, const Event *event) {
  (void)call, (void)event;
  int device;
  cuda.rawguardSecondGpu()->misled = !cuda.cuCtxGetDevice(&device) && device;
}

static void on_release(unsigned call, const Event *event) {
  (void)call, (void)event;
  forget_answers();
}

static const struct { int domain; unsigned id; void (*handle)(unsigned, const Event *); } handlers[] = {
    {DOMAIN_DRIVER, LAUNCH, on_launch},
    {DOMAIN_DRIVER, LAUNCH_PTSZ, on_launch},
    {DOMAIN_DRIVER, LAUNCH_EX, on_launch},
    {DOMAIN_DRIVER, LAUNCH_EX_PTSZ, on_launch},
    {DOMAIN_DRIVER, COOPERATIVE, on_launch},
    {DOMAIN_DRIVER, COOPERATIVE_PTSZ, on_launch},
    {DOMAIN_DRIVER, SET_FUNCTION_ATTRIBUTE, on_attribute},
    {DOMAIN_DRIVER, SET_KERNEL_ATTRIBUTE, on_attribute},
    {DOMAIN_DRIVER, FREE, on_release},
    {DOMAIN_DRIVER, UNLOAD_MODULE, on_release},
    {DOMAIN_DRIVER, UNLOAD_LIBRARY, on_release},
    {DOMAIN_RESOURCE, CONTEXT_ENDS, on_release},
    {DOMAIN_RESOURCE, MODULE_ENDS, on_release},
    {DOMAIN_RUNTIME, GET_DEVICE, on_get_device}, /* last, as only the second GPU needs it */
};

/* Give the domain and id of the event at a position among those to subscribe to. Returns 0 past the end. */
int rawguardEvent(size_t position, int event[2]) {
  if (position >= sizeof handlers / sizeof *handlers - !cuda.rawguardSecondGpu) return 0;
  event[0] = handlers[position].domain, event[1] = (int)handlers[position].id;
  return 1;
}

void rawguardOnEvent(void *signal, int domain, unsigned id, const Event *event) {
  if (domain == DOMAIN_RESOURCE && id == NEW_CONTEXT) raise((int)(intptr_t)signal); /* See stacks.py. */
  for (size_t at = 0; at < sizeof handlers / sizeof *handlers; ++at) {
    if (handlers[at].domain == domain && handlers[at].id == id) handlers[at].handle(id, event);
  }
}
