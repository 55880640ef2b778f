"""GPU 0 or the current device is named, where the tensor's is meant."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.catalog import Severity
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.facts.properties import limits_launches
from rawguard.lint.facts.python.execution import reads_its_command_line
from rawguard.lint.finding import Finding, at
from rawguard.lint.graph.program import Program
from rawguard.lint.model import MODULE, Event, Function, Term, Trait
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.names import callee_name

PAGE = """
A device that is named in a fixed way, where that of the work is meant:

- a literal 0 as the device of a property query, an allocation or a restore;
- a bare `"cuda"` or `.cuda()`, or the `LOCAL_RANK` of the environment, for a tensor that is made beside a
  tensor parameter;
- `torch.distributed.get_rank()` as a device's index;
- as a hint, a question to the current device in a Python function that is given a `device`.

A property of GPU 0 is a hint, unless it is the limit on shared memory, the function takes a tensor, or
the same Python code also asks the current device. An allocation on GPU 0 is a hint in a project that never
selects a device.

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

_HARDWARE_FIELD = "device_id"  # CUTLASS asks this device for its count of processors.


def check(function: Function, program: Program) -> Iterator[Finding]:
    named, ranks = function.having(Role.DEVICE_ZERO | Role.BARE_CUDA), _ranks_as_devices(function)
    questions = _questions_beside_a_device(function)
    if not (named or ranks or questions):
        return
    if _only_describes_the_machine(function) or not program.is_library(function.path):
        return
    yield from _of_literals(named, function, program)
    yield from _of_ranks(ranks, program)
    if questions := list(filter(program.is_open, questions)):
        message = "this asks the current device, and `device` may be another"
        yield _finding(questions, message, "Pass `device`, or make it current first.", "hint")


def _of_literals(events: list[Event], function: Function, program: Program) -> Iterator[Finding]:
    zeros = [event for event in events if event.roles & Role.DEVICE_ZERO and not event.roles & Role.SELECTS]
    if zeros and not _is_script(function):
        message = "this is about GPU 0, whichever device the work is on"
        severity: Severity = "warning" if any(_matters(zero, program) for zero in zeros) else "hint"
        yield _finding(zeros, message, "Name the device of the work, or else the current one.", severity)
    if restores := [event for event in events if _is_restore(event, program)]:
        message = "this selects GPU 0 where the caller's device should come back"
        yield _finding(restores, message, "Use a device guard, which restores the device that was current.")
    made = (event for event in events if event.roles & Role.BARE_CUDA)
    if bare := [event for event in made if _is_beside_a_tensor(event, program)]:
        message = 'a bare `"cuda"` is the current device, and the tensors given here may be on another'
        yield _finding(bare, message, "Pass `device=tensor.device`.")


def _of_ranks(ranks: dict[Event, str], program: Program) -> Iterator[Finding]:
    if of_job := [call for call, rank in ranks.items() if rank == api.GLOBAL_RANK]:
        message = "the rank in the whole job is no device's index once the job has a second machine"
        yield _finding(of_job, message, "Use the local rank, or `torch.cuda.current_device()`.")
    made = (call for call, rank in ranks.items() if rank == api.LOCAL_RANK and _makes(call))
    if of_launcher := [call for call in made if _is_beside_a_tensor(call, program)]:
        message = (
            f"with no launcher `{api.LOCAL_RANK}` is unset, and the tensors given here may be on any GPU"
        )
        yield _finding(of_launcher, message, "Pass `device=tensor.device`.")


def _questions_beside_a_device(function: Function) -> list[Event]:
    """Return the calls that name no device, in a function whose caller must name one."""
    is_told = function.is_python and any(
        each.name == "device" and each.default is None for each in function.parameters
    )
    return [call for call in function.having(Role.READS) if call.is_empty] if is_told else []


def _is_script(function: Function) -> bool:
    return function.name == MODULE and bool(function.having(Role.SCRIPT) or reads_its_command_line(function))


def _is_given_a_tensor(function: Function) -> bool:
    return any(each.is_tensor and each.default is None for each in function.parameters)


def _matters(zero: Event, program: Program) -> bool:
    """Most properties of GPU 0 are those of any other, and a project that selects no device has only that."""
    if _is_given_a_tensor(zero.function) or limits_launches(zero):
        return True
    if zero.function.is_python and zero.function.having(Role.READS_PROPERTIES):
        return True  # The function mixes what it learns of GPU 0 with what it learns of the current device.
    is_query = zero.roles & Role.QUERIES or zero.via == api.CUPY_DEVICE or zero.name == _HARDWARE_FIELD
    return not is_query and program.selects_devices()


def _ranks_as_devices(function: Function) -> dict[Event, str]:
    """Return the calls whose device is a rank, each with the kind of rank."""
    if not function.is_python or not any(map(function.file.source.has, ("get_rank", api.LOCAL_RANK))):
        return {}
    ranks = ((call, _rank_in(_device_given_to(call))) for call in function.calls)
    return {call: rank for call, rank in ranks if rank}


def _device_given_to(call: Event) -> Term | None:
    if call.roles & (Role.SELECTS | Role.GUARD) or (call.receiver and call.name in ("to", "cuda")):
        return call.argument(0, "device")
    return call.argument(None, "device") if _makes(call) else None


def _makes(call: Event) -> bool:
    return call.term.kind == "torch" and call.name in api.FACTORIES


def _rank_in(device: Term | None) -> str:
    """Return the rank that a value is, through `int(...)`, `f"cuda:{...}"` and `torch.device(...)`."""
    while device and (device := device.sole).parts:
        if device.kind != "template" and callee_name(device) not in ("builtins.int", "torch.device"):
            break
        device = device.parts[-1]
    if device is None:
        return ""
    if callee_name(device) == api.GLOBAL_RANK:
        return api.GLOBAL_RANK if device.event and device.event.is_empty else ""
    key = device.argument(0) if callee_name(device) in ("os.getenv", "os.environ.get") else None
    return api.LOCAL_RANK if key and (key.kind, key.name) == ("text", api.LOCAL_RANK) else ""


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
    if not _is_given_a_tensor(function):
        return False
    # A function that moves its tensors to the GPU takes them from the host.
    if function.having(Role.MOVES) or function.traits & Trait.BACKWARD or not program.is_open(event):
        return False
    callers = list(program.callers(function)) if function.name.startswith("_") or function.is_nested else []
    return not callers or any(map(program.is_open, callers))


def _finding(events: list[Event], message: str, advice: str, severity: Severity = "warning") -> Finding:
    first = events[0]
    labels = [at(event, "" if event is first else "here too", is_fault=True) for event in events]
    name = first.via or "|".join(first.targets) if first.function.is_python else first.name
    subject = first.function.qualified_name, name
    return Finding(at(first), message, advice, labels=labels, severity=severity, subject=subject)


RULE = Rule(
    "hard-coded-device",
    "device",
    "warning",
    "GPU 0 or the current one, where the tensor's is meant",
    PAGE,
    needs=[
        [Role.DEVICE_ZERO | Role.BARE_CUDA | Role.RANK],
        [Role.READS_PROPERTIES | Role.QUERIES | Role.SELECTS, Role.ZERO],
        [Role.READS, Role.IN_PYTHON],
    ],
    check=check,
    leads=lambda functions, program: (),
    is_for_libraries=True,
)
