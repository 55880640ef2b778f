// Keep PyTorch in step, if it is in the process. runtime/devices/selection.py does the same in Python.
//
// When one of PyTorch's guards returns to a device that has no context, PyTorch notes that device as pending
// for the thread, and consults the note before the driver.
#pragma once

#include <cstddef>

#include "contexts.h"

namespace rawguard {
namespace detail {

constexpr int kNoPytorch = -1;

struct PytorchCalls {
  int (*get_device)(signed char*);
  int (*maybe_set_device)(signed char);  // Selects a device that has a context; makes any other pending.
};

// How many shared libraries the process has loaded so far.
inline unsigned long long libraries_loaded() {
  struct Library {  // The start of dl_phdr_info. <link.h> would bring thousands of macros.
    const void *base, *path, *headers;
    unsigned short header_count;
    unsigned long long loaded;
  };
  using Visitor = int (*)(Library*, std::size_t, unsigned long long*);
  using Iterate = int (*)(Visitor, unsigned long long*);
  static const Iterate iterate = reinterpret_cast<Iterate>(dlsym(RTLD_DEFAULT, "dl_iterate_phdr"));
  const Visitor read_first = [](Library* library, std::size_t, unsigned long long* loaded) {
    *loaded = library->loaded;
    return 1;
  };
  unsigned long long loaded = 1;
  if (iterate) iterate(read_first, &loaded);
  return loaded;
}

// Null until PyTorch is loaded. A search that fails touches the disk, so it waits for a new library.
inline const PytorchCalls* pytorch_calls() {
  static Atomic<const PytorchCalls*> found;
  static Atomic<unsigned long long> searched_at;
  if (const PytorchCalls* known = found.load()) return known;
  const unsigned long long loaded = libraries_loaded();
  if (searched_at.load() == loaded) return found.load();
  PytorchCalls calls = {nullptr, nullptr};
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library && load_symbol(library, "_ZN3c104cuda9GetDeviceEPa", calls.get_device) &&
      load_symbol(library, "_ZN3c104cuda14MaybeSetDeviceEa", calls.maybe_set_device)) {
    found.exchange(new PytorchCalls(calls));
  }
  searched_at.exchange(loaded);
  return found.load();
}

// The device that PyTorch would use next.
inline int pytorch_device() {
  signed char device = 0;
  return pytorch_calls() && pytorch_calls()->get_device(&device) == kSuccess ? device : kNoPytorch;
}

// Binds a device's primary context, and brings PyTorch along.
inline int select_device(int device) {
  if (const int status = bind_primary(device)) return status;
  const int now = pytorch_device();
  if (now == kNoPytorch || now == device) return kSuccess;
  return pytorch_calls()->maybe_set_device(static_cast<signed char>(device));
}

// put_back, and return PyTorch to its saved device.
inline int put_back_with_pytorch(Context saved, int device) {
  if (const int status = put_back(saved)) return status;
  const int now = pytorch_device();
  if (now == kNoPytorch || now == device) return kSuccess;
  int bound = 0;
  if (saved) driver().get_bound_device(&bound);
  if (device == kNoPytorch) device = bound;  // PyTorch has been loaded since.
  // PyTorch cannot hold a pending device that has a context by now, so the thread follows it there, as after
  // one of PyTorch's own guards. Only a context that the user created matters more.
  Context primary = nullptr;
  const bool is_users = saved && (!primary_is_active(bound) || primary_of(bound, &primary) || primary != saved);
  const int status = pytorch_calls()->maybe_set_device(static_cast<signed char>(device));
  return status || !is_users ? status : put_back(saved);
}

// What SetDevice took from PyTorch on leaving a device, for RestoreDevice to give back.
struct Displaced {
  int bound, pending;
  int chosen;  // The note is stale once another library has moved the thread from here.
};

inline Displaced& displaced() {
  static thread_local Displaced note = {-1, kNoPytorch, -1};
  return note;
}

inline int select_until_restored(int device) {
  int bound = 0;
  const int pending = pytorch_device();
  if (pending != kNoPytorch && driver().get_bound_device(&bound) == kSuccess &&
      (pending != bound || displaced().bound == bound)) {
    displaced() = {bound, pending, device};
  }
  displaced().chosen = device;
  return select_device(device);
}

// The device that PyTorch should have once the thread has gone from `current` back to `device`.
inline int pytorch_device_after_restoring(int current, int device) {
  const Displaced note = displaced();
  displaced().chosen = device;
  if (note.bound != device) return device;
  displaced().bound = -1;
  return note.chosen != current || primary_is_active(note.pending) ? device : note.pending;
}

}  // namespace detail
}  // namespace rawguard
