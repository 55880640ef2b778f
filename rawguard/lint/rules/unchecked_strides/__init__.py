from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
A caller's tensor that reaches a kernel as a bare pointer, with nothing on the way that makes it
contiguous, checks it or reads its strides. The way is followed through Python and into C++,
from an entry point, a `backward`, or a caller that transposes or expands the tensor. A contiguous copy
under another name does nothing for the original.

It is a hint, because source cannot tell such a function from one whose callers only ever pass
contiguous tensors. `rawguard.testing.check_call` can.

## Why it is bad

A transposed, sliced or expanded tensor has the same pointer and shape as a contiguous one. The kernel
reads the wrong elements, and nothing raises.

## Example

```cpp
void negate(torch::Tensor x) {
  negate_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("negate", &negate); }
```

```python
import triton


@triton.jit
def _negate(x, count): ...


def negate(x):
    _negate[(1,)](x, x.numel())
```

## Use instead

```cpp
void negate(torch::Tensor x) {
  TORCH_CHECK(x.is_contiguous());
  negate_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("negate", &negate); }
```

```python
import triton


@triton.jit
def _negate(x, count, step): ...


def negate(x):
    _negate[(1,)](x, x.numel(), x.stride(0))
```
"""

RULES = (
    Rule(
        "unchecked-strides",
        "kernel",
        "A tensor reaches a kernel with no look at its strides",
        PAGE,
        starts_from=Role.BINDS | Role.LAUNCH | Role.TAKES_POINTERS,
        severity="hint",
        is_for_libraries=True,
    ),
)
