"""Work for a caller's tensors or stream goes to the default stream."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp.calls import STREAM_IN_CONFIGURATION
from rawguard.lint.facts.cpp.streams import is_default_stream, is_null, may_be_several
from rawguard.lint.finding import Finding, Fix, Gap, at, few
from rawguard.lint.fixes.streams import current_stream_for
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.graph.search import Path, Search, step_labels
from rawguard.lint.model import Event, File, Function, Trait, passed
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A kernel launch or an asynchronous copy with no stream or a null one, or a null passed for a
`cudaStream_t`, in a function that takes a tensor or a stream, or that an extension's entry point reaches.
A function has one finding, which labels its launches. Any other launch gets a warning if most of those in
its file name a stream.

A plain program may use the default stream throughout, and is left alone. So is a call that only
asks CUB how much room it needs. A launch whose configuration is a macro is listed as a
[gap](../linter.md#gaps).

## Why it is bad

PyTorch's side streams do not wait for the default stream, nor it for them. On one, the kernel may read
its input before that is written, and the next operator may read its output too early. A CUDA graph
does not capture it.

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

Passes the function's stream parameter or, in a file that includes PyTorch, the current stream. It is
unsafe, because other code may count on the default stream's order.
"""

_USES_STREAM = Question(Role.LAUNCH | Role.NEEDS_CONTEXT)
_NULLS_OF_A_QUERY = 4
_QUERY = r"(?:_|(?=[A-Z]))(?i:bytes|size)$"
_FOR_THE_HOST = r"(?i)cpu|host|<false>"
_LAUNCHES_OF_A_HABIT = 3
_OUTCOME = (
    "the default stream, so the work is not ordered with the caller's stream, and escapes graph capture"
)


def check(function: Function, program: Program) -> Iterator[Finding | Gap]:
    for launch in function.having(Role.LAUNCH) if function.traits & Trait.TAKES_TENSOR else ():
        if len(launch.configuration or ()) == 1:
            yield Gap.at(launch, "a macro hides the stream of this launch")
    if events := function.having(Role.DEFAULT_STREAM):
        is_library = program.is_library(function.path)
        if function.traits & Trait.TAKES_TENSOR or (
            is_library and any(each.is_stream for each in function.parameters)
        ):
            yield _finding(events, None)
        elif is_library and _only_launches(function) and _mostly_names_streams(function.file):
            yield _finding(events, None)._replace(severity="warning")
    if program.bindings_of(function):
        yield from _behind(function, program)


def _behind(entry: Function, program: Program) -> Iterator[Finding]:
    def onward(caller: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
        return (
            (call, callee) for call in program.once(_calls, caller) for callee in program.likely_callees(call)
        )

    for reached, path in Search([entry], onward):
        for finding in program.once(_faults, reached):
            way = path.since(Trait.TAKES_TENSOR) if path and not reached.traits & Trait.TAKES_TENSOR else None
            steps = step_labels([way], "{} gets here")
            yield finding._replace(labels=[*steps, *finding.labels]) if steps else finding


def _calls(function: Function, program: Program) -> list[Event]:
    return function.having(Role.CALL)


def _faults(function: Function, program: Program) -> list[Finding]:
    nulls = ((call, _null_stream(call, program)) for call in function.having(Role.CALL))
    findings = [_finding([call], position) for call, position in nulls if position is not None]
    events = function.having(Role.DEFAULT_STREAM)
    return [*findings, _finding(events, None)] if events else findings


def _only_launches(function: Function) -> bool:
    """One that also allocates, copies or waits sets something up, for which the default stream serves."""
    return (
        not function.is_nested
        and not function.traits & Trait.MACRO
        and all(event.roles & Role.LAUNCH for event in function.having(Role.NEEDS_CONTEXT))
    )


@lru_cache(maxsize=4)
def _mostly_names_streams(file: File) -> bool:
    launchers = (each for function in file.holding("<<<") for each in function.family)
    launches = [call for each in launchers for call in each.calls if call.configuration is not None]
    named = sum(
        len(call.configuration or ()) > STREAM_IN_CONFIGURATION and not call.roles & Role.DEFAULT_STREAM
        for call in launches
    )
    return named >= _LAUNCHES_OF_A_HABIT and 2 * named > len(launches)


def _null_stream(call: Event, program: Program) -> int | None:
    """Return the position of the stream parameter for which a call gives a null, itself or by default."""
    nulls = sum(is_null(each) for each in call.arguments if not each.is_named)
    if nulls >= _NULLS_OF_A_QUERY or holds(_QUERY, call.name):
        return None  # It only asks how much room the work needs.
    is_for_host = holds(_FOR_THE_HOST, f"{call.name}<{call.callee.type}>") if call.callee else True
    for callee in program.likely_callees(call)[:1] if call.kind == "call" else ():
        given = passed(call, callee)
        for position, parameter in enumerate(callee.parameters):
            value = (
                given.get(
                    parameter.name, None if any(map(may_be_several, call.arguments)) else parameter.default
                )
                if parameter.is_stream
                else None
            )
            if value and is_default_stream(value) and not (is_for_host and parameter.name in given):
                is_used = callee.having(Role.LAUNCH) or any(
                    use.term.parameter is parameter for use in callee.uses if use.event.roles
                )
                return position if is_used and program.summary_of(_USES_STREAM, callee) else None
    return None


def _finding(events: list[Event], position: int | None) -> Finding:
    """`position` is that of the stream among the arguments, if the one event calls the project's function."""
    first = events[0]
    is_launch = position is None and first.roles & Role.LAUNCH
    return Finding(
        at(first),
        f"this launch is on {_OUTCOME}" if is_launch else f"`{first.name}` is given {_OUTCOME}",
        "Give it the current stream: `c10::cuda::getCurrentCUDAStream()` in PyTorch.",
        Fix.joined([current_stream_for(event, position) for event in events]),
        [at(event, "on the default stream", is_fault=True) for event in few(events)],
        subject=(first.function.qualified_name, "launch" if position is None else first.name),
    )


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
    needs=[[Role.BINDS], [Role.DEFAULT_STREAM, Role.ARRAYS | Role.STREAMS]],
    check=check,
    leads=leads,
)
