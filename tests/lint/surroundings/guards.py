"""PyTorch extensions and Triton modules that lack a guard, a stream or an overlap check, or misplace one."""

import re
import textwrap
from pathlib import Path

# PyTorch's headers are split as it splits them, so that a missing include does not compile.
HEADERS = {
    "ATen/core/Tensor.h": Path(__file__).with_name("pytorch.h").read_text(),
    "torch/extension.h": "#include <ATen/DeviceGuard.h>",
    "c10/core/DeviceGuard.h": """
        #include <ATen/core/Tensor.h>
        namespace c10 {
        struct OptionalDeviceGuard {
          int saved = model::device();
          explicit OptionalDeviceGuard(at::optional<Device> to) { if (to && to->number >= 0) fakeSet(to->number); }
          ~OptionalDeviceGuard() { fakeSet(saved); }
        };
        }
    """,
    "ATen/DeviceGuard.h": """
        #include <c10/core/DeviceGuard.h>
        namespace at {
        using c10::OptionalDeviceGuard;
        inline optional<c10::Device> device_of(const Tensor& x) { return x.device(); }
        inline optional<c10::Device> device_of(const optional<Tensor>& x) { return x ? device_of(*x) : std::nullopt; }
        inline optional<c10::Device> device_of(TensorList xs) { return xs.empty() ? std::nullopt : device_of(xs[0]); }
        }
    """,
    "ATen/MemoryOverlap.h": "#include <ATen/core/Tensor.h>\nnamespace at { inline void assert_no_overlap(Tensor, Tensor) {} }",
    "c10/cuda/CUDAStream.h": """
        #include <cuda_runtime.h>
        namespace c10::cuda { inline cudaStream_t getCurrentCUDAStream() { return model::current_stream(model::device()); } }
        namespace at::cuda { using namespace c10::cuda; }
    """,
    "c10/cuda/CUDAGuard.h": """
        #include <c10/core/DeviceGuard.h>
        #include <c10/cuda/CUDAStream.h>
        namespace c10::cuda {
        struct CUDAGuard : OptionalDeviceGuard {
          explicit CUDAGuard(Device to) : OptionalDeviceGuard(to) { TORCH_CHECK(to.number >= 0, "a guard on the host"); }
          explicit CUDAGuard(int index) : CUDAGuard(Device{index}) {}
        };
        }
    """,
}
RUNTIME_HEADER = """
    #include <ATen/core/Tensor.h>
    using cudaStream_t = model::Stream*;
    using cudaEvent_t = model::Event*;
    enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
    inline cudaEvent_t event = new model::Event;
    inline cudaStream_t other = new model::Stream;
    inline int cudaStreamSynchronize(cudaStream_t s) { return model::or_default(s).run(), 0; }
    inline int cudaEventRecord(cudaEvent_t e, cudaStream_t s = nullptr) {
      return *e = {&model::or_default(s), model::or_default(s).queued}, 0;
    }
    inline int cudaEventSynchronize(cudaEvent_t e) { return e->stream->run(e->position), 0; }
    inline int cudaStreamWaitEvent(cudaStream_t s, cudaEvent_t e, int = 0) {
      return model::or_default(s).push([seen = *e] { seen.stream->run(seen.position); }), 0;
    }
    inline int cudaMemsetAsync(void* p, int byte, int n, cudaStream_t s = nullptr) {
      return model::or_default(s).push([=] { std::memset(p, byte, n); }), 0;
    }
    inline int cudaMemset(void* p, int byte, int n) { return cudaMemsetAsync(p, byte, n); }
    inline int cudaMemcpyAsync(void* to, const void* from, int n, cudaMemcpyKind, cudaStream_t s = nullptr) {
      return model::or_default(s).push([=] { std::memmove(to, from, n); }), 0;
    }
    inline int cudaMemcpy(void* to, const void* from, int n, cudaMemcpyKind kind) {
      return cudaMemcpyAsync(to, from, n, kind), kind == cudaMemcpyDeviceToDevice ? 0 : cudaStreamSynchronize(nullptr);
    }
    #define CUDA_CHECK(status) TORCH_CHECK((status) == 0, "failed")
    // No two of its launches commute with the producer, a copy or a launch on another device.
    inline struct Kernel {
      cudaStream_t stream;
      Kernel on(int, int, int = 0, cudaStream_t s = nullptr) { return {s}; }
      void operator()(float* p, ...) { model::or_default(stream).push([p, gpu = fakeLaunch()] { *p = *p * 3 + gpu; }); }
      void operator()(at::Tensor x) { (*this)(x.data); }
    } kernel;
"""
# Its arguments are the current device, whether the current stream is a side stream, and whether there are tensors.
MAIN = """
int main(int, char** argv) {
  Module module{*argv[1] == '1', *argv[3] == '1'};
  model::is_on_side_stream = *argv[2] == '1';
  bind(module);
}
"""

