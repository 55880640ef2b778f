"""An output shares memory with an input or another output, and the callee cannot take that."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.finding import Finding
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function
from rawguard.lint.overlap.messages import Broadcast
from rawguard.lint.overlap.writes import faults_in
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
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


def check(function: Function, program: Program) -> Iterator[Finding]:
    return (finding for finding in faults_in(function) if not isinstance(finding, Broadcast))


RULE = Rule(
    "overlapping-output",
    "overlap",
    "error",
    "An output that overlaps an input, where the callee cannot take it",
    PAGE,
    needs=[
        [Role.STORES_VIEW, Role.ARRAYS],
        [Role.STORES, Role.TENSORS, Role.ARRAYS],
        [Role.WRITES, Role.ARRAYS],
        [Role.COPIES],
        [Role.LAUNCH, Role.KERNELS],
    ],
    check=check,
)
