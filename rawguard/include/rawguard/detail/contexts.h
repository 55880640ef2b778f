// Bind and put back contexts. Functions return the driver's status, and expect CUDA to have started.
#pragma once

#include <initializer_list>

#include "driver.h"

namespace rawguard {
namespace detail {

inline bool primary_is_active(int device) {
  unsigned flags = 0;
  int active = 0;
  return driver().get_primary_state(device, &flags, &active) == kSuccess && active;
}

// Retained once and never released: the last release would destroy the context and all its memory.
// A reset keeps the handle, but needs another retain.
inline int primary_of(int device, Context* context) {
  constexpr int kRemembered = 128;
  static Atomic<Context> retained[kRemembered];
  *context = device < kRemembered ? retained[device].load() : nullptr;
  if (!*context || !primary_is_active(device)) {
    if (const int status = driver().retain_primary(context, device)) return status;
    if (device < kRemembered) retained[device].exchange(*context);
  }
  return kSuccess;
}

inline int bind_primary(int device) {
  Context context = nullptr;
  const int status = primary_of(device, &context);
  return status ? status : driver().bind(context);
}

// Return to a saved context, or to having none.
inline int put_back(Context saved) {
  if (saved) return driver().bind(saved);
  if (primary_is_active(0)) return bind_primary(0);  // Callers of the driver expect a context to be bound.
  // Binding null pops one context, and may uncover another that was pushed before it.
  Context bound = nullptr;
  int status = kSuccess;
  while (!status && !(status = driver().get_bound(&bound)) && bound) status = driver().bind(nullptr);
  return status;
}

// Null unless this program or shared library is linked with a CUDA runtime, static or not.
static int linked_runtime_device(int*) __attribute__((weakref("cudaGetDevice")));

// With no context bound, a runtime launches on the device of the thread's last cudaSetDevice.
// Hidden, because each shared library may have a runtime of its own.
__attribute__((visibility("hidden"))) inline int unbound_device() {
  int device = 0;
  if (int (*const get_device)(int*) = linked_runtime_device) return get_device(&device) ? 0 : device;
  for (const char* name : {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"}) {
    if (void* runtime = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {
      int (*get_device)(int*) = nullptr;
      if (!load_symbol(runtime, "cudaGetDevice", get_device) || get_device(&device)) device = 0;
      dlclose(runtime);
      if (device) break;
    }
  }
  return device;
}

}  // namespace detail
}  // namespace rawguard
