// Predict the driver's device count from NVML, which leaves the process safe to fork.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "causes.h"

namespace rawguard {
namespace detail {

class Nvml {
 public:
  Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)) {
    started_ = library_ && call("nvmlInit_v2") == kSuccess;
  }
  ~Nvml() {
    if (started_) call("nvmlShutdown");
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  // Every GPU in the machine. False where only the driver can tell whether it will offer them.
  bool list_gpus(std::vector<std::string>* uuids) const {
    unsigned count = 0;
    if (!started_ || sanitizer_may_interfere() || mps_is_running() || !matches_kernel_module() ||
        call("nvmlDeviceGetCount_v2", &count)) {
      return false;
    }
    for (unsigned index = 0; index < count; ++index) {
      void* gpu = nullptr;
      char uuid[kTextSize] = {};
      if (call("nvmlDeviceGetHandleByIndex_v2", index, &gpu) ||
          call("nvmlDeviceGetUUID", gpu, uuid, unsigned{kTextSize}) || is_partitioned(gpu) ||
          awaits_fabric(gpu)) {
        return false;
      }
      uuids->emplace_back(uuid);
    }
    return true;
  }

 private:
  enum : unsigned { kTextSize = 96 };

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    int (*function)(Arguments...) = nullptr;
    return load_symbol(library_, name, function) ? function(arguments...) : -1;
  }

  static bool sanitizer_may_interfere() {
    const char* options = std::getenv("ASAN_OPTIONS");
    return under_address_sanitizer() &&
           !(options && std::string(options).find("protect_shadow_gap=0") != std::string::npos);
  }

  // Its clients see only the devices that its daemon was started with.
  static bool mps_is_running() {
    const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
    char* pipe = realpath((std::string(folder ? folder : "/tmp/nvidia-mps") + "/control").c_str(), nullptr);
    const bool exists = pipe != nullptr;
    std::free(pipe);
    return exists;
  }

  // The driver's file is named after its release, as in libcuda.so.580.95.05.
  bool matches_kernel_module() const {
    Dl_info info;
    char module[kTextSize] = {};
    if (!dladdr(reinterpret_cast<void*>(driver().init), &info) ||
        call("nvmlSystemGetDriverVersion", module, unsigned{kTextSize})) {
      return true;
    }
    char* resolved = realpath(info.dli_fname, nullptr);
    const std::string path = resolved ? resolved : "", prefix = "libcuda.so.";
    std::free(resolved);
    const std::size_t name = path.rfind(prefix);
    const std::string release = name == std::string::npos ? "1" : path.substr(name + prefix.size());
    return release == "1" || release == "1.1" || release == module;
  }

  bool is_partitioned(void* gpu) const {
    unsigned current = 0, pending = 0;
    return call("nvmlDeviceGetMigMode", gpu, &current, &pending) == kSuccess && current != 0;
  }

  bool awaits_fabric(void* gpu) const {
    constexpr unsigned char kNotSupported = 0, kCompleted = 3;
    struct {
      unsigned char cluster[16];
      unsigned status, clique;
      unsigned char state;
    } info = {};
    return call("nvmlDeviceGetGpuFabricInfo", gpu, static_cast<void*>(&info)) == kSuccess &&
           info.state != kNotSupported && (info.state != kCompleted || info.status != 0);
  }

  void* library_;
  bool started_;
};

}  // namespace detail
}  // namespace rawguard
