// Count, select and guard CUDA devices without leaving a context where none was wanted.
//
// Header-only; link with -ldl. The current device lives in the driver, so these functions agree with each other
// across shared libraries, with the CUDA runtime, and with rawguard.runtime in Python. PyTorch follows them.
#pragma once

#include "detail/hide_macros.h"

// Few standard headers, since each brings names that may clash with those of a program that has
// `using namespace std`. Hence no <algorithm>, <atomic> or <memory>.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "detail/counting.h"
#include "detail/pytorch.h"
#include "detail/status.h"

namespace rawguard {

// No CUDA device can be used. The message names the cause and the cure.
struct __attribute__((visibility("default"))) CudaUnavailableError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The driver refused a call. A bad device index is a std::out_of_range instead.
struct __attribute__((visibility("default"))) CudaCallError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

namespace detail {

inline void warn(const std::string& message) { std::fprintf(stderr, "rawguard: %s\n", message.c_str()); }

template <class Error>
[[noreturn]] void fail_device_call(const std::string& message) {
#ifdef __cpp_exceptions
  throw Error(message);
#else
  warn(message);
  std::abort();
#endif
}

inline void check_index(int device, int count) {
  if (device >= 0 && device < count) return;
  fail_device_call<std::out_of_range>(
      "device index " + std::to_string(device) + " is out of range: " +
      (count == 1 ? "there is only device 0" : "the devices are 0 to " + std::to_string(count - 1)));
}

inline void check_selection(int status, int device) {
  if (status == kSuccess) return;
  fail_device_call<CudaCallError>("cannot select device " + std::to_string(device) + ": CUDA error " +
                                  std::to_string(status) + (status == kOutOfMemory ? " (out of memory)" : ""));
}

inline int start_for(int device) {
  const Count count = start();
  if (count.status) return count.status;
  return device >= 0 && device < count.devices ? kSuccess : kInvalidDevice;
}

struct OpenGuard {
  int device;
  int saved_pytorch;
  Context saved;
  OpenGuard* outer;
};

struct OpenGuards {
  OpenGuard* innermost;
};

// These two stay visible under -fvisibility=hidden, so that shared libraries have one of each between them.
__attribute__((visibility("default"))) inline OpenGuards& open_guards() {
  static thread_local OpenGuards guards = {nullptr};
  return guards;
}

__attribute__((visibility("default"))) inline bool is_first_warning() {
  static Atomic<bool> warned;
  return !warned.exchange(true);
}

}  // namespace detail

// The number of usable devices. Never throws, warns on stderr at most once, and creates no context.
// Where NVML can answer, CUDA is not started, so the process stays safe to fork.
inline int device_count() noexcept {
  static detail::Atomic<int> settled;  // Until CUDA starts, CUDA_VISIBLE_DEVICES may still change.
  if (const int devices = settled.load()) return devices;
  detail::Count count = detail::predict();
  if (count.status == detail::kOnlyTheDriverKnows) count = detail::start();
  if (count.status && !detail::is_ordinary(count.status) && detail::is_first_warning()) {
    detail::warn(detail::explain(count.status));
  }
  settled.exchange(detail::running_count());
  return count.devices;
}

// Starts CUDA and returns the number of devices, or throws CudaUnavailableError.
inline int require_device() {
  const detail::Count count = detail::start();
  if (count.status) detail::fail_device_call<CudaUnavailableError>(detail::explain(count.status));
  return count.devices;
}

// Whether this process holds the device's primary context. Does not start CUDA.
inline bool HasPrimaryContext(int device) {
  const detail::Count count = detail::predict();
  if (count.devices) detail::check_index(device, count.devices);
  return detail::running_count() > 0 && detail::primary_is_active(device);
}

// Drop-in replacements for the runtime's calls: the same arguments and the same error codes.
inline namespace RAWGUARD_STATUS_NAMESPACE {

// Starts CUDA, as the runtime's call does. On failure the count is 0.
inline detail::Status GetDeviceCount(int* count) {
  if (!count) return detail::Status(detail::kInvalidValue);
  const detail::Count found = detail::start();
  *count = found.devices;
  return detail::Status(found.status);
}

// The device on which this thread's next launch runs. Creates no context.
__attribute__((visibility("hidden"))) inline detail::Status GetDevice(int* device) {
  detail::Context bound = nullptr;
  int status = device ? detail::start().status : detail::kInvalidValue;
  if (!status) status = detail::driver().get_bound(&bound);
  if (!status && bound) status = detail::driver().get_bound_device(device);
  if (!status && !bound && (*device = detail::pytorch_device()) == detail::kNoPytorch) {
    *device = detail::unbound_device();
  }
  return detail::Status(status);
}

// Makes a device current on this thread, creating its context if need be.
inline detail::Status SetDevice(int device) {
  const int status = detail::start_for(device);
  return detail::Status(status ? status : detail::select_until_restored(device));
}

// Puts back a device saved earlier. Unlike SetDevice, this creates no context on device 0.
inline detail::Status RestoreDevice(int device) {
  if (const int status = detail::start_for(device)) return detail::Status(status);
  int current = -1;
  const bool there = detail::driver().get_bound_device(&current) == detail::kSuccess && current == device;
  detail::Context context = nullptr;
  int status = there ? detail::driver().get_bound(&context) : detail::kSuccess;
  if (!there && device) status = detail::primary_of(device, &context);
  const int pytorch_device = detail::pytorch_device_after_restoring(current, device);
  return detail::Status(status ? status : detail::put_back_with_pytorch(context, pytorch_device));
}

}  // namespace RAWGUARD_STATUS_NAMESPACE
#undef RAWGUARD_STATUS_NAMESPACE

// SetDevice, returning the device that was current. Throws on failure.
__attribute__((visibility("hidden"))) inline int ExchangeDevice(int device) {
  detail::check_index(device, require_device());
  int previous = 0;
  detail::check_selection(GetDevice(&previous), device);
  detail::check_selection(detail::select_until_restored(device), device);
  return previous;
}

// Makes a device current until the end of the scope, then puts back the context that was bound, or none.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    detail::check_index(device, require_device());
    detail::OpenGuards& guards = detail::open_guards();
    detail::Context saved = nullptr;
    detail::check_selection(detail::driver().get_bound(&saved), device);
    const int saved_pytorch = detail::pytorch_device();
    detail::check_selection(detail::select_device(device), device);
    guards.innermost = open_ = new detail::OpenGuard{device, saved_pytorch, saved, guards.innermost};
  }

  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

  // A destructor cannot throw, so misuse is reported on stderr.
  ~DeviceGuard() {
    detail::OpenGuard* inner = nullptr;
    detail::OpenGuard** link = &open_guards_().innermost;
    while (*link && *link != open_) link = &(inner = *link)->outer;
    if (!*link) {
      // The entry stays with the thread that made it, which may be reading it.
      detail::warn(name() + " was left on a thread where it is not open. Enter and leave it on one thread.");
      return;
    }
    if (inner) {
      // The next guard keeps its device, and later puts back what this one found.
      inner->saved = open_->saved;
      inner->saved_pytorch = open_->saved_pytorch;
      detail::warn(name() + " was left out of order: DeviceGuard(" + std::to_string(inner->device) +
                   ") was entered after it and is still open, so code may have run on the wrong device.");
    } else if (detail::running_count() > 0) {  // Not in a forked child, nor once the driver has shut down.
      const int status = detail::put_back_with_pytorch(open_->saved, open_->saved_pytorch);
      if (status) detail::warn(name() + " cannot put back its context: CUDA error " + std::to_string(status));
    }
    *link = open_->outer;
    delete open_;
  }

 private:
  std::string name() const { return "DeviceGuard(" + std::to_string(open_->device) + ")"; }

  detail::OpenGuard* open_;
  // A program and a library that it loads may each have a list, and a guard may pass between them.
  detail::OpenGuards& (*open_guards_)() = detail::open_guards;
};

}  // namespace rawguard

#include "detail/restore_macros.h"
