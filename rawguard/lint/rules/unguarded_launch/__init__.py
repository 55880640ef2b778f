from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
An entry point that reaches a kernel launch with no device guard on the way. One unguarded path is
enough. Calls are followed across the project's files, with no build system, and the finding labels the
path and each launch.

- In C++ an entry point takes a tensor and is bound: by pybind11, nanobind, `TORCH_LIBRARY`,
  `RegisterOperators`, TVM-FFI, or a macro around one of those. A launch is also a call of CUB, Thrust,
  CUTLASS or cuBLAS, or any library call that is handed a stream or a handle. It is not reported if all its
  callers in the project's Python guard it.
- In Python a launch is that of a Triton, CuTe DSL or raw kernel on a caller's tensor, or a call of native
  code with its pointer and a stream. An entry point is a `forward`, a custom operator, or a public function
  that the library does not call itself. `backward` is spared, since autograd runs it on the right device.
  These findings are warnings: a project with one device in each process does not need the guard.

A guard is one of c10's, PyTorch's, CuPy's or rawguard's, a call that selects a device, a check that the
tensor is on the current device, a name under `guards` in the config, or a macro, class, decorator or
context manager of the project's that holds one of those. An optional guard that is never set, or a guard
on the current device, is none.

## Why it is bad

PyTorch selects the tensors' device for its built-in operators, but not for an extension's. Given a
tensor on GPU 1 while GPU 0 is current, the kernel runs on GPU 0: it creates a context there, is not
ordered with the tensor's stream, and either faults or reads across the bus.

## Example

```cpp
void scale(torch::Tensor x, double by) {
  scale_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
```

```python
import torch
import triton


@triton.jit
def _scale(x, by): ...


def scale(x, by):
    _scale[(x.numel(),)](x, by)
```

## Use instead

```cpp
void scale(torch::Tensor x, double by) {
  const c10::cuda::CUDAGuard guard(x.device());
  scale_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
```

```python
import torch
import triton


@triton.jit
def _scale(x, by): ...


def scale(x, by):
    with torch.cuda.device_of(x):
        _scale[(x.numel(),)](x, by)
```

## Fix

In C++ it starts the entry point with a guard, in the style of the file's other guards. In Python it puts
the launch under a `with`. Both are unsafe, because the tensor that they name may not be the one whose
device matters.

## Limits

Where a name could mean several functions, it is followed only if they all launch. Between functions of
one name in different folders, it takes the one nearest to the caller. Virtual calls and excluded files
are not followed.
"""

RULES = (
    Rule(
        "unguarded-launch",
        "device",
        "An entry point launches with no device guard",
        PAGE,
        starts_from=Role.BINDS | Role.LAUNCH,
        is_for_libraries=True,
    ),
)
