// As much of CUDA's streams and of PyTorch as the generated extensions use. Devices are the fake runtime's.
// Work runs only when something waits for its stream, so whatever is not ordered runs in the wrong order.
#pragma once
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <stdexcept>
#include <vector>

extern "C" int fakeLaunch(), fakeSet(int) asm("cudaSetDevice"), fakeGet(int*) asm("cudaGetDevice");

namespace model {
inline int device() { int index; return fakeGet(&index), index; }

struct Stream {
  std::deque<std::function<void()>> work;
  long queued = 0, done = 0;
  void push(std::function<void()> step) { work.push_back(step), ++queued; }
  void run(long until) { while (done < until) { auto step = work.front(); work.pop_front(), ++done, step(); } }
  void run() { run(queued); }
};
struct Event { Stream* stream; long position; };

inline Stream default_streams[2], side_streams[2];
inline bool is_on_side_stream;
inline Stream& or_default(Stream* stream) { return stream ? *stream : default_streams[device()]; }
inline Stream* current_stream(int index) { return is_on_side_stream ? side_streams + index : nullptr; }
}  // namespace model

namespace c10 {
struct Device {
  int number;  // -1 is the host
  int index() const { return number; }
};
}  // namespace c10

namespace at {
using std::optional;
struct Tensor {
  int number = -1;
  float* data = new float(1);
  c10::Device device() const { return {number}; }
  int get_device() const { return number; }
  bool is_cuda() const { return number >= 0; }
  bool is_cpu() const { return number < 0; }
  template <class T> T* data_ptr() const { return data; }
};
using TensorList = std::vector<Tensor>;
}  // namespace at
namespace torch { using at::Tensor; }

#define TORCH_CHECK(condition, message) ((condition) ? void() : throw std::invalid_argument(message))
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) __VA_ARGS__()
#define PYBIND11_MODULE(name, m) void bind(Module& m)
#define __global__
#define __device__

// Binding a function calls it, between a producer and a consumer on the current stream of its tensors' GPU.
struct Module {
  int first_device;
  bool has_tensors;  // Otherwise tensors are on the host, and lists and optionals are empty.
  at::Tensor tensor;

  struct Argument {
    Module& m;
    template <class T> T as(T*) { return {}; }
    at::Tensor as(at::Tensor*) { return m.tensor; }
    at::optional<at::Tensor> as(at::optional<at::Tensor>*) { return m.has_tensors ? m.tensor : at::optional<at::Tensor>(); }
    at::TensorList as(at::TensorList*) { return at::TensorList(m.has_tensors, m.tensor); }
    std::vector<at::TensorList> as(std::vector<at::TensorList>*) { return {m.has_tensors, {m.tensor}}; }
    model::Stream* as(model::Stream**) { return model::current_stream(1); }
  };

  template <class... Parameters>
  void def(const char* name, void (*function)(Parameters...)) {
    tensor = {has_tensors ? 1 : -1};
    model::Stream& stream = model::is_on_side_stream ? model::side_streams[1] : model::default_streams[1];
    fakeSet(first_device);
    std::printf("%s:", name);
    stream.push([data = tensor.data] { *data = 2; });
    try {
      function(Argument{*this}.as(static_cast<std::decay_t<Parameters>*>(nullptr))...);
    } catch (const std::exception& error) {
      std::printf(" %s", error.what());
    }
    stream.run();
    std::printf(" result %g, device kept %d\n", *tensor.data, model::device() == first_device);
    for (int index : {0, 1}) model::default_streams[index].run(), model::side_streams[index].run();
  }
};
