"""The current stream or properties are read before the guard selects a device."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.catalog import Severity
from rawguard.lint.api import habits
from rawguard.lint.api.tables import holds
from rawguard.lint.finding import Finding, at
from rawguard.lint.fixes.late_guards import fix_for
from rawguard.lint.graph.processes import has_one_gpu_per_process
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.model import Event, Function
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A read of the current stream, device properties or library handle, with no device argument, before
the function's first device guard. A call to a function of the project's that makes such a read
counts too. A finding with only properties among its reads is a warning, or a hint if the project gives
each process one GPU.

Left alone: a read before a stream guard, a stream that is only waited on or given to an event, a
read of the current device's index, and lambdas and nested functions, which run later.

## Why it is bad

The value belongs to the caller's device, and the work runs on the guard's. A launch on another
device's stream fails or loses its order, and a grid sized for another GPU is wrong on a machine
with two kinds. With one GPU nothing shows.

## Example

```cpp
void run(const at::Tensor& x) {
  cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  c10::cuda::CUDAGuard guard(x.device());
  launch(x, stream);
}
```

```python
import torch


def attend(q, k):
    stream = torch.cuda.current_stream().cuda_stream
    with torch.cuda.device(q.device):
        return native.attend(q, k, stream)
```

## Use instead

```cpp
void run(const at::Tensor& x) {
  c10::cuda::CUDAGuard guard(x.device());
  launch(x, at::cuda::getCurrentCUDAStream());
}
```

```python
import torch


def attend(q, k):
    with torch.cuda.device(q.device):
        return native.attend(q, k, torch.cuda.current_stream().cuda_stream)
```

## Fix

In C++ an unsafe fix moves the read below the guard, or else the guard above the read if it needs no check
that stands between them. In Python it passes the guard's device to the read, if that is a parameter's.
"""

_WHAT = {
    Role.READS_STREAM: "stream",
    Role.READS_PROPERTIES: "properties",
    Role.READS_HANDLE: "library handle",
}


def _reads_for_its_caller(call: Event, helper: Function, program: Program) -> bool:
    """A helper with a guard is reported itself, and one that is given a device reads only as a fallback."""
    is_given_one = any(holds(habits.NAMES_A_DEVICE, parameter.name) for parameter in helper.parameters)
    is_certain = all(len(candidates) == 1 for candidates in program.targets(call))
    return is_certain and not is_given_one and not helper.having(Role.ANY_SELECTION)


_READS = Question(
    Role.READS, Role.DEFERRED | Role.ONLY_ORDERS | Role.DECORATES, enters=_reads_for_its_caller, depth=3
)


def check(function: Function, program: Program) -> Iterator[Finding]:
    guard = next(
        (event for event in function.having(Role.ANY_SELECTION) if not event.roles & Role.DEFERRED), None
    )
    if guard and guard.roles & Role.GUARD and guard.until > guard.end:
        before = (event for event in function.marked if event.start < guard.start and event.leads_to(guard))
        if reads := [path for event in before if (path := program.summary(_READS, event))]:
            yield _finding(guard, reads, program)


def _finding(guard: Event, reads: list[tuple[Event, ...]], program: Program) -> Finding:
    """Each read is a path of calls, from the guard's function to the one that reads."""
    first = reads[0]
    what = next(name for role, name in _WHAT.items() if first[-1].roles & role)
    reader = first[1].function.title if first[1:] else "this"
    labels = [at(guard, "the device changes here")]
    labels += [at(read[0], "read too early", is_fault=True) for read in reads]
    labels += [at(end, "which reads here") for end in dict.fromkeys(read[-1] for read in reads if read[1:])]
    return Finding(
        at(first[0]),
        f"{reader} reads the {what} of the caller's device, before the guard selects another",
        "Move the guard above this line, or give the read the device as an argument.",
        fix_for([read[0] for read in reads], guard),
        labels,
        severity=_severity(reads, program),
        subject=(guard.function.qualified_name, "guard"),
    )


def _severity(reads: list[tuple[Event, ...]], program: Program) -> Severity | None:
    """Another device's properties differ only on a machine with two kinds of GPU."""
    if not all(read[-1].roles & Role.READS_PROPERTIES for read in reads):
        return None
    return "hint" if has_one_gpu_per_process(program) else "warning"


def leads(functions: list[Function], program: Program) -> list[Function]:
    return program.above((each for each in functions if each.having(Role.READS)), _READS, RULE.needs)


RULE = Rule(
    "late-guard",
    "device",
    "error",
    "The current stream or properties, read before the guard",
    PAGE,
    needs=[[Role.GUARD]],
    check=check,
    leads=leads,
)
