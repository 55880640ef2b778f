/* One GPU shown as two. Device 1 is a second context on it, and is current while that context is bound.
 *
 * This library is preloaded, which puts it in front of a shared CUDA runtime, and is named libcuda.so.1, which
 * puts it in front of the driver at DRIVER_PATH. It links to that driver, where dlsym finds the other calls.
 * `cuGetProcAddress` is among those, so each runtime itself, static ones included, still sees one device.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "thread.h"

enum { OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { POINTER_CONTEXT = 1, POINTER_DEVICE = 9, ON_A_DEVICE = 1, BY_ADDRESS = 4, NON_BLOCKING = 1, MOST_ARGUMENTS = 8 };

/* Each of the calls takes only integers and pointers, so one signature passes on the arguments of all. */
typedef intptr_t Word;
#define WORDS Word a0, Word a1, Word a2, Word a3, Word a4, Word a5, Word a6, Word a7
typedef int (*Function)(WORDS);

/* How an argument names a device. A location is a struct of two ints: a kind of place, and its number. */
typedef struct {
  enum { NONE, NUMBER, PLACE, NUMBER_THEN_PLACE, NUMBERS_AT, PLACES_AT, PLACE_IN_RESULT } how;
  size_t size, first, second; /* of a struct that it points to: its size, and the devices' offsets */
  int count;                  /* the argument that counts those structs; 0 if there is one */
} Use;
#define DEVICE {NUMBER, 0, 0, 0, 0}
#define LOCATION {PLACE, 0, 0, 0, 0}
#define LOCATION_SINCE_13 {NUMBER_THEN_PLACE, 0, 0, 0, 0}
#define DEVICES(count) {NUMBERS_AT, 4, 0, 0, count}
#define PEER_COPY {NUMBERS_AT, 168, 64, 136, 0}
#define LOCATIONS(count) {PLACES_AT, 8, 0, 0, count}
#define ACCESSES(count) {PLACES_AT, 12, 0, 0, count}
#define ALLOCATION_PROPERTIES {PLACES_AT, 32, 8, 8, 0}
#define POOL_PROPERTIES {PLACES_AT, 88, 8, 8, 0}
#define ALLOCATION_NODE {PLACE_IN_RESULT, 0, 8, 8, 0}

typedef struct {
  Function real;
  Word a[MOST_ARGUMENTS]; /* with device 0 in the place of device 1 */
  int names_second;
  void *caller;
} Call;

typedef struct {
  Function (*find)(const char *name, void *caller);
  Use uses[MOST_ARGUMENTS];
  int (*by)(Call *);
} Row;

static _Thread_local Thread thread;

Thread *rawguardSecondGpu(void) { return &thread; }

/* The real libraries. */

static Function in_driver(const char *name, void *caller) {
  (void)caller;
  void *library = dlopen(DRIVER_PATH, RTLD_LAZY);
  return library ? (Function)dlsym(library, name) : NULL;
}

static void *in_library_at(void *address, const char *name) {
  Dl_info file;
  void *library = address && dladdr(address, &file) ? dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  return library ? dlsym(library, name) : NULL;
}

typedef struct { int to_skip; const char *path; } Search;

static int next_runtime(struct dl_phdr_info *library, size_t size, void *data) {
  (void)size;
  Search *search = data;
  if (!strstr(basename(library->dlpi_name), "libcudart") || search->to_skip--) return 0;
  search->path = library->dlpi_name;
  return 1;
}

/* A process may hold the runtimes of CUDA 12 and 13, so a call goes to the one that its caller is linked to. That
 * is known by a function which we are not in front of. Failing that, any runtime serves: Python loads libraries
 * out of RTLD_NEXT's reach, and wheels rename them. */
