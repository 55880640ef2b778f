"""PyTorch extensions and Triton modules that lack a guard, a stream or an overlap check, or misplace one."""

import re
import textwrap

# As much of PyTorch as the programs and the fixes use, split as PyTorch splits it.
HEADERS = {
    "c10/core/Device.h": "namespace c10 { struct Device { int index() const; }; }",
    "torch/extension.h": """
        #include <c10/core/Device.h>
        namespace at {
        struct Tensor { c10::Device device() const; int get_device() const; bool is_cuda() const;
                        template <class T> T* data_ptr() const; };
        template <class T> struct optional { explicit operator bool() const; const T& operator*() const, *operator->() const; };
        struct TensorList { const Tensor& operator[](int) const; };
        }
        namespace torch { using at::Tensor; }
        struct Module { template <class F> void def(const char*, F); };
        #define PYBIND11_MODULE(name, m) void bind(Module& m)
        #define AT_DISPATCH_FLOATING_TYPES(type, name, ...) __VA_ARGS__()
        #define __global__
        #define __device__
    """,
    "ATen/DeviceGuard.h": """
        #include <torch/extension.h>
        namespace at {
        optional<c10::Device> device_of(const Tensor&), device_of(const optional<Tensor>&), device_of(TensorList);
        struct OptionalDeviceGuard { explicit OptionalDeviceGuard(optional<c10::Device>); };
        }
    """,
    "ATen/MemoryOverlap.h": "#include <torch/extension.h>\nnamespace at { void assert_no_overlap(Tensor, Tensor); }",
    "c10/cuda/CUDAStream.h": """
        #include <cuda_runtime.h>
        namespace c10::cuda { cudaStream_t getCurrentCUDAStream(); }
        namespace at::cuda { using namespace c10::cuda; }
    """,
    "c10/cuda/CUDAGuard.h": """
        #include <c10/core/Device.h>
        #include <c10/cuda/CUDAStream.h>
        namespace c10::cuda { struct CUDAGuard { explicit CUDAGuard(Device); explicit CUDAGuard(int); }; }
    """,
}
RUNTIME_HEADER = """
    using cudaStream_t = struct Stream*;
    int cudaMemsetAsync(void*, int, int, cudaStream_t = nullptr);
    struct Kernel { Kernel on(int, int, int = 0, cudaStream_t = nullptr); void operator()(...); };
    extern Kernel kernel;
"""

CPP_BUILDS = [
    "#include <cuda_runtime.h>\n@",
    "#ifdef WITH_CUDA\n#include <cuda_runtime.h>\n@#endif\n",
    "int early;\n#define ON defined(WITH_CUDA)\n#if ON\n#include <cuda_runtime.h>\n@#endif\n",
]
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
    ("", "namespace own$ { struct Tensor { template <class T> T* data_ptr(); }; }\nvoid NAME(own$::Tensor x) {\n  LAUNCH\n}"),
]  # fmt: skip
LAUNCHES = [
    "kernel<<<1, 1>>>",
    "kernel<<<1, 1, 0>>>",
    "kernel<<<1, 1, 0, 0>>>",
    "kernel <<< 1, /* threads */ 1 >>> ",
]


def cpp_program(deck):
    includes, functions, bindings = set(), "", ""
    for number in range(3):
        include, code = deck.deal(FUNCTIONS)
        code = code.replace("LAUNCH", "GO(x.data_ptr<float>());").replace("GO", deck.deal(LAUNCHES))
        includes.add(include)
        functions += code.replace("NAME", f"op{number}").replace("$", str(number)) + "\n"
        bindings += f'  m.def("op{number}", &op{number});\n'
    body = "".join(sorted(includes)) + "struct Box { at::Tensor tensor; };\n"
    body += deck.deal(CPP_SCOPES).replace("@", functions) + f"PYBIND11_MODULE(X, m) {{\n{bindings}}}\n"
    return "#include <torch/extension.h>\n" + deck.deal(CPP_BUILDS).replace("@", body)


def as_plain_cpp(code):
    return re.sub(r"<<<(.*?)>>>", r".on(\1)", code)


MODULES = {
    "torch.py": """
        import contextlib, types
        class Tensor:
            device = 1
        cuda = types.SimpleNamespace(
            device_of=lambda tensor: contextlib.nullcontext(tensor.device), device=contextlib.nullcontext,
            current_stream=lambda device=None: 0, is_available=lambda: True, device_count=lambda: 1,
        )
    """,
    "triton.py": """
        class jit:
            def __init__(self, function): pass
            def __getitem__(self, grid): return lambda x, *values, **options: print(values, options)
    """,
}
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
]
TORCH_BODIES = [
    "stream = torch.cuda.current_stream(  # noted\n)\nwith torch.cuda.device(x.device):\n    LAUNCH(x, stream)",
    "stream = torch.cuda.current_stream()\nwith torch.cuda.device(x.device):\n    LAUNCH(x, stream)",
]
PROBES = ["", "print(torch.cuda.is_available() is True)\n", "print(not torch.cuda.is_available(), -torch.cuda.is_available())\n"]  # fmt: skip


def python_program(deck):
    """Return a module whose functions `op0` and `op1` take a tensor, and print what they launch."""
    has_torch = deck.random.random() < 0.8
    code = deck.deal(TORCH_IMPORTS) + deck.deal(PROBES) if has_torch else deck.deal(OTHER_IMPORTS)
    code += "import triton\n@triton.jit\ndef _kernel(x): ...\n"
    for number in range(2):
        body = deck.deal(TORCH_BODIES if has_torch and deck.random.random() < 0.15 else BODIES)
        indented = textwrap.indent(body.replace("LAUNCH", "_kernel[(1,)]"), deck.random.choice(["  ", "\t"]))
        code += f'def op{number}(x: "torch.Tensor"):\n{indented}\n'
    return code
