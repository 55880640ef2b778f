// The CUDA driver through dlopen, so that programs link nothing and start on a machine without one.
#pragma once

#include <dlfcn.h>

#include <string>

namespace rawguard {
namespace detail {

using Context = void*;

// The driver and the runtime give these the same numbers.
enum : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kStub = 34,
  kTooOld = 35,
  kNoDevice = 100,
  kInvalidDevice = 101,
};

// For statics, which start as zero. In C++20 <atomic> would declare std::mutex and much else.
template <class T>
struct Atomic {
  T value;
  T load() const { return __atomic_load_n(&value, __ATOMIC_SEQ_CST); }
  T exchange(T next) { return __atomic_exchange_n(&value, next, __ATOMIC_SEQ_CST); }
};

template <class Function>
bool load_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

struct Driver {
  int (*init)(unsigned) = nullptr;
  int (*get_version)(int*) = nullptr;
  int (*get_count)(int*) = nullptr;
  int (*get_bound)(Context*) = nullptr;
  int (*bind)(Context) = nullptr;
  int (*get_bound_device)(int*) = nullptr;  // The driver's device handles are the ordinals.
  int (*retain_primary)(Context*, int) = nullptr;
  int (*get_primary_state)(int, unsigned*, int*) = nullptr;

  int version = 0;
  int fault = kTooOld;     // What shows before CUDA starts. The runtime calls a missing driver too old.
  std::string load_error;  // Empty if the library was loaded.
  bool shows_second_gpu = false;  // `rawguard run --second-gpu`, of which NVML knows nothing

  Driver() {
    constexpr int kOldestDriver = 11000;
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !load_symbol(library, "cuDriverGetVersion", get_version)) {
      const char* error = dlerror();
      load_error = error ? error : "no reason given";
    } else if (const int status = get_version(&version)) {
      fault = status;  // The stub fails every call.
    } else if (version >= kOldestDriver && load_symbol(library, "cuInit", init) &&
               load_symbol(library, "cuDeviceGetCount", get_count) &&
               load_symbol(library, "cuCtxGetCurrent", get_bound) &&
               load_symbol(library, "cuCtxSetCurrent", bind) &&
               load_symbol(library, "cuCtxGetDevice", get_bound_device) &&
               load_symbol(library, "cuDevicePrimaryCtxRetain", retain_primary) &&
               load_symbol(library, "cuDevicePrimaryCtxGetState", get_primary_state)) {
      fault = kSuccess;
      shows_second_gpu = dlsym(library, "rawguardSecondGpu") != nullptr;
    }
  }
};

// Never destroyed: guards may be used by the destructors of static objects.
inline const Driver& driver() {
  static const Driver* const loaded = new Driver();
  return *loaded;
}

}  // namespace detail
}  // namespace rawguard
