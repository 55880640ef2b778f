"""A write goes into a view whose elements share memory."""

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


def check(function: Function, program: Program) -> Iterator[Finding]:
    return (finding for finding in faults_in(function) if isinstance(finding, Broadcast))


RULE = Rule(
    "broadcast-output",
    "overlap",
    "error",
    "A write into an expanded or zero-stride view",
    PAGE,
    needs=[[Role.SPREADS, Role.STORES | Role.WRITES | Role.LAUNCH | Role.COPIES]],
    check=check,
)
