"""A reduction of PyTorch's on a GPU is given two outputs of different strides."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from rawguard.lint.api import views as view_names
from rawguard.lint.api.arrays import TORCH_CASTS
from rawguard.lint.finding import Finding, Label, at
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function, Term
from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.layouts import Layout
from rawguard.lint.overlap.views import Views
from rawguard.lint.overlap.worlds import Invalid, Unproved, World, always
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.arrays import is_on_gpu
from rawguard.lint.values.names import name_of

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

# Each of PyTorch's reductions with two outputs has its peer in `rawguard.kernels`.
_REDUCTIONS = {"torch.min": "min", "torch.max": "max", "torch.aminmax": "minmax"}
_CONVERSIONS = frozenset({"cuda", "to", *TORCH_CASTS})
_RESTRIDERS = frozenset({"t_", "transpose_", "swapaxes_", "resize_", "resize_as_", "as_strided_", "set_"})


def check(function: Function, program: Program) -> Iterator[Finding]:
    for call in function.calls:
        name, out = name_of(call.callee), call.argument(None, "out")
        pair = out.sole.parts if name in _REDUCTIONS and out and out.sole.kind == "list" else ()
        if len(pair) != 2 or any(each.variable and each.variable.members & _RESTRIDERS for each in pair):
            continue
        if any(map(is_on_gpu, (*pair, call.argument(0, "input")))) and always(
            partial(_strides_differ, *pair)
        ):
            yield Finding(
                at(call),
                f"the two outputs of `{name}` have different strides, which PyTorch refuses on a GPU",
                f"Use `rawguard.kernels.{_REDUCTIONS[name]}(..., out=...)`, which takes any strides, "
                "or give both outputs the same layout.",
                labels=[
                    Label(function.file, pair[0].span, "one layout"),
                    Label(function.file, pair[1].span, "another"),
                ],
            )


def _strides_differ(first: Term, second: Term, world: World) -> bool:
    views = Views(world)
    a, b = _exact_layout(views, first), _exact_layout(views, second)
    if a.shape != b.shape:
        raise Invalid
    return any(one.size > 1 and one.stride != other.stride for one, other in zip(a.axes, b.axes, strict=True))


def _exact_layout(views: Views, term: Term) -> Layout:
    """Return a view's layout if the source proves it.

    `Views` takes every new array to be contiguous. That is not enough here.
    """
    term = _without_conversions(views, term)
    for step in chain(term):
        if step.name == "as_strided" or step.keyword("memory_format", "out", "**"):
            raise Unproved
        if step.name == "contiguous":
            return views.layout(term)
    name, model = step.name.removeprefix("new_"), step.argument(0)
    if step.is_array_call and model and (name.endswith("_like") or name == "clone"):
        # These keep the strides of a dense model, so only a vector is sure to be contiguous.
        if len(views.layout(model).axes) > 1 and not _exact_layout(views, model).is_contiguous:
            raise Unproved
    elif not (step.is_array_call and name in view_names.FROM_SHAPE | view_names.VECTORS):
        raise Unproved
    return views.layout(term)


def _without_conversions(views: Views, term: Term) -> Term:
    """A contiguous tensor has the same strides after `.cuda()` or a cast, whether or not that copies."""
    if term.kind not in ("method", "index", "attribute") or not term.parts:
        return term
    if term.kind == "method" and term.name in _CONVERSIONS and not term.keyword("memory_format"):
        inner = _without_conversions(views, term.parts[0])
        if not _exact_layout(views, inner).is_contiguous:
            raise Unproved
        return inner
    is_new = term.name.startswith("new_") or term.name == "contiguous"
    return (
        term if is_new else term.changed(parts=(_without_conversions(views, term.parts[0]), *term.parts[1:]))
    )


RULE = Rule(
    "mismatched-outputs",
    "kernel",
    "error",
    "A PyTorch CUDA reduction into two outputs of different strides",
    PAGE,
    needs=[[Role.REDUCES, Role.WRITES, Role.ON_GPU]],
    check=check,
)
