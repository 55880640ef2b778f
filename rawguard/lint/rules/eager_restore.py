"""`with cupy.cuda.Device(n)` restores the device by a raw call."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api import habits
from rawguard.lint.api.python import CUPY_DEVICE
from rawguard.lint.api.tables import holds
from rawguard.lint.api.wrappers import RAWGUARD
from rawguard.lint.finding import Finding, at
from rawguard.lint.fixes.python_wrappers import guard_in_place_of
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function, Term
from rawguard.lint.paths import is_library_path
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.arrays import library_of
from rawguard.lint.values.names import callee_name, names_of

PAGE = """
A `with` block over `cupy.cuda.Device(n)`, directly or through a name. `with Device():` and
`with Device(0):` cannot do harm, and are left alone. `with array.device:` is reported where the
source shows that the array is CuPy's.

## Why it is bad

On leaving the block, CuPy always calls `cudaSetDevice` on the device that was current before. In a
thread that never chose one, that is device 0, and the call creates a context of about 500 MiB
there: one for each process of the job.

A process that uses all its GPUs has that context anyway. So in a project that has no
[wrappers](../linter.md#severity) the block is a hint, unless it is library code and its device is a rank.

## Example

```python
import cupy


def upload(host, rank):
    with cupy.cuda.Device(rank):
        return cupy.asarray(host)
```

## Use instead

```python
import cupy
from rawguard.runtime import DeviceGuard


def upload(host, rank):
    with DeviceGuard(rank):
        return cupy.asarray(host)
```

## Fix

Replaces the item with `DeviceGuard(n)`. That is mostly unsafe: if the block copies to the host, a thread
that had no context stays on device `n` afterwards. There is no fix for `with Device(n) as d`, where `d`
must stay a `Device`.
"""

_MESSAGE = (
    "leaving this block calls `cudaSetDevice` on the previous device, which can create a context on GPU 0"
)
_HELP = "Use `with rawguard.runtime.DeviceGuard(...)`, which puts the device back without creating one."


def check(function: Function, program: Program) -> Iterator[Finding]:
    for event in function.events:
        if event.kind == "enter" and _is_device(event.term) and _may_switch(event.term):
            is_chosen = program.config(function.path).wrappers is RAWGUARD
            fix = guard_in_place_of(event, is_chosen=is_chosen)
            matters = _is_for_a_rank(event.term) and is_library_path(function.path, program.root)
            yield Finding(at(event), _MESSAGE, _HELP, fix, severity=None if matters else "hint")


def _is_for_a_rank(device: Term) -> bool:
    """Tell whether the device is that of one process of a job, which has no other use for GPU 0."""
    return any(holds(habits.RANK, each.last_name or each.name) for each in device.sole.original.written())


def _is_device(item: Term) -> bool:
    is_of_array = (item.kind, item.name) == ("attribute", "device") and library_of(item.parts[0]) == "cupy"
    return is_of_array or f"{CUPY_DEVICE}()" in names_of(item)


def _may_switch(device: Term) -> bool:
    """Tell whether the block can leave a stray context.

    `Device()` switches nothing, and before `Device(0)` no other device can be current without a context.
    A device that is kept in a name is reported whatever its index is.
    """
    made = device.sole.event
    if made is None or callee_name(device.sole) != CUPY_DEVICE:
        return True
    if (index := made.argument(0, "device")) is None:
        return made.has_splat
    is_harmless = not index.is_named and (index.kind == "none" or (index.kind, index.number) == ("number", 0))
    return made.term is not device or not is_harmless


RULE = Rule(
    "eager-restore",
    "device",
    "warning",
    "A CuPy Device block, whose exit creates a context",
    PAGE,
    needs=[[Role.RAW_DEVICE]],
    check=check,
    enforces_wrappers=True,
)