CPP_BUILDS = [
    "#include <cuda_runtime.h>\n@",
    "#ifdef WITH_CUDA\n#include <cuda_runtime.h>\n@#endif\n",
    "int early;\n#define ON defined(WITH_CUDA)\n#if ON\n#include <cuda_runtime.h>\n@#endif\n",
]
PYTORCH_INCLUDES = ["#include <torch/extension.h>\n", "#include <ATen/core/Tensor.h>\n"]
CPP_SCOPES = [
    "@",
    "@",
    "namespace {\n@}\n",
    "namespace app { namespace at { using ::at::Tensor, ::at::TensorList, ::at::optional; }\n@}\nusing namespace app;\n",
    "namespace app { namespace c10 {}\n@}\nusing namespace app;\n",
    "#define BEGIN namespace hidden {\nBEGIN\n@}\nusing namespace hidden;\n",
]
_GUARDS = "#include <c10/cuda/CUDAGuard.h>\n"
# What a function needs included, and the function. LAUNCH is a launch on `x`, and GO the rest of a launch.
FUNCTIONS = [
    ("", "void NAME(at::Tensor x) {\n  LAUNCH\n}"),
    ("", "void NAME(const torch::Tensor& x) { LAUNCH }"),
    ("", "void NAME(at::Tensor x) {  /* why\n  not */ LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) {  // goes on \\\n  here\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x)\n{\n#ifdef OTHER\n  return;\n#endif\n  LAUNCH\n}"),
    ("", "#ifdef OTHER\nvoid NAME(at::Tensor y, int) {\n  at::Tensor x = y;\n#else\nvoid NAME(at::Tensor x) {\n#endif\n  LAUNCH\n}"),
    ("", "void NAME(\n#ifdef OTHER\n  at::Tensor y,\n#endif\n  at::Tensor x) {\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) try {\n  LAUNCH\n} catch (...) {}"),
    ("", "void NAME(at::Tensor x, int device_guard) {\n  int guard, device_guard2;\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor, at::Tensor x) {\n  goto go;\ngo:\n  LAUNCH\n}"),
    ("", "void NAME(at::optional<at::Tensor> y) {\n  auto x = *y;\n  LAUNCH\n}"),
    ("", "void NAME(at::TensorList xs) {\n  auto x = xs[0];\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) {\n  AT_DISPATCH_FLOATING_TYPES(0, \"\", [&] { LAUNCH });\n}"),
    ("", "void NAME(at::Tensor x, cudaStream_t stream) {\n  [x] { LAUNCH }();\n}"),
    ("", "void NAME(at::Tensor x, cudaStream_t stream) {\n  { int stream = 1; LAUNCH }\n}"),
    ("", "void NAME(at::Tensor x) {\n  cudaMemsetAsync(x.data_ptr<float>(), 0, 4 /* bytes */);\n  LAUNCH\n}"),
    ("", "#define RUN$(x) \\\n  LAUNCH\nvoid NAME(at::Tensor x) { if (x.is_cuda()) RUN$(x) }"),
    ("", "void NAME(at::Tensor x, at::Tensor out) {\n  if (x.is_cuda())\n    GO(x.data_ptr<float>(), out.data_ptr<float>());\n  else\n    return;\n}"),
    ("", "void NAME(at::Tensor x, at::Tensor out) {\n  switch (1) { case 1: GO(x.data_ptr<float>(), out.data_ptr<float>()); }\n}"),
    ("", "void NAME(at::Tensor x, at::Tensor out) {\n#ifdef OTHER\n  return;\n#endif\n  // rawguard: ignore[unguarded-launch]: why\n  GO(x.data_ptr<float>(), out.data_ptr<float>());\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  const ::c10::cuda::CUDAGuard guard(x.get_device());\n  LAUNCH\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  namespace cu = ::c10::cuda;\n  cu::CUDAGuard guard{x.device()};\n  LAUNCH\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  ::c10::cuda::CUDAGuard{x.device()};\n  LAUNCH\n  ::c10::cuda::CUDAGuard{x.device()};\n  LAUNCH\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  ::c10::cuda::CUDAGuard g(x.device());  /* why\n  so */\n  kernel<<<1, 1, 0, s>>>(x);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  auto [y] = x.device().index() ? Box{x} : Box{x};\n  ::c10::cuda::CUDAGuard g(y.device());\n  kernel<<<1, 1, 0, s>>>(x);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  using namespace ::c10::cuda;\n  CUDAGuard g(x.device());\n  kernel<<<1, 1, 0, s>>>(x);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n#define FIRST$ x\n  ::c10::cuda::CUDAGuard g(FIRST$.device());\n  kernel<<<1, 1, 0, s>>>(x);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  ::c10::cuda::CUDAGuard g(x.device());\n  kernel<<<1, 1, 0, s>>>(x);\n}"),
    ("", "namespace own$ { struct Tensor { template <class T> T* data_ptr() { return new T; } }; }\nvoid NAME(own$::Tensor x) {\n  LAUNCH\n}"),
    # Work that goes with a launch. P is the tensor's memory, and SHOW prints what the host can see.
    ("", "void NAME(at::Tensor x) {\n  LAUNCH\n  cudaStreamSynchronize(0);\n  SHOW(*P);\n}"),
    ("", "void NAME(at::Tensor x) {\n  float v;\n  LAUNCH\n  CUDA_CHECK(cudaMemcpy(&v, P, 4, cudaMemcpyDeviceToHost));  // why\n  SHOW(v);\n}"),
    ("", "void NAME(at::Tensor x) { float v = 5; cudaMemcpy(P, &v, 4, cudaMemcpyHostToDevice); v = 6; LAUNCH }"),
    ("", "void NAME(at::Tensor x) {\n  float v = 0;\n  LAUNCH\n  if (v == 0) cudaMemcpy(&v, P, 4, cudaMemcpyDeviceToHost);\n  SHOW(v);\n}"),
    ("", "void start$(float* p) { GO(p); }\nvoid NAME(at::Tensor x) {\n  float v;\n  cudaMemcpy(&v, P, 4, cudaMemcpyDeviceToHost);\n  start$(P);\n  SHOW(v);\n  cudaMemcpy(&v, P, 4, cudaMemcpyDeviceToHost);\n  SHOW(v);\n}"),
    ("", "void NAME(at::Tensor x) {\n  cudaMemset(P, 0, 4);\n  for (int i = 0; i < 2; ++i) LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) {\n  LAUNCH\n  cudaEventRecord(event);\n  cudaEventSynchronize(event);\n  SHOW(*P);\n}"),
    ("", "void NAME(at::Tensor x) {\n  LAUNCH\n  cudaEventRecord(event, 0);\n  cudaStreamWaitEvent(other, event, 0);\n  kernel<<<1, 1, 0, other>>>(P);\n  cudaStreamSynchronize(other);\n}"),
    ("", "void start$(float* p) { GO(p); }\nvoid NAME(at::Tensor x) {\n  start$(P);\n  cudaStreamSynchronize(0);\n  SHOW(*P);\n}"),
    ("", "void start$(float* p) { GO(p); }\nvoid NAME(at::Tensor x) {\n  start$(P);\n  LAUNCH\n  cudaStreamSynchronize(NULL);\n  SHOW(*P);\n}"),
    ("", "void start$(float* p) {\n  GO(p);  // rawguard: ignore[default-stream]: why\n}\nvoid NAME(at::Tensor x) {\n  start$(P);\n  LAUNCH\n}"),
    ("", "void start$(float* p, cudaStream_t s = 0) { kernel<<<1, 1, 0, s>>>(p); }\nvoid NAME(at::Tensor x) {\n  start$(P);\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x, std::vector<cudaStream_t> all, at::optional<cudaStream_t> maybe) {\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x, cudaStream_t stream) {\n  cudaMemset(P, 0, 4);\n  kernel<<<1, 1, 0, stream>>>(P);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  kernel<<<1, 1, 0, s>>>(P);\n  cudaStreamSynchronize(0);\n  SHOW(*P);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  [x] { LAUNCH }();\n  LAUNCH\n}"),
    # Those that say HOST are also called with tensors on the host, and with empty lists.
    ("", "void NAME(at::Tensor x) {  // HOST\n  if (!x.is_cuda()) { SHOW(7); return; }\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) {  // HOST\n  if (x.is_cuda()) { LAUNCH } else { SHOW(7); }\n}"),
    ("", "void NAME(at::Tensor x) {  // HOST\n  int n = 1;\n  TORCH_CHECK(x.is_cuda(), \"not on a GPU\");\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) {  // HOST\n  SHOW(1);\n  TORCH_CHECK(x.is_cuda(), \"not on a GPU\");\n  LAUNCH\n}"),
    ("", "void NAME(at::Tensor x) {  // HOST\n#ifndef OTHER\n  TORCH_CHECK(x.is_cuda(), \"not on a GPU\");\n#endif\n  LAUNCH\n}"),
    ("", "void NAME(std::vector<std::vector<at::Tensor>> xs) {  // HOST\n  if (xs.empty()) return;\n  GO(xs[0][0].data_ptr<float>());\n}"),
    ("", "void NAME(at::optional<at::Tensor> bias, at::TensorList xs) {  // HOST\n  for (auto& x : xs) GO(P, bias ? bias->data_ptr<float>() : nullptr);\n}"),
    (_GUARDS, "void NAME(at::TensorList xs) {  // HOST\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  TORCH_CHECK(!xs.empty(), \"empty\");\n  ::c10::cuda::CUDAGuard g(xs.at(0).device());\n  kernel<<<1, 1, 0, s>>>(xs[0]);\n}"),
    (_GUARDS, "void NAME(at::Tensor x) {  // HOST\n  auto s = ::c10::cuda::getCurrentCUDAStream();\n  auto t = s;\n  TORCH_CHECK(x.is_cuda(), \"not on a GPU\");\n  ::c10::cuda::CUDAGuard g(x.device());\n  kernel<<<1, 1, 0, t>>>(x);\n}"),
]  # fmt: skip
LAUNCHES = [
    "kernel<<<1, 1>>>",
    "kernel<<<1, 1, 0>>>",
    "kernel<<<1, 1, 0, 0>>>",
    "kernel <<< 1, /* threads */ 1 >>> ",
]


