"""Two passes over an array on a GPU do what one could."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rawguard.lint.api.tables import spells
from rawguard.lint.api.writes import REDUCTION_PAIRS, REDUCTIONS
from rawguard.lint.finding import Finding, at
from rawguard.lint.graph.program import Program
from rawguard.lint.model import LIBRARIES, Block, Event, Function, Term
from rawguard.lint.overlap.chains import root
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.arrays import array_of
from rawguard.lint.values.names import name_of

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

_KEYWORDS = frozenset(
    {"a", "x", "input", "axis", "dim", "keepdims", "keepdim", "ddof", "correction", "unbiased"}
)
_IN_PLACE_METHOD = r"\w*[^_]_|fill|sort|partition|put|set|scatter_\w+|__setitem__|__i\w+__"
_READERS = r"print|debug|info|warn\w*|log|append|assert\w*"


class _Reduction(NamedTuple):
    operation: str
    call: Event
    subject: Term
    axis: Term | None  # None for the whole array
    library: str


def check(function: Function, program: Program) -> Iterator[Finding]:
    groups: dict[tuple[Block, Term, Term | None], list[_Reduction]] = {}
    for call in function.calls:
        if call.name in REDUCTIONS and (reduction := _reduction(call)):
            # The sides of `and` and `or` count as one block, and those of a choice do not.
            block = next(each for each in call.block.outward() if each.kind != "side" or each.choice >= 0)
            groups.setdefault((block, reduction.subject, reduction.axis), []).append(reduction)
    for group in groups.values():
        yield from _pairs(group)


def _reduction(call: Event) -> _Reduction | None:
    is_function = name_of(call.callee) in (f"{library}.{call.name}" for library in LIBRARIES)
    subject = call.argument(0, "a", "x", "input") if is_function else call.receiver
    if subject is None or call.has_splat or not _KEYWORDS.issuperset(dict(call.keywords)):
        return None
    is_name = subject.is_named or (subject.kind == "attribute" and subject.parts[0].last_name == "self")
    array = array_of(subject) if is_name else None
    if array is None or not array.on_gpu or (array.dtype or "").startswith("complex"):
        return None
    axis = call.argument(int(is_function), "axis", "dim")
    if axis and array.library == "torch" and axis is call.argument(int(is_function)):
        if axis.name in ("True", "False"):  # `x.var(False)` sets `unbiased`.
            axis = None
        elif (
            call.name in ("min", "max")
            and axis.kind != "number"
            and not spells(r"\w*(dim|axis)\w*", axis.last_name)
        ):
            return None  # `torch.min(x, y)` is elementwise.
    if axis and any(each.event and not each.is_named for each in axis.written()):
        return None
    return _Reduction(
        REDUCTIONS[call.name], call, subject, None if axis and axis.kind == "none" else axis, array.library
    )


def _pairs(group: list[_Reduction]) -> Iterator[Finding]:
    earlier: dict[str, _Reduction] = {}
    events = group[0].call.function.events
    position = events.index(group[0].call) if len(group) > 1 else 0
    for reduction in group if len(group) > 1 else ():
        start, position = position, events.index(reduction.call, position)
        if any(_may_write(event, reduction.subject) for event in events[start:position]):
            earlier.clear()
        if reduction.operation not in earlier:
            earlier[reduction.operation] = reduction
            complete = (
                pair for pair in REDUCTION_PAIRS if reduction.operation in pair and earlier.keys() >= {*pair}
            )
            if pair := next(complete, None):
                yield _finding(earlier[pair[pair[0] == reduction.operation]], reduction, pair)


def _may_write(event: Event, array: Term) -> bool:
    if event.kind == "store":
        is_rebinding = event.term.is_named and event.name == "="
        written = (
            []
            if is_rebinding
            else [
                event.term.parts[0]
                if event.term.kind == "attribute" and not event.term.is_named
                else event.term
            ]
        )
    elif event.kind == "call":
        # A call that is made for its effect alone, such as a kernel's launch, may write to any array that it
        # is given.
        has_effect = (
            (event.is_statement and not spells(_READERS, event.name))
            or event.name.endswith("_")
            or event.argument(None, "inplace")
        )
        written = [value for key, value in event.keywords if has_effect or key in ("out", "output")]
        written += event.arguments if has_effect else ()
        written += [event.receiver] if event.receiver and spells(_IN_PLACE_METHOD, event.name) else []
    else:
        return False
    items = (item for each in written for item in (each.parts if each.kind in ("list", "splat") else [each]))
    return any(root(item) == root(array) for item in items)


def _finding(first: _Reduction, second: _Reduction, pair: tuple[str, str]) -> Finding:
    (ours, torchs), text = REDUCTION_PAIRS[pair], second.call.function.file.text
    subject, axis = text(second.subject.span), second.axis and text(second.axis.span).replace(" ", "")
    correction = _correction(second if first.operation == "mean" else first) if "mean" in pair else ""
    along = f", axis={axis}" if axis else ""
    advice = f"Use `rawguard.kernels.{ours}({subject}{along}{correction})`, which gives both in one pass"
    if second.library == "torch":
        where = f", dim={axis}" if axis else ".flatten(), dim=0" if ours in ("min", "max") else ""
        advice += f", or PyTorch's own `torch.{torchs}({subject}{where}{correction})`"
    elif correction:
        advice += f". Keep `correction`: it defaults to 1, and CuPy's `{pair[1]}` to `ddof=0`"
    message = (
        f"`{first.operation}` and `{second.operation}` each read all of `{subject}`, where one pass would do"
    )
    return Finding(at(second.call), message, f"{advice}.", labels=[at(first.call, "first pass")])


def _correction(spread: _Reduction) -> str:
    """Return the argument that keeps the result of this `var` or `std`."""
    call, text = spread.call, spread.call.function.file.text
    if given := call.argument(None, "ddof", "correction"):
        return f", correction={text(given.span)}"
    flags = (each for each in call.arguments if each.name in ("True", "False"))
    unbiased = call.argument(None, "unbiased") or next(flags, None)
    if spread.library == "cupy" or (unbiased and unbiased.name == "False" and not unbiased.is_named):
        return ", correction=0"
    return (
        ""
        if unbiased is None or (unbiased.name == "True" and not unbiased.is_named)
        else f", correction=int({text(unbiased.span)})"
    )


RULE = Rule(
    "split-reduction",
    "kernel",
    "hint",
    "Two passes over a GPU array where one would do",
    PAGE,
    needs=[[Role.REDUCES, Role.ON_GPU]],
    check=check,
)
