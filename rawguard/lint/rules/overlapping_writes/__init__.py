"""Writes that overlap what they read, or themselves. One search serves the two rules."""

from rawguard.lint.rules import Rule
from rawguard.lint.rules.embedded import compiles_host_code
from rawguard.lint.syntax.text import Text

OVERLAPPING_PAGE = """
An output that shares memory with an input or with another output, where the callee cannot take that:
`out=`, in-place operators and methods, slice assignment, a swap of two views, `memcpy` and `cudaMemcpy`,
BLAS outputs, one pointer given to two `__restrict__` parameters, and launches of CUDA, Triton, Numba and
CuPy kernels that the file defines.

## Why it is bad

Some elements are overwritten before they are read, in an order that changes with the size and the
device. PyTorch raises an error only if both views are dense; the rest gives wrong numbers in silence.

## Example

```python
import torch


def push(history: torch.Tensor, frame: torch.Tensor):
    history[:, 1:] = history[:, :-1]
    history[:, 0] = frame
```

```cpp
void drop_first(float* queue, size_t length) {
  cudaMemcpy(queue, queue + 1, (length - 1) * sizeof(float), cudaMemcpyDeviceToDevice);
}
```

## Use instead

```python
import torch


def push(history: torch.Tensor, frame: torch.Tensor):
    history[:, 1:] = history[:, :-1].clone()
    history[:, 0] = frame
```

```cpp
void drop_first(float* queue, float* spare, size_t length) {
  cudaMemcpy(spare, queue + 1, (length - 1) * sizeof(float), cudaMemcpyDeviceToDevice);
  cudaMemcpy(queue, spare, (length - 1) * sizeof(float), cudaMemcpyDeviceToDevice);
}
```

## What is proved

Views are followed through local variables. They are worked out with each unknown offset taken as small, as
large and as equal to the others, and must overlap every time. An unknown size is taken to be large beside a
literal, and an array of unknown strides to be contiguous. So `a[i] = a[j]` is not reported. Disjoint
slices, elementwise work on the very same view, `memmove`, and NumPy's and CuPy's ufuncs are safe.

The array's library must be known: from an annotation, a constructor, `register_buffer`, a function or
method that only it has, or a helper or a caller in the same file. In a layer's `forward` or `backward`,
what is indexed along several axes is taken to be a tensor. `a[1:] = a[:-1]` on an unknown `a` is not
reported.

A test that expects the error is left alone, and so is a mock's expectation. A `memcpy` of a range onto
itself loses no data, and is only a warning.
"""

BROADCAST_PAGE = """
A write into a view whose elements share memory: the result of `expand`, `expand_as`, `broadcast_to` or
PyTorch's `meshgrid`, or of `as_strided` or `unfold` where literals prove it. Any write to only a part of
an expanded axis is reported, as in `weights[0] = 1`. A store of one value to the whole axis, as by `fill_`
or `zero_`, is spared, and so are NumPy's read-only views and tests that expect the error.

## Why it is bad

A write to one element changes all those that share its memory. PyTorch refuses arithmetic on an expanded
tensor, but lets `masked_fill_`, `index_put_` and `tril_` through, and any write to overlapping windows.
CuPy and hand-written kernels check nothing.

## Example

```python
import torch


def padding_bias(padding):
    bias = torch.zeros(1, 64).expand(8, 64)
    return bias.masked_fill_(padding, float("-inf"))
```

```cpp
at::Tensor causal_mask(int64_t n) {
  auto allowed = at::ones({1, 1}).expand({n, n});
  return allowed.tril_();
}
```

## Use instead

```python
import torch


def padding_bias(padding):
    bias = torch.zeros(1, 64).expand(8, 64).clone()
    return bias.masked_fill_(padding, float("-inf"))
```

```cpp
at::Tensor causal_mask(int64_t n) {
  return at::ones({n, n}).tril_();
}
```
"""


def _cpp_screen(text: Text) -> bool:
    from rawguard.lint.rules.overlapping_writes.screens import cpp

    return bool(cpp.suspects(text))


def _python_screen(text: Text) -> bool:
    from rawguard.lint.rules.overlapping_writes.screens import python

    return bool(python.suspects(text)) or compiles_host_code(text)


RULES = (
    Rule(
        "overlapping-output",
        "overlap",
        "An output that overlaps an input, where the callee cannot take it",
        OVERLAPPING_PAGE,
        _cpp_screen,
        _python_screen,
    ),
    Rule(
        "broadcast-output",
        "overlap",
        "A write into an expanded or zero-stride view",
        BROADCAST_PAGE,
        _cpp_screen,
        _python_screen,
    ),
)
