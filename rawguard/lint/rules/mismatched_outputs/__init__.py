from rawguard.lint.rules import Rule
from rawguard.lint.syntax.cpp.lexing import skip_space_back, word_ending_at
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.syntax.text import Text, last_words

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

# PyTorch's reductions with two outputs, each with its peer in `rawguard.kernels`.
REDUCTIONS = {"min": "min", "max": "max", "aminmax": "minmax"}


_RENAMINGS = (b"min as %s", b"max as %s", b"%s = torch.m", b"%s = torch.am")


def _screen(text: Text) -> bool:
    assert isinstance(text, PythonText)
    code = text.code
    if text.vocabulary.isdisjoint(last_words(REDUCTIONS)):
        return False
    names = {word_ending_at(code, skip_space_back(code, opening)) for opening in text.calls_with_out}
    renamed = (spelling % name for name in names if name for spelling in _RENAMINGS)
    return not names.isdisjoint(last_words(REDUCTIONS)) or any(map(code.__contains__, renamed))


RULES = (
    Rule(
        "mismatched-outputs",
        "kernel",
        "A PyTorch CUDA reduction into two outputs of different strides",
        PAGE,
        python=_screen,
    ),
)
