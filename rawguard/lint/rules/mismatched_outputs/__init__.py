import re

from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text

PAGE = """
`torch.min`, `torch.max` or `torch.aminmax` on a GPU, with an `out=` pair whose strides provably differ:
a column of a table beside a fresh vector, say, or a transposed tensor beside a plain one. Both outputs
must be allocated in sight, since a tensor from elsewhere may have any strides.

## Why it is bad

PyTorch's CUDA reductions address both outputs with one set of strides, and raise an error if they
differ. The same call works on the CPU, so tests without a GPU pass.

## Example

```python
import torch


def best_per_row(x):
    table = torch.empty(len(x), 4, device="cuda")
    where = torch.empty(len(x), dtype=torch.int64, device="cuda")
    torch.min(x, 1, out=(table[:, 0], where))
    return table, where
```

## Use instead

```python
import torch
from rawguard import kernels


def best_per_row(x):
    table = torch.empty(len(x), 4, device="cuda")
    where = torch.empty(len(x), dtype=torch.int64, device="cuda")
    kernels.min(x, 1, out=(table[:, 0], where))
    return table, where
```
"""

_CALL_WITH_OUT = rb"(?:min|max)\w*\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\)){0,600}?\bout\s*="


def _trigger(text: Text) -> bool:
    data = text.source.data
    if b"cuda" not in data or b"torch" not in data:
        return False
    ends = (match.end() for match in re.finditer(rb"out(?:=| = [(\[])", data))
    return any(re.search(_CALL_WITH_OUT, data[max(end - 600, 0) : end]) for end in ends)


RULES = (
    Rule(
        "mismatched-outputs",
        "kernel",
        "A PyTorch CUDA reduction into two outputs of different strides",
        PAGE,
        python=_trigger,
    ),
)
