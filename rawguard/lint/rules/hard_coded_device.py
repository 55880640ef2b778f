"""GPU 0 or the current device is named, where the tensor's is meant."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.facts.python.execution import reads_its_command_line
from rawguard.lint.finding import Finding, at
from rawguard.lint.graph.program import Program
from rawguard.lint.model import MODULE, Event, Function, Trait
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A literal 0 as the device of a property query, an allocation or a restore, or a bare `"cuda"` or
`.cuda()` for a tensor that is made beside a tensor parameter.

Left alone: tests, examples and scripts, a value that is only printed, a probe for any GPU, a default
that is overwritten, and a bare `"cuda"` under a guard.

## Why it is bad

The work may be on another GPU. A new tensor then lands on the wrong one, a restore moves the caller to
GPU 0, and on a machine with two kinds of GPU a grid is sized for the other.

## Example

```cpp
int processors() {
  int count;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0);
  return count;
}
```

```python
import torch


def row_sums(x: torch.Tensor):
    return torch.zeros(len(x), device="cuda")
```

## Use instead

```cpp
int processors(int device) {
  int count;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}
```

```python
import torch


def row_sums(x: torch.Tensor):
    return torch.zeros(len(x), device=x.device)
```
"""


def check(function: Function, program: Program) -> Iterator[Finding]:
    events = function.having(Role.DEVICE_ZERO | Role.BARE_CUDA)
    if not events or _only_describes_the_machine(function) or not program.is_library(function.path):
        return
    zeros = [event for event in events if event.roles & Role.DEVICE_ZERO and not event.roles & Role.SELECTS]
    if zeros and not (
        function.name == MODULE and (function.having(Role.SCRIPT) or reads_its_command_line(function))
    ):
        yield _finding(
            zeros,
            "this is about GPU 0, whichever device the work is on",
            "Name the tensor's device, or else the current one.",
        )
    if restores := [event for event in events if _is_restore(event, program)]:
        message = "this selects GPU 0 where the caller's device should come back"
        yield _finding(restores, message, "Use a device guard, which restores the device that was current.")
    if bare := [event for event in events if _is_beside_a_tensor(event, program)]:
        message = 'a bare `"cuda"` is the current device, and the tensors given here may be on another'
        yield _finding(bare, message, "Pass `device=tensor.device`.")


def _only_describes_the_machine(function: Function) -> bool:
    definition = None if function.is_python else cpp_file(function).syntax.function_at(function.span.start)
    if definition is None or function.parameters or not definition.prefix.endswith("void"):
        return definition is not None and function.name == "main"
    return any(holds("printf|cout|cerr|LOG", use.term.last_name) for use in function.uses)


def _is_restore(event: Event, program: Program) -> bool:
    if not (event.roles & Role.DEVICE_ZERO and event.roles & Role.SELECTS):
        return False
    before = [each for each in event.function.marked if each.start < event.start and each.leads_to(event)]
    # A restore follows some work. In Python that may be a call which has no role.
    follows_work = event.function.is_python or any(not each.roles & Role.SELECTS for each in before[-1:])
    return follows_work and any(
        program.selects(each) and not each.roles & (Role.DEVICE_ZERO | Role.GUARD) for each in before
    )


def _is_beside_a_tensor(event: Event, program: Program) -> bool:
    function = event.function
    if not event.roles & Role.BARE_CUDA or not any(
        each.is_tensor and each.default is None for each in function.parameters
    ):
        return False
    # A function that moves its tensors to the GPU takes them from the host.
    if function.having(Role.MOVES) or function.traits & Trait.BACKWARD or not program.is_open(event):
        return False
    callers = list(program.callers(function)) if function.name.startswith("_") or function.is_nested else []
    return not callers or any(map(program.is_open, callers))


def _finding(events: list[Event], message: str, advice: str) -> Finding:
    first = events[0]
    labels = [at(event, "" if event is first else "here too", is_fault=True) for event in events]
    name = first.via or "|".join(first.targets) if first.function.is_python else first.name
    return Finding(at(first), message, advice, labels=labels, subject=(first.function.qualified_name, name))


RULE = Rule(
    "hard-coded-device",
    "device",
    "warning",
    "GPU 0 or the current one, where the tensor's is meant",
    PAGE,
    needs=[
        [Role.DEVICE_ZERO | Role.BARE_CUDA],
        [Role.READS_PROPERTIES | Role.QUERIES | Role.SELECTS, Role.ZERO],
    ],
    check=check,
    leads=lambda functions, program: (),
    is_for_libraries=True,
)
