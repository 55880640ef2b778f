"""What belongs to one device is made once, and kept for all."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from rawguard.findings.catalog import Severity
from rawguard.lint.api import habits
from rawguard.lint.facts.once import Once, stretches_run_once
from rawguard.lint.facts.properties import limits_launches
from rawguard.lint.finding import Finding, at
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.model import MODULE, Event, Function, Trait
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A static or global variable, or a cached Python function, that holds what belongs to one device and is
not keyed by device: a buffer, stream, event or handle, a property, or the flag that lets
`cudaFuncSetAttribute` run once.

Arrays and maps count as keyed, unless the key is just the kernel. So does a Python function that takes a
device or a tensor. Tests, examples and scripts are left alone.

## Why it is bad

The first caller's device decides for all. On a second GPU the buffer is another device's memory, and a
kernel that needs more shared memory fails to launch. That flag is an error.

A kept resource is a warning if the function takes a tensor, or if the project selects devices anywhere. A
kept property is wrong only on a machine with two kinds of GPU, so it is a warning only if it is the limit
on shared memory. The rest are hints, as is whatever is `thread_local`, since a thread mostly serves one
device.

## Example

```cpp
void allow_large_tiles() {
  static bool done = false;
  if (!done) {
    cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 17);
    done = true;
  }
}
```

```python
import functools

import torch


@functools.cache
def copy_stream():
    return torch.cuda.Stream()
```

## Use instead

```cpp
void allow_large_tiles(int device) {
  static bool done[64];
  if (!done[device]) {
    cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 17);
    done[device] = true;
  }
}
```

```python
import functools

import torch


@functools.cache
def copy_stream(device):
    return torch.cuda.Stream(device)
```
"""

_RESOURCES = Role.CREATES | Role.READS_STREAM | Role.READS_HANDLE
_PROPERTIES = Role.READS_PROPERTIES | Role.QUERIES
_STATE = Role.CONFIGURES | _RESOURCES | _PROPERTIES


def _keeps_nothing(call: Event, helper: Function, program: Program) -> bool:
    """A helper that keeps its own result is reported itself."""
    return not helper.having(Role.ANY_SELECTION) and not _done_once(helper)


_near = partial(Question, names=habits.ABOUT_DEVICES, enters=_keeps_nothing, depth=2)
_CONFIGURES = _near(Role.CONFIGURES)
_MAKES = _near(_RESOURCES, Role.ONLY_ORDERS)
_ASKS = _near(Role.READS_PROPERTIES)
_ASKS_OF_ANY = _near(_PROPERTIES, Role.DEVICE_ZERO)


def _done_once(function: Function) -> dict[Event, list[Once]]:
    """Return the events that run only once, each with the stretches that make it so."""
    stretches = list(stretches_run_once(function))
    events = function.marked if stretches else []
    inside = ((event, [each for each in stretches if each.span.holds(event.start)]) for event in events)
    return {event: around for event, around in inside if around}


def _state_behind(event: Event, program: Program, *, is_kept: bool) -> tuple[Event, ...] | None:
    """A cached function's result may hang on any property that it reads, but holds only what it returns."""
    questions = [_CONFIGURES, _MAKES] if is_kept else [_CONFIGURES]
    if event.function.is_python or is_kept:
        questions.append(_ASKS if event.function.is_python else _ASKS_OF_ANY)
    return next(filter(None, (program.summary(question, event) for question in questions)), None)


def check(function: Function, program: Program) -> Iterator[Finding]:
    once = _done_once(function)
    if not once or not program.is_library(function.path):
        return
    behind = (
        _state_behind(event, program, is_kept=any(each.is_kept for each in around))
        for event, around in once.items()
    )
    kept = list(filter(None, behind))
    kept.sort(key=lambda path: (not path[-1].roles & Role.CONFIGURES, bool(path[-1].roles & _PROPERTIES)))
    for group in filter(None, [[path] for path in kept] if function.name == MODULE else [kept]):
        event, cause = group[0][0], group[0][-1]  # These are the gravest.
        labels = [at(path[0], "done once for all devices", is_fault=True) for path in group]
        if cause is not event:
            labels.append(at(cause, "which is about the current device"))
        is_per_thread = all(each.is_per_thread for path in group for each in once[path[0]])
        yield Finding(
            at(event),
            _message(cause),
            "Keep one for each device, keyed by the device's index.",
            labels=labels,
            severity="hint" if is_per_thread else _severity(cause, function, program),
            subject=(
                function.qualified_name,
                "|".join(cause.targets) or cause.via if cause.function.is_python else cause.name,
            ),
        )


def _severity(cause: Event, keeper: Function, program: Program) -> Severity:
    if cause.roles & Role.CONFIGURES:
        return "error"
    if cause.roles & _PROPERTIES:
        return "warning" if limits_launches(cause) else "hint"
    return "warning" if keeper.traits & Trait.TAKES_TENSOR or program.selects_devices() else "hint"


def _message(cause: Event) -> str:
    if cause.roles & Role.CONFIGURES:
        return f"`{cause.name}` holds for one device but runs only once, so a second GPU goes without"
    if cause.roles & _PROPERTIES:
        return "one device's properties are kept for all, which is wrong on a machine with two kinds of GPU"
    what = "stream" if cause.roles & Role.READS_STREAM else "resource"
    return f"this {what} belongs to the device that was current first, and is kept for use on all"


def leads(functions: list[Function], program: Program) -> list[Function]:
    return program.above((each for each in functions if each.having(_STATE)), _near(_STATE), RULE.needs)


RULE = Rule(
    "cached-device-state",
    "device",
    "warning",
    "One device's state, kept for all",
    PAGE,
    needs=[[Role.KEEPS, Role.ABOUT_DEVICES, Role.GPUS], [_STATE, Role.IN_CPP]],
    check=check,
    leads=leads,
    is_for_libraries=True,
)