static Function in_runtime(const char *name, void *caller) {
  Function found = (Function)in_library_at(in_library_at(caller, "cudaRuntimeGetVersion"), name);
  for (int seen = 0; !found; ++seen) {
    Search search = {seen, NULL};
    if (!dl_iterate_phdr(next_runtime, &search)) return (Function)dlsym(RTLD_NEXT, name);
    void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    found = library ? (Function)dlsym(library, name) : NULL;
  }
  return found;
}

/* A search takes far longer than most calls, so each thread keeps its answers. `name` is a literal. */
static Function look_up(Function (*find)(const char *, void *), const char *name, void *caller) {
  enum { KEPT = 251, TRIED = 4 };
  static _Thread_local struct Answer { const char *name; void *caller; Function found; } kept[KEPT + TRIED];
  if (find == in_driver) caller = NULL;
  struct Answer *answer = &kept[((uintptr_t)name ^ (uintptr_t)caller) % KEPT], *last = answer + TRIED - 1;
  while (answer < last && answer->found && (answer->name != name || answer->caller != caller)) ++answer;
  if (!answer->found || answer->name != name || answer->caller != caller) {
    *answer = (struct Answer){name, caller, find(name, caller)};
  }
  return answer->found;
}

static int invoke(Function function, const Word *a) {
  return function ? function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]) : NOT_SUPPORTED;
}

