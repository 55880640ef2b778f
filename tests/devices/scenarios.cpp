// rawguard: ignore-file[raw-set-device, raw-get-device]: the raw calls are the oracle
// The C++ wrappers on the simulated machine. The first argument names a scenario.
#include <rawguard/device.h>

#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

extern "C" int cuCtxCreate_v2(void**, unsigned, int);
extern "C" int cuCtxGetCurrent(void**);
extern "C" int cuInit(unsigned);
extern "C" int fakeDriverLaunch();
extern "C" int fakeRetains(int);

using rawguard::DeviceGuard;
using Devices = std::vector<int>;

static unsigned seed;

static Devices contexts() {
  Devices created;
  for (int device = 0; device < 16; ++device) {
    if (fakeCreations(device)) created.push_back(device);
  }
  return created;
}

static void* bound() {
  void* context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

static int current() {
  int device = -1;
  assert(rawguard::GetDevice(&device) == cudaSuccess);
  return device;
}

template <class Error, class Function>
static bool throws(const char* words, Function function) {
  try {
    function();
  } catch (const Error& error) {
    return std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

template <class Function>
static void in_forked_child(Function function) {
  if (!fork()) {
    function();
    _exit(0);
  }
  int status = -1;
  wait(&status);
  assert(status == 0);
}

static void save_and_restore(cudaError_t (*get)(int*), cudaError_t (*set)(int), cudaError_t (*restore)(int)) {
  int saved = -1;
  assert(get(&saved) == cudaSuccess && set(1) == cudaSuccess && fakeLaunch() == 1);
  assert(restore(saved) == cudaSuccess && get(&saved) == cudaSuccess && saved == 0);
}

static void naive_restore() {
  save_and_restore(cudaGetDevice, cudaSetDevice, cudaSetDevice);
  assert(contexts() == Devices({0, 1}));
}

static void our_restore() {
  save_and_restore(&rawguard::GetDevice, &rawguard::SetDevice, &rawguard::RestoreDevice);
  assert(contexts() == Devices({1}) && rawguard::HasPrimaryContext(1) && !rawguard::HasPrimaryContext(0));
  assert(fakeLaunch() == 0);
}

static void nesting() {
  {
    DeviceGuard outer(1);
    assert(throws<std::logic_error>("inner", [] {
      DeviceGuard inner(2);
      assert(fakeLaunch() == 2);
      throw std::logic_error("inner");
    }));
    std::thread([] { assert(current() == 0); }).join();
    assert(fakeDriverLaunch() == 1);
    DeviceGuard again(1);
  }
  assert(!bound() && contexts() == Devices({1, 2}) && fakeRetains(1) == 1);
  std::thread(fakeLaunch).join();
  { DeviceGuard guard(1); }
  assert(fakeDriverLaunch() == 0);
}

static void own_context() {
  void* own = nullptr;
  assert(cuInit(0) == 0 && cuCtxCreate_v2(&own, 0, 2) == 0);
  for (int device : {1, 2}) {
    DeviceGuard guard(device);
    assert(bound() != own && fakeDriverLaunch() == device);
  }
  assert(bound() == own && rawguard::RestoreDevice(2) == cudaSuccess && bound() == own);
  assert(cuCtxCreate_v2(&own, 0, 3) == 0 && rawguard::RestoreDevice(0) == cudaSuccess && current() == 0);
}

static void reset() {
  rawguard::SetDevice(1);
  cudaDeviceReset();
  assert(current() == 1 && !rawguard::HasPrimaryContext(1));
  for (int device : {1, 2, 2}) {
    DeviceGuard guard(device);
    assert(fakeDriverLaunch() == device);
    cudaDeviceReset();
  }
  assert(!rawguard::HasPrimaryContext(1) && fakeLaunch() == 1 && contexts() == Devices({1, 2}));
}

static void bad_index() {
  setenv("FAKE_FULL_GPU", "2", 1);
  DeviceGuard guard(1);
  for (int index : {-1, 8}) {
    assert(rawguard::SetDevice(index) == cudaErrorInvalidDevice && cudaSetDevice(index) == cudaErrorInvalidDevice);
    assert(rawguard::RestoreDevice(index) == cudaErrorInvalidDevice);
    assert(throws<std::out_of_range>("0 to 7", [=] { DeviceGuard bad(index); }));
    assert(throws<std::out_of_range>("0 to 7", [=] { rawguard::ExchangeDevice(index); }));
    assert(throws<std::out_of_range>("0 to 7", [=] { rawguard::HasPrimaryContext(index); }));
  }
  assert(rawguard::GetDevice(nullptr) == cudaErrorInvalidValue);
  assert(rawguard::GetDeviceCount(nullptr) == cudaErrorInvalidValue);
  assert(rawguard::SetDevice(2) == cudaErrorMemoryAllocation);
  assert(throws<rawguard::CudaCallError>("out of memory", [] { DeviceGuard full(2); }));
  assert(current() == 1 && contexts() == Devices({1}));
}

static void remembered_raw_call() {
  {
    DeviceGuard guard(1);
    cudaSetDevice(2);
  }
  const int said = current();
  assert(said == fakeLaunch() && contexts() == Devices({1, 2}));
}

static void caching() {
  setenv("CUDA_VISIBLE_DEVICES", "0,1,2", 1);
  assert(rawguard::device_count() == 3);
  setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
  assert(rawguard::device_count() == 2 && cuInit(0) == 0);
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  assert(rawguard::device_count() == 2);
}

static void forking() {
  assert(rawguard::device_count() == 8 && !rawguard::HasPrimaryContext(1));
  in_forked_child([] { assert(rawguard::SetDevice(1) == cudaSuccess); });
  std::optional<DeviceGuard> guard(1);
  in_forked_child([&] {
    assert(rawguard::device_count() == 8 && rawguard::SetDevice(1) == cudaErrorInitializationError);
    assert(throws<rawguard::CudaUnavailableError>("spawn", rawguard::require_device));
    assert(throws<rawguard::CudaUnavailableError>("spawn", [] { DeviceGuard another(1); }));
    guard.reset();
  });
}

static void static_guard() { static DeviceGuard until_exit(1); }

static void out_of_order() {
  rawguard::SetDevice(3);
  std::optional<DeviceGuard> first(1), second(2);
  first.reset();
  assert(current() == 2);
  second.reset();
  assert(current() == 3);
}

static void other_thread() {
  std::optional<DeviceGuard> guard(1);
  std::thread([&] { guard.reset(); }).join();
  assert(current() == 1);
}

// Takes random steps from `device`, on devices 1 to 7 only.
static void walk(std::mt19937& random, int device, int depth) {
  for (int steps = 1 + random() % 4; steps > 0; --steps) {
    const int target = 1 + random() % 7, step = random() % 6;
    if (step < 2 && depth < 6) {
      throws<std::logic_error>("", [&] {
        DeviceGuard guard(target);
        walk(random, target, depth + 1);
        if (step) throw std::logic_error("leave early");
      });
    } else if (step == 2) {
      assert(rawguard::ExchangeDevice(target) == device && fakeDriverLaunch() == target);
      assert(rawguard::RestoreDevice(device) == cudaSuccess);
    } else if (step == 3 && depth) {
      assert(rawguard::SetDevice(device = target) == cudaSuccess);
    } else if (step == 4) {
      assert(throws<std::out_of_range>("range", [] { DeviceGuard bad(8); }));
    } else if (depth) {
      assert(fakeLaunch() == device);
    }
    assert(current() == device);
  }
}

static void random_sequences() {
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread] {
      std::mt19937 random(seed * 4 + thread);
      for (int round = 0; round < 200; ++round) walk(random, 0, 0);
    });
  }
  for (auto& thread : threads) thread.join();
  for (int device = 0; device < 8; ++device) assert(fakeCreations(device) == (device > 0));
}

int main(int count, char** arguments) {
#define SCENARIO(name) {#name, name}
  const std::map<std::string, void (*)()> scenarios = {
      SCENARIO(naive_restore), SCENARIO(our_restore),  SCENARIO(nesting),
      SCENARIO(own_context),   SCENARIO(reset),        SCENARIO(bad_index),
      SCENARIO(caching),       SCENARIO(forking),      SCENARIO(remembered_raw_call),
      SCENARIO(static_guard),  SCENARIO(out_of_order), SCENARIO(other_thread),
      SCENARIO(random_sequences)};
  if (count > 2) seed = std::stoul(arguments[2]);
  scenarios.at(arguments[1])();
}
