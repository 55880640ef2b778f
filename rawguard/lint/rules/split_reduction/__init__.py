import re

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

# Each pair of reductions, with the function of `rawguard.kernels` and of PyTorch that does both.
PAIRS = {
    ("min", "argmin"): ("min", "min"),
    ("max", "argmax"): ("max", "max"),
    ("min", "max"): ("minmax", "aminmax"),
    ("mean", "var"): ("var_mean", "var_mean"),
    ("mean", "std"): ("std_mean", "std_mean"),
}
_MODULES = (b"torch", b"cupy", b"cp", b"numpy", b"np", b"xp", b"tl")


def _subjects(data: bytes, reduction: str) -> set[bytes]:
    """The names that the text seems to apply it to, as `x.min(` or as `min(x`."""
    subjects = set()
    for call in re.finditer(rb"%s\(\s*(?:(?:a|x|input)\s*=\s*)?(?:self\.)?(\w*)" % reduction.encode(), data):
        lead = data[max(call.start() - 80, 0) : call.start()].removesuffix(b"a")
        receiver = re.match(rb"\w*", lead[:-1].rstrip()[::-1])[0][::-1] if lead.endswith(b".") else b""  # type: ignore[index]
        if receiver or not (lead[-1:].isalnum() or lead.endswith((b"_", b"."))):
            subjects.add(b"" if receiver in _MODULES else receiver)
            if receiver or re.match(rb"\s*(?:\)|,\s*(?:axis|dim))", data[call.end() : call.end() + 40]):
                subjects.add(call[1])
    return {subject for subject in subjects if subject and not subject.isdigit()} - {b"axis", b"dim"}


def _trigger(text: Text) -> bool:
    data = text.source.data
    if b"cupy" not in data and not (
        b"cuda" in data and re.search(rb"""cuda(?:['":(]|\.current_d|\.\w+Tensor)""", data)
    ):
        return False
    found = {name: _subjects(data, name) for name in ("min", "max", "mean")}
    return any(found[first] and found[first] & _subjects(data, second) for first, second in PAIRS)


RULES = (
    Rule(
        "split-reduction",
        "kernel",
        "Two passes over a GPU array where one would do",
        PAGE,
        python=_trigger,
        severity="hint",
    ),
)
