from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text

PAGE = """
Two reductions of one GPU array over one axis, in one block, that a single pass could do: `min` and
`argmin`, `max` and `argmax`, `min` and `max`, or `mean` and `var` or `std`. The array must provably be
on a GPU, and nothing between the two calls may write to it. This rule is a hint: select it by name or
with `all`.

## Why it is bad

A reduction of a large array takes as long as reading it, so two take twice as long as one. For a
small array the gain is one launch.

CuPy's `var` and `std` default to `ddof=0`, and `rawguard.kernels` to `correction=1` as PyTorch does.
Pass `correction=0` to keep CuPy's result.

## Example

```python
import cupy as cp


def nearest(distances: cp.ndarray):
    return distances.min(axis=1), distances.argmin(axis=1)
```

## Use instead

```python
import cupy as cp
from rawguard import kernels


def nearest(distances: cp.ndarray):
    return kernels.min(distances, axis=1)
```
"""


def _screen(text: Text) -> bool:
    from rawguard.lint.rules.split_reduction.screen import suspects

    return bool(suspects(text))


RULES = (
    Rule(
        "split-reduction",
        "kernel",
        "Two passes over a GPU array where one would do",
        PAGE,
        python=_screen,
        severity="hint",
    ),
)