#define DRIVER_CALL(name, ...) invoke(look_up(in_driver, #name, NULL), (Word[MOST_ARGUMENTS]){__VA_ARGS__})
#define RUNTIME_CALL(call, name, ...) \
  invoke(look_up(in_runtime, #name, (call)->caller), (Word[MOST_ARGUMENTS]){__VA_ARGS__})

static int pass_on(Call *call) { return invoke(call->real, call->a); }

/* Device 1's contexts. The first is its primary one, and the program has created the others. */

enum { MOST_CONTEXTS = 64 };
static _Atomic Word contexts[MOST_CONTEXTS];
static _Atomic int slots_used = 1, primary_flags;
static int retains, runtime_retains;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int is_second(Word context) {
  for (int slot = 0; context && slot < slots_used; ++slot) {
    if (contexts[slot] == context) return 1;
  }
  return 0;
}

static Word bound_context(void) {
  Word context = 0;
  return DRIVER_CALL(cuCtxGetCurrent, (Word)&context) ? 0 : context;
}

/* Mapped memory, such as PyTorch's expandable segments, has no context. A reserved range of addresses is
 * device 1's if that is the only device to have been given access. */
typedef struct { _Atomic Word start, size; _Atomic int users; } Range;
enum { MOST_RANGES = 256, USED_BY_FIRST = 1, USED_BY_SECOND = 2 };
static Range ranges[MOST_RANGES];

static Range *range_at(Word address) {
  for (Range *range = ranges; range < ranges + MOST_RANGES; ++range) {
    if ((uintptr_t)(address - range->start) < (uintptr_t)range->size) return range;
  }
  return NULL;
}

static int owns(Word pointer) {
  Word context = 0;
  if (!DRIVER_CALL(cuPointerGetAttribute, (Word)&context, POINTER_CONTEXT, pointer) && context) {
    return is_second(context);
  }
  Range *range = range_at(pointer);
  return range && range->users == USED_BY_SECOND;
}

/* Activate the primary context. Each runtime retains one only once, which `for_runtime` copies. */
static int hold_primary(int for_runtime) {
  int status = 0;
  pthread_mutex_lock(&lock);
  if (!contexts[0]) {
    Word context = 0, popped;
    status = DRIVER_CALL(cuCtxCreate_v2, (Word)&context, primary_flags, 0);
    if (!status) status = DRIVER_CALL(cuCtxPopCurrent_v2, (Word)&popped);
    if (!status) contexts[0] = context;
  }
  if (!status && for_runtime) runtime_retains = 1;
  if (!status && !for_runtime) ++retains;
  pthread_mutex_unlock(&lock);
  return status;
}

static int destroy_primary(void) {
  Word context = atomic_exchange(&contexts[0], 0);
  return context ? DRIVER_CALL(cuCtxDestroy_v2, context) : 0;
}

static int start_second(void) {
  int status = DRIVER_CALL(cuInit, 0);
  return status ? status : hold_primary(1);
}

static int bind_second(void) {
  int status = start_second();
  return status ? status : DRIVER_CALL(cuCtxSetCurrent, contexts[0]);
}

/* The calls that need more than a mapped argument. */

static int answer(Call *call, int argument, int is_on_second) {
  int status = pass_on(call);
  if (!status && is_on_second) *(int *)call->a[argument] = 1;
  return status;
}

static int count_devices(Call *call) {
  Dl_info caller;
  int status = pass_on(call);
  /* CUPTI takes this count to the driver's private calls. */
  int is_cupti = dladdr(call->caller, &caller) && strstr(basename(caller.dli_fname), "libcupti");
  if (!status && !is_cupti) *(int *)call->a[0] = 2;
  return status;
}

static int get_handle(Call *call) {
  int is_on_second = (int)call->a[1] == 1;
  if (is_on_second) call->a[1] = 0;
  return answer(call, 0, is_on_second);
}

static int device_of_bound_context(Call *call) { return answer(call, 0, is_second(bound_context())); }

static int device_of_context(Call *call) {
  return answer(call, 0, is_second(call->a[1] ? call->a[1] : bound_context()));
}

static int device_of_stream(Call *call) {
  Word context = 0;
  return answer(call, 1, !DRIVER_CALL(cuStreamGetCtx, call->a[0], (Word)&context) && is_second(context));
}

static int pointer_attribute(Call *call) {
  return answer(call, 0, (int)call->a[1] == POINTER_DEVICE && owns(call->a[2]));
}

static int pointer_attributes(Call *call) {
  int status = pass_on(call), *names = (int *)call->a[1], **results = (int **)call->a[2];
  for (unsigned at = 0; !status && at < (unsigned)call->a[0]; ++at) {
    if (names[at] == POINTER_DEVICE && *results[at] == 0 && owns(call->a[3])) *results[at] = 1;
  }
  return status;
}

static int runtime_pointer_attributes(Call *call) {
  int status = pass_on(call);
  if (!status && owns(call->a[1])) ((int *)call->a[0])[1] = 1;
  return status;
}

static int reserve_addresses(Call *call) {
  int status = pass_on(call);
  for (Range *range = ranges; !status && range < ranges + MOST_RANGES; ++range) {
    if (!atomic_compare_exchange_strong(&range->start, &(Word){0}, *(Word *)call->a[0])) continue;
    range->users = 0;
    range->size = call->a[1];
    break;
  }
  return status;
}

static int free_addresses(Call *call) {
  Range *range = range_at(call->a[0]);
  if (range) {
    range->size = 0;
    range->start = 0;
  }
  return pass_on(call);
}

static int grant_access(Call *call) {
  Range *range = range_at(call->a[0]);
  if (range) range->users |= call->names_second && call->a[3] == 1 ? USED_BY_SECOND : USED_BY_FIRST;
  return pass_on(call);
}

/* Returns whether there was room. */
static int add_to_second(Word context) {
  int slot = 1;
  pthread_mutex_lock(&lock);
  while (slot < MOST_CONTEXTS && contexts[slot]) ++slot;
  if (slot < MOST_CONTEXTS) contexts[slot] = context;
  if (slot < MOST_CONTEXTS && slot == slots_used) ++slots_used;
  pthread_mutex_unlock(&lock);
  return slot < MOST_CONTEXTS;
}

static int destroy(Call *call, Word context) {
  for (int slot = 0; slot < slots_used; ++slot) {
    if (contexts[slot] == context) contexts[slot] = 0;
  }
  return pass_on(call);
}

/* A green context, or the runtime's execution context, is known by the ordinary one that stands for it. */
static Word context_of_green(Word green) {
  Word context = 0;
  return DRIVER_CALL(cuCtxFromGreenCtx, (Word)&context, green) ? 0 : context;
}

static Word context_of_execution(Call *call, Word execution) {
  Word stream = 0, context = 0;
  if (RUNTIME_CALL(call, cudaExecutionCtxStreamCreate, (Word)&stream, execution, NON_BLOCKING)) return 0;
  DRIVER_CALL(cuStreamGetCtx, stream, (Word)&context);
  DRIVER_CALL(cuStreamDestroy_v2, stream);
  return context;
}

static int create_context(Call *call) {
  int status = pass_on(call);
  if (status || !call->names_second || add_to_second(*(Word *)call->a[0])) return status;
  DRIVER_CALL(cuCtxDestroy_v2, *(Word *)call->a[0]);
  return OUT_OF_MEMORY;
}

static int create_green_context(Call *call) {
  int status = pass_on(call);
  if (status || !call->names_second || add_to_second(context_of_green(*(Word *)call->a[0]))) return status;
  DRIVER_CALL(cuGreenCtxDestroy, *(Word *)call->a[0]);
  return OUT_OF_MEMORY;
}

static int create_execution_context(Call *call) {
  int status = pass_on(call);
  if (status || !call->names_second || add_to_second(context_of_execution(call, *(Word *)call->a[0]))) return status;
  RUNTIME_CALL(call, cudaExecutionCtxDestroy, *(Word *)call->a[0]);
  return OUT_OF_MEMORY;
}

static int destroy_context(Call *call) { return destroy(call, call->a[0]); }
static int destroy_green_context(Call *call) { return destroy(call, context_of_green(call->a[0])); }
static int destroy_execution_context(Call *call) { return destroy(call, context_of_execution(call, call->a[0])); }

static int device_of_execution_context(Call *call) {
  return answer(call, 0, is_second(context_of_execution(call, call->a[1])));
}

/* The runtime has no handle for device 1's primary context, and device 0's would put work on the wrong device. */
static int refuse_second(Call *call) { return call->names_second ? NOT_SUPPORTED : pass_on(call); }

/* Whether the driver will serve this process at all. A forked child must not wait for a copied lock. */
static int refusal(void) {
  int count;
  return DRIVER_CALL(cuDeviceGetCount, (Word)&count);
}

static int retain_primary(Call *call) {
  if (!call->names_second || refusal()) return pass_on(call);
  int status = hold_primary(0);
  if (!status) *(Word *)call->a[0] = contexts[0];
  return status;
}

static int release_primary(Call *call) {
  if (!call->names_second || refusal()) return pass_on(call);
  pthread_mutex_lock(&lock);
  int status = !retains ? INVALID_CONTEXT : --retains || runtime_retains ? 0 : destroy_primary();
  pthread_mutex_unlock(&lock);
  return status;
}

static int reset_primary(Call *call) { return call->names_second && !refusal() ? destroy_primary() : pass_on(call); }

static int set_primary_flags(Call *call) {
  if (!call->names_second || refusal()) return pass_on(call);
  primary_flags = (int)call->a[1];
  return 0;
}

static int primary_state(Call *call) {
  int status = pass_on(call);
  if (!status && call->names_second) {
    *(int *)call->a[1] = primary_flags;
    *(int *)call->a[2] = contexts[0] != 0;
  }
  return status;
}

static int get_device(Call *call) {
  Word context = bound_context();
  thread.misled = 0;
  if (!context || !call->a[0]) return pass_on(call);
  *(int *)call->a[0] = is_second(context);
  return 0;
}

static int set_device(Call *call) {
  thread.misled = 0;
  return call->names_second ? bind_second() : pass_on(call);
}

static int init_device(Call *call) { return call->names_second ? start_second() : pass_on(call); }

/* The runtime would fall back on device 0, so a new context takes the old one's place at once. */
static int reset_device(Call *call) {
  if (!is_second(bound_context())) return pass_on(call);
  int status = destroy_primary();
  return status ? status : bind_second();
}

static int copy_between(Call *call) {
  if (!call->names_second) return pass_on(call);
  return RUNTIME_CALL(call, cudaMemcpy, call->a[0], call->a[2], call->a[4], BY_ADDRESS);
}

static int copy_between_on_stream(Call *call) {
  if (!call->names_second) return pass_on(call);
  return RUNTIME_CALL(call, cudaMemcpyAsync, call->a[0], call->a[2], call->a[4], BY_ADDRESS, call->a[5]);
}

static Function in_front_of(Function real);

static int get_entry_point(Call *call) {
  int status = pass_on(call);
  Function *found = (Function *)call->a[1];
  if (!status && *found) *found = in_front_of(*found);
  return status;
}

/* Mapping the arguments. Each of these tells whether it met device 1. */

static int map_number(int *device) { return *device == 1 ? (*device = 0, 1) : 0; }
static int map_place(int *location) { return location[0] == ON_A_DEVICE && map_number(location + 1); }

static int map_value(const Call *call, const Use *use, Word *argument) {
  int halves[2], version = 0;
  if (use->how == NUMBER_THEN_PLACE) RUNTIME_CALL(call, cudaRuntimeGetVersion, (Word)&version);
  memcpy(halves, argument, sizeof halves);
  int met = use->how == PLACE || version >= 13000 ? map_place(halves) : map_number(halves);
  memcpy(argument, halves, sizeof halves);
  return met;
}

static int map_structs(const Use *use, char *structs, size_t count) {
  int met = 0, (*map)(int *) = use->how == NUMBERS_AT ? map_number : map_place;
  for (char *one = structs; count--; one += use->size) {
    met |= map((int *)(one + use->first));
    met |= map((int *)(one + use->second));
  }
  return met;
}

static int dispatch(const Row *row, Call *call) {
  char *copy = NULL; /* No call points to devices with two of its arguments. */
  int *to_restore = NULL, names_any = 0;
  for (int at = 0; at < MOST_ARGUMENTS; ++at) {
    const Use *use = &row->uses[at];
    if (use->how == NONE) continue;
    names_any = 1;
    if (use->how < NUMBERS_AT) {
      call->names_second |= map_value(call, use, &call->a[at]);
    } else if (call->a[at] && use->how == PLACE_IN_RESULT) {
      if (map_structs(use, (char *)call->a[at], 1)) to_restore = (int *)(call->a[at] + use->first) + 1;
    } else if (call->a[at]) {
      size_t count = use->count ? (unsigned)call->a[use->count] : 1;
      if (!(copy = malloc(count * use->size + 1))) return OUT_OF_MEMORY;
      call->a[at] = (Word)memcpy(copy, (void *)call->a[at], count * use->size);
      call->names_second |= map_structs(use, copy, count);
    }
  }
  int outer = thread.named;
  if (names_any) thread.named = 1 + call->names_second;
  int status = row->by ? row->by(call) : pass_on(call);
  thread.named = outer;
  if (to_restore) *to_restore = 1;
  free(copy);
  return status;
}

#define EXPORT(library, name, ...)                                                                       \
  int name(WORDS) {                                                                                      \
    static const Row row = {.find = library, __VA_ARGS__};                                               \
    void *caller = __builtin_return_address(0);                                                          \
    Call call = {look_up(row.find, #name, caller), {a0, a1, a2, a3, a4, a5, a6, a7}, 0, caller};         \
    return dispatch(&row, &call);                                                                        \
  }
#define DRIVER(name, ...) EXPORT(in_driver, name, __VA_ARGS__)
#define RUNTIME(name, ...) EXPORT(in_runtime, name, __VA_ARGS__)
#include "calls.def"
#undef DRIVER
#undef RUNTIME

static Function in_front_of(Function real) {
#define DRIVER(name, ...) if (real == in_driver(#name, NULL)) return name;
#define RUNTIME(name, ...)
#include "calls.def"
  return real;
}
