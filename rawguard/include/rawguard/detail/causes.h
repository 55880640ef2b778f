// Why CUDA cannot be used, and what to do about it. runtime/devices/causes.py says the same in Python.
#pragma once

#include <cstdlib>
#include <string>

#include "driver.h"

namespace rawguard {
namespace detail {

inline bool under_address_sanitizer() {
#ifdef __SANITIZE_ADDRESS__
  return true;
#else
  return dlsym(RTLD_DEFAULT, "__asan_init") != nullptr;
#endif
}

// As opposed to a driver that is there but cannot be loaded, perhaps for want of a library that it needs.
inline bool driver_is_absent() {
  const std::string& error = driver().load_error;
  return error.find("libcuda.so.1") < error.find(':') && error.find("No such file") != std::string::npos;
}

// Having no GPU or no driver deserves no warning.
inline bool is_ordinary(int status) { return status == kNoDevice || driver_is_absent(); }

inline std::string problem_and_cure(int status) {
  const std::string code = " (error " + std::to_string(status) + "). ";
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (driver_is_absent()) {
    return "no NVIDIA driver is installed (libcuda.so.1 was not found). "
           "Install the driver; start a container with --gpus all.";
  }
  if (!driver().load_error.empty()) {
    return "the NVIDIA driver cannot be loaded (" + driver().load_error + "). Reinstall the driver.";
  }
  switch (status) {
    case kNoDevice:
      if (!visible) return "no GPU was found. Check that nvidia-smi lists one.";
      return std::string("no GPU is visible with CUDA_VISIBLE_DEVICES='") + visible +
             "'. Unset it, or name a GPU that nvidia-smi lists.";
    case kOutOfMemory:
      if (under_address_sanitizer()) {
        return "the driver ran out of memory because AddressSanitizer protects the addresses it needs. "
               "Run with ASAN_OPTIONS=protect_shadow_gap=0.";
      }
      return "the driver ran out of memory while starting" + code +
             "Free host memory, or lift the limit on address space (ulimit -v). "
             "Under AddressSanitizer, run with ASAN_OPTIONS=protect_shadow_gap=0.";
    case kNotInitialized:
      return "CUDA cannot start in this process, which happens when it was forked after CUDA had started" +
             code + "Use the 'spawn' start method, or fork before the first CUDA call.";
    case kStub:
      return "the libcuda.so.1 that was loaded is the toolkit's stub, which is only for linking" + code +
             "Take the 'stubs' folder out of LD_LIBRARY_PATH and of the program's run path.";
    case kTooOld:
      return "the NVIDIA driver is too old (it supports CUDA " + std::to_string(driver().version / 1000) + "." +
             std::to_string(driver().version % 1000 / 10) + ")" + code + "Update the driver.";
    case kInvalidDevice:
      return "CUDA_VISIBLE_DEVICES names a device twice, or one that cannot be used" + code +
             "List each device once.";
    case 802:
      return "the system is not ready" + code +
             "On a machine with NVSwitch, start nvidia-fabricmanager, of the same version as the driver.";
    case 803:
      return "there is a version mismatch between libcuda.so.1 and the NVIDIA kernel module" + code +
             "Reboot after a driver update; in a container, use the host's libcuda.so.1.";
    case 804:
      return "there is a driver mismatch: this GPU does not support the forward compatibility libcuda.so.1" +
             code + "Take the 'compat' folder out of the library path, or update the driver.";
    case 805:
    case 806:
    case 807:
      return "the MPS daemon or its server does not answer" + code +
             "Restart nvidia-cuda-mps-control, as the same user and with the same CUDA_MPS_PIPE_DIRECTORY.";
    case 808:
    case 809:
      return "the MPS server can take no more clients" + code +
             "Run fewer processes on the GPU, or lower CUDA_DEVICE_MAX_CONNECTIONS.";
    default:
      return "the driver failed to start" + code + "See whether nvidia-smi works, and read the kernel's log.";
  }
}

inline std::string explain(int status) { return "CUDA is unavailable: " + problem_and_cure(status); }

}  // namespace detail
}  // namespace rawguard
