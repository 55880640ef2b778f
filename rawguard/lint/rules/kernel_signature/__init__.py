from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text

PAGE = """
A launch whose arguments provably do not match the kernel's parameters, where the kernel is defined in
the same file: a CuPy `RawKernel`, a function of a `RawModule`, or `cudaLaunchKernel` and its kin with a
`void*` array.

| Argument | Sent as | Reported for |
|---|---|---|
| Python `int` | int64 | `float`, `double`, an integer type that it does not fit |
| Python `float` | float64 | `float`, integers, pointers |
| NumPy scalar, C++ variable | its own type | another kind of number, another float type, a wider integer |
| CuPy array | its address | a pointer to another size or kind of number; a number |
| NumPy array | host memory | any pointer |

A wrong count is reported too. A reference parameter is a pointer: `const int& n` takes an array, and no
number. Zero is right for every type, and any array suits a pointer to `void`, bytes, vectors or structs.
Nothing is said of starred arguments, or of types that are macros or template parameters:
`rawguard.runtime.Kernel` and `rawguard run` check those as the program runs.

## Why it is bad

These launches convert nothing. The driver copies as many bytes as each parameter has, so `2.5` arrives
in a `float` as 0, and a float64 array is read as twice as many meaningless floats. No error is raised.

## Example

```python
import cupy as cp

scale = cp.RawKernel('extern "C" __global__ void scale(float* x, float by) { *x *= by; }', "scale")


def double(x):
    scale((1,), (1,), (x, 2.0))
```

```cpp
__global__ void scale(float* x, float by) { *x *= by; }

void run(float* x, double by) {
  void* args[] = {&x, &by};
  cudaLaunchKernel((void*)scale, 1, 1, args, 0, nullptr);
}
```

## Use instead

```python
import cupy as cp

scale = cp.RawKernel('extern "C" __global__ void scale(float* x, float by) { *x *= by; }', "scale")


def double(x):
    scale((1,), (1,), (x, cp.float32(2.0)))
```

```cpp
__global__ void scale(float* x, float by) { *x *= by; }

void run(float* x, double by) { scale<<<1, 1>>>(x, by); }
```

## Fix

Wraps a bare number in the parameter's type, as in `cp.float32(2.0)`. It is unsafe if the tuple is
written apart from the launch, since other code may use it.
"""


def _cpp_screen(text: Text) -> bool:
    return text.mentions(b"__global__") and text.mentions(b"LaunchKernel", b"LaunchCooperativeKernel")


def _python_screen(text: Text) -> bool:
    return b"__global__" in text.vocabulary and (
        _cpp_screen(text) or text.mentions(b"RawKernel", b"RawModule")
    )


RULES = (
    Rule(
        "kernel-signature",
        "kernel",
        "Launch arguments that do not match the kernel's parameters",
        PAGE,
        cpp=_cpp_screen,
        python=_python_screen,
    ),
)