def cpp_program(deck):
    """Return an extension with the functions `op0` to `op3`. A comment that names each stands above it."""
    includes, functions, bindings = set(), "", ""
    for number in range(4):
        include, code = deck.deal(FUNCTIONS)
        code = code.replace("LAUNCH", "GO(P);").replace("GO", deck.deal(LAUNCHES))
        code = re.sub(r"\bP\b", "x.data_ptr<float>()", code).replace("SHOW(", 'std::printf(" %g", 1.0 * ')
        includes.add(include)
        functions += f"// op{number}\n" + code.replace("NAME", f"op{number}").replace("$", str(number)) + "\n"
        condition = "" if "HOST" in code else "if (m.has_tensors) "
        bindings += f'  {condition}m.def("op{number}", &op{number});\n'
    body = "".join(sorted(includes)) + "struct Box { at::Tensor tensor; };\n"
    body += deck.deal(CPP_SCOPES).replace("@", functions) + f"PYBIND11_MODULE(X, m) {{\n{bindings}}}\n"
    return deck.deal(PYTORCH_INCLUDES) + deck.deal(CPP_BUILDS).replace("@", body)


def as_plain_cpp(code):
    return re.sub(r"<<<(.*?)>>>", r".on(\1)", code)


TORCH_IMPORTS = [
    "import torch\n",
    "import torch\n",
    "import torch as th\nimport torch\n",
    "try:\n    import torch\nexcept ImportError:\n    torch = None\n",
]
# None of these has PyTorch's name at hand when a function runs.
OTHER_IMPORTS = [
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import torch\n",
    "import torch\ndel torch\n",
]
BODIES = [
    "LAUNCH(x)",
    "return LAUNCH(x)",
    "y = LAUNCH(x); print(y)",
    "if x: LAUNCH(x)",
    "for i in range(2):\n    LAUNCH(x, i)\nelse:\n    LAUNCH(x)",
    "LAUNCH(\n    x,  # noted\n\n    1,\n# noted\n)",
    "LAUNCH(x, \\\n    1)",
    'LAUNCH(x, """one\n  two""", f"""{1}\n{2}""")',
    "LAUNCH(x, 'one \\\n  two')",
    "[LAUNCH(x) for x in [x]]",
    "(lambda: LAUNCH(x))()",
    "def inner():\n    LAUNCH(x)\ninner()",
    "torch = 1\nLAUNCH(x, torch)",
    "y = x\ndel x\nLAUNCH(y)",
    "# noted\nLAUNCH(x)  # noted",
    "print(LAUNCH(x), LAUNCH(x, 2))",
    "LAUNCH(x)\n  # noted\nif len(x):\n    # noted\n    LAUNCH(x)\n\nreturn x + 1",
    "x = x.contiguous()\nLAUNCH(x)",
    "try:\n    LAUNCH(x)\nfinally:\n    print(1)",
    "LAUNCH(x.view(1))",
]
TORCH_BODIES = [
    "stream = torch.cuda.current_stream(  # noted\n)\nwith torch.cuda.device(x.device):\n    LAUNCH(x, stream)",
    "stream = torch.cuda.current_stream()\nwith torch.cuda.device(x.device):\n    LAUNCH(x, stream)",
    "major, _ = torch.cuda.get_device_capability()\nif major < 0:\n    raise OSError\nLAUNCH(x, major)",
    'out = torch.empty(1, device="cuda")\n"""one\ntwo"""\nLAUNCH(x, out.get_device())\nreturn out.get_device()',
    "size = _block_size()\nfor _ in range(2):\n    LAUNCH(x, size)\nprint(_block_size())",
    "if x.is_cuda:\n    stream = torch.cuda.current_stream()\nelse:\n    return 7\nLAUNCH(x, stream)",
    "out = torch.empty_like(x)\nLAUNCH(out.copy_(x), x)\nreturn out",
]
# The parameters of a function, which is called with what its defaults are here, and `x` as a keyword.
HEADS = [
    'x: "torch.Tensor"',
    'x: "torch.Tensor"',
    'bias: "torch.Tensor | None" = None, x: "torch.Tensor" = ...',
    'by: "float | torch.Tensor" = 2.0, *, x: "torch.Tensor"',
    'xs: "list[torch.Tensor]" = (), *, x: "torch.Tensor"',
]
PROBES = ["", "print(torch.cuda.is_available() is True)\n", "print(not torch.cuda.is_available(), -torch.cuda.is_available())\n"]  # fmt: skip


def python_program(deck):
    """Return a module whose functions `op0` and `op1` take a tensor. A comment that names each stands above it."""
    has_torch = deck.random.random() < 0.8
    code = deck.deal(TORCH_IMPORTS) + deck.deal(PROBES) if has_torch else deck.deal(OTHER_IMPORTS)
    code += "from two_gpus import jit\n@jit\ndef _kernel(x): ...\n"
    code += "def _block_size():\n    return torch.cuda.get_device_capability()[0]\n"
    for number in range(2):
        body = deck.deal(TORCH_BODIES if has_torch and deck.random.random() < 0.3 else BODIES)
        head = deck.deal(HEADS)
        first = "" if head.startswith("x:") else head.partition(":")[0] + ", "
        body = body.replace("LAUNCH(x", f"LAUNCH({first}x").replace("LAUNCH", "_kernel[(1,)]")
        indent = deck.random.choice(["  ", "\t"])
        code += f"# op{number}\ndef op{number}({head}):\n{textwrap.indent(body, indent)}\n"
    return code
