"""A kernel writes what may be a copy of the caller's output."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api import habits
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import spells
from rawguard.lint.facts.strides import steps_to
from rawguard.lint.finding import Finding, Label
from rawguard.lint.graph.entries import ways_in
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Event, Function, Term, Variable
from rawguard.lint.overlap.launches import Argument, KernelCall, launched
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.origins import BESIDE, Origin, origin_of

PAGE = """
A kernel that writes to `out.contiguous()`, `out.flatten()` or `out.reshape(...)`, where `out` is the
caller's array and nothing uses the result afterwards. CuPy's `ravel` and `ascontiguousarray` count too.

Left alone: a function that checks the array's layout, one that copies the result back or returns it, and a
helper whose callers make the array themselves. If the kernel is in another file, only a parameter that is
named as an output counts.

## Why it is bad

These calls give the array itself, or a view, if it is contiguous. For a transposed or sliced one they give
a copy. The kernel fills that, and the caller's array stays as it was.

## Example

```python
import triton
import triton.language as tl


@triton.jit
def _fill(target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 1, mask=at < n)


def fill(out):
    _fill[(triton.cdiv(out.numel(), 256),)](out.contiguous(), out.numel(), BLOCK=256)
```

## Use instead

```python
import triton
import triton.language as tl


@triton.jit
def _fill(target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 1, mask=at < n)


def fill(out):
    dense = out.contiguous()
    _fill[(triton.cdiv(out.numel(), 256),)](dense, out.numel(), BLOCK=256)
    if dense is not out:
        out.copy_(dense)
```
"""

_CHECKS_LAYOUT = ("is_contiguous", "flags")


def check(function: Function, program: Program) -> Iterator[Finding]:
    for call in function.calls if function.is_python else ():
        if launch := launched(call):
            yield from _in_launch(call, launch, program)


def _in_launch(call: Event, launch: KernelCall, program: Program) -> Iterator[Finding]:
    for argument in launch.arguments:
        steps = steps_to(argument.term)
        while steps and steps[-1].name not in api.MAY_COPY:
            steps.pop()
        origin = origin_of(steps[-1].parts[0], call) if steps else None
        if origin is None or not _is_unchecked(origin) or _outlives(steps, call):
            continue
        array = origin.parameter
        if _is_written(array, argument, launch) and _comes_from_outside(array, call.function, program):
            yield _finding(array, steps[-1], argument, launch)


def _is_unchecked(origin: Origin) -> bool:
    """Tell whether a value is a caller's array, of whose layout its function knows nothing."""
    return origin.how != BESIDE and origin.parameter.members.isdisjoint(_CHECKS_LAYOUT)


def _outlives(copies: list[Term], launch: Event) -> bool:
    """Tell whether a copy, or a view of it, is used after a launch or is kept in an object."""
    uses = (use for each in launch.function.family for copy in copies for use in each.uses_of(copy))
    return any(
        use.term.start >= launch.term.end or (use.event.kind == "store" and not use.event.term.variable)
        for use in uses
    )


def _is_written(array: Variable, argument: Argument, launch: KernelCall) -> bool:
    if kernel := launch.kernel:
        return kernel.surely_writes(argument.parameter)
    return spells(habits.OUTPUT, array.name) and not array.name.startswith("grad")


def _comes_from_outside(array: Variable, function: Function, program: Program) -> bool:
    def passes(call: Event, origins: list[Origin]) -> set[Variable]:
        return {origin.parameter for origin in origins if _is_unchecked(origin)}

    return program.is_library(function.path) and any(ways_in(function, {array}, passes, program))


def _finding(array: Variable, copy: Term, argument: Argument, launch: KernelCall) -> Finding:
    assert copy.event
    return Finding(
        launch.place,
        f"`{copy.name}` may give a copy of `{array.name}`, and then what `{launch.name}` writes is lost",
        "Copy the result back, or raise an error if the array is not contiguous.",
        labels=[Label(argument.file, copy.event.span, "a copy, unless the array is contiguous")],
        subject=(copy.event.function.qualified_name, array.name),
    )


RULE = Rule(
    "lost-write",
    "kernel",
    "warning",
    "A kernel writes a copy of the caller's array",
    PAGE,
    needs=[[Role.LAUNCH | Role.CUPY_LAUNCH, Role.IN_PYTHON]],
    check=check,
    leads=lambda functions, program: (),
    is_for_libraries=True,
)
