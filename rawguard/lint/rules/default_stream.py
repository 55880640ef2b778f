"""Work for a caller's tensors or stream goes to a stream that is not ordered with the caller's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from rawguard.lint.api import cpp as api
from rawguard.lint.facts.beside import given_to
from rawguard.lint.facts.cpp.calls import STREAM_IN_CONFIGURATION
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.finding import Finding, Gap, at, few
from rawguard.lint.fixes.includes import is_for_pytorch
from rawguard.lint.fixes.streams import stream_fix
from rawguard.lint.graph.entries import takes_own_tensors, works_for_a_caller
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.search import Path, Search, step_labels
from rawguard.lint.graph.streams import (
    Stream,
    early_read,
    is_companion,
    left_behind,
    null_streams,
    on_unordered_streams,
)
from rawguard.lint.model import Event, File, Function, Term, Trait
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.arrays import library_of

PAGE = """
Work that is not ordered with the stream of its caller:

- A kernel launch or an asynchronous copy with no stream or a null one, or a null passed for a
  `cudaStream_t`, in a function that takes a tensor or a stream, or that an extension's entry point reaches.
  A function has one finding, which labels its launches and the waits, events and copies that go with them.
- A wait, an event, a `cudaMemset` or a `cudaMemcpy` on the default stream, where the launch that it belongs
  with is on PyTorch's current stream or a non-blocking one. If that stream is a parameter, it is a warning.
- A `cudaMemcpy` that reads a caller's tensor, with no wait before it.
- A launch on a pool's stream or a new one, in a function that takes a tensor and waits for nothing.
- In Python, a launch on a caller's tensor that is given `CUstream(0)`.

A plain program may use the default stream throughout, and is left alone. So is a call that only
asks CUB how much room it needs. A launch is a hint if its tensors are of the project's own class, or if the
only sign is that others in its file name a stream. A launch whose configuration is a macro is listed as
a [gap](../linter.md#gaps).

## Why it is bad

PyTorch's side streams, like all non-blocking streams, do not wait for the default stream, nor it for them. On
one, the kernel may read its input before that is written, and the next operator may read its output too
early. A CUDA graph does not capture it.

## Example

```cpp
#include <torch/extension.h>

void clear(torch::Tensor x) {
  clear_kernel<<<blocks(x), 256>>>(x.data_ptr<float>());
}
```

## Use instead

```cpp
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

void clear(torch::Tensor x) {
  clear_kernel<<<blocks(x), 256, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>());
}
```

## Fix

In C++ it [moves the work](../fixes.md#streams) to the function's stream or PyTorch's current one, with the
waits, events and copies that go with it. It is unsafe, because other code may count on the default stream's
order.
"""

_LAUNCHES_OF_A_HABIT = 3
_OUTCOME = "so the work is not ordered with the caller's stream"


def check(function: Function, program: Program) -> Iterator[Finding | Gap]:
    if function.is_python:
        yield from _in_python(function, program)
        return
    takes_tensor, is_library = function.traits & Trait.TAKES_TENSOR, program.is_library(function.path)
    for launch in function.having(Role.LAUNCH) if takes_tensor else ():
        if len(launch.configuration or ()) == 1:
            yield Gap.at(launch, "a macro hides the stream of this launch")
    if not all(map(is_companion, function.having(Role.DEFAULT_STREAM))):
        if works_for_a_caller(function, program):
            yield from program.once(_on_default_stream, function)
        elif takes_tensor or (
            is_library and _only_launches(function) and _has_habit_of_streams(function.file)
        ):
            yield from _as_hints(program.once(_on_default_stream, function))
    elif is_library:
        yield from _left_behind(function, program)
    if takes_tensor and (work := on_unordered_streams(function, program)):
        yield _on_new_stream(work, program)
    if program.bindings_of(function):
        behind = list(_behind(function, program))
        yield from _as_hints(behind) if behind and takes_own_tensors(function) else behind


def _as_hints(findings: list[Finding]) -> Iterator[Finding]:
    return (finding._replace(severity="hint") for finding in findings)


def _behind(entry: Function, program: Program) -> Iterator[Finding]:
    def onward(caller: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
        calls = program.once(_calls, caller)
        return ((call, callee) for call in calls for callee in program.likely_callees(call))

    for reached, path in Search([entry], onward):
        for finding in program.once(_faults, reached):
            way = path.since(Trait.TAKES_TENSOR) if path and not reached.traits & Trait.TAKES_TENSOR else None
            steps = step_labels([way], "{} gets here")
            yield finding._replace(labels=[*steps, *finding.labels]) if steps else finding


def _calls(function: Function, program: Program) -> list[Event]:
    return function.having(Role.CALL)


def _faults(function: Function, program: Program) -> list[Finding]:
    nulls = [_finding(call, [call], call.name, program) for call in program.once(null_streams, function)]
    return [*nulls, *program.once(_on_default_stream, function)]


def _on_default_stream(function: Function, program: Program) -> list[Finding]:
    events = function.having(Role.DEFAULT_STREAM)
    first = next((event for event in events if not is_companion(event)), None)
    return [_finding(first, events, "launch", program)] if first else []


def _finding(first: Event, faults: list[Event], subject: str, program: Program) -> Finding:
    is_launch = first.configuration is not None
    rest = " Move the waits, events and copies that go with it too." if any(map(is_companion, faults)) else ""
    return Finding(
        at(first),
        f"{'this launch' if is_launch else f'`{first.name}`'} is on the default stream, {_OUTCOME}",
        f"Give it {_callers_stream(first.function, program)}.{rest}",
        stream_fix(faults, program),
        [at(event, "on the default stream", is_fault=True) for event in few(faults)],
        subject=(first.function.qualified_name, subject),
    )


def _callers_stream(function: Function, program: Program) -> str:
    if any(each.is_stream for each in function.parameters):
        return "the stream that the function is given"
    if is_for_pytorch(cpp_file(function).syntax, program):
        return "PyTorch's current stream, `c10::cuda::getCurrentCUDAStream()`"
    return "the caller's stream, as a parameter"


def _left_behind(function: Function, program: Program) -> Iterator[Finding]:
    found, read = list(left_behind(function, program)), early_read(function)
    # A copy of a caller's tensor is a fault by itself, and all the rest goes with it.
    faults = function.having(Role.DEFAULT_STREAM) if read else [companion for companion, _, _ in found]
    labels = [at(each, "on the default stream", is_fault=True) for each in few(faults)]
    if found:
        first, work, kind = found[0]
        yield Finding(
            at(first),
            f"`{first.name}` is on the default stream, which is not ordered with the work that it goes with",
            "Put it on the stream of that work. For a blocking copy, use the `Async` form and then wait.",
            stream_fix(faults, program),
            [at(work, "on another stream"), *labels],
            severity="warning" if kind is Stream.GIVEN else None,
            subject=(function.qualified_name, "wait"),
        )
    elif read:
        first, tensor = read
        yield Finding(
            at(first),
            f"`{first.name}` is on the default stream, so it can read `{tensor.name}` before the "
            "caller's stream has written it",
            f"Use the `Async` form on {_callers_stream(function, program)}, and then wait for that stream.",
            stream_fix(faults, program),
            labels,
            subject=(function.qualified_name, "wait"),
        )


def _on_new_stream(work: list[Event], program: Program) -> Finding:
    function = work[0].function
    return Finding(
        at(work[0]),
        f"this is on a stream of its own, and nothing waits, {_OUTCOME}",
        f"Use {_callers_stream(function, program)}, or order the two streams with an event before and after.",
        labels=[at(event, "on a stream of its own", is_fault=True) for event in few(work)],
        subject=(function.qualified_name, "new stream"),
    )


def _in_python(function: Function, program: Program) -> Iterator[Finding]:
    if not function.traits & Trait.TAKES_TENSOR or not program.is_library(function.path):
        return
    launches = [
        call
        for call in function.marked
        if any(map(_may_be_null_stream, given_to(call))) and program.has(call, Role.LAUNCH)
    ]
    if launches:
        is_cupy = any(library_of(each.values[0]) == "cupy" for each in function.parameters)
        current = (
            "cupy.cuda.get_current_stream().ptr" if is_cupy else "torch.cuda.current_stream().cuda_stream"
        )
        yield Finding(
            at(launches[0]),
            f"this launch can be on the default stream, {_OUTCOME}",
            f"Make its stream from `{current}`, in place of 0.",
            labels=[at(launch, "on the default stream", is_fault=True) for launch in few(launches)],
            subject=(function.qualified_name, "launch"),
        )


def _may_be_null_stream(argument: Term) -> bool:
    made = (each.event for each in argument.possible() if each.event and each.name in api.STREAM_HANDLES)
    handles = (call.argument(0) for call in made)
    return any(each is None or (each.sole.kind, each.sole.number) == ("number", 0) for each in handles)


def _only_launches(function: Function) -> bool:
    """One that also allocates, copies or waits sets something up, for which the default stream serves."""
    return (
        not function.is_nested
        and not function.traits & Trait.MACRO
        and all(event.roles & Role.LAUNCH for event in function.having(Role.NEEDS_CONTEXT))
    )


@lru_cache(maxsize=4)
def _has_habit_of_streams(file: File) -> bool:
    launchers = (each for function in file.holding("<<<") for each in function.family)
    launches = [call for each in launchers for call in each.calls if call.configuration is not None]
    named = sum(
        len(call.configuration or ()) > STREAM_IN_CONFIGURATION and not call.roles & Role.DEFAULT_STREAM
        for call in launches
    )
    return named >= _LAUNCHES_OF_A_HABIT


def leads(functions: list[Function], program: Program) -> list[Function]:
    """Each entry point that reaches a fault bears on it, since the one with the shortest way is shown."""
    reached = program.below(
        (each for each in functions if not each.is_python), lambda call: bool(call.roles & Role.CALL)
    )
    return program.above(each for each in reached if program.once(_faults, each))


RULE = Rule(
    "default-stream",
    "device",
    "error",
    "Work on the default stream, in code for tensors or streams",
    PAGE,
    needs=[[Role.BINDS], [Role.DEFAULT_STREAM, Role.ARRAYS | Role.STREAMS], [Role.CREATES, Role.TENSORS]],
    check=check,
    leads=leads,
)
