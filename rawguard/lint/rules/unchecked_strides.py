"""A tensor reaches a kernel as a bare pointer, and nothing looks at its strides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.strides import ANY_TENSOR, strides_read_in
from rawguard.lint.finding import Finding, at, few
from rawguard.lint.graph.entries import entry_leads, ways_in
from rawguard.lint.graph.program import Binding, Program, Question
from rawguard.lint.graph.search import Path, Search, steps_of
from rawguard.lint.model import Event, Function, Variable, passed
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.origins import BESIDE, POINTER, SAME, STRIDED, Origin, origin_of, origins_given

PAGE = """
A caller's tensor that reaches a kernel as a bare pointer, with nothing on the way that makes it
contiguous, checks it or reads its strides. The way is followed through Python and into C++,
from an entry point, a `backward`, or a caller that transposes or expands the tensor. A contiguous copy
under another name does nothing for the original.

It is a hint, because source cannot tell such a function from one whose callers only ever pass
contiguous tensors. `rawguard.testing.check_call` can.

## Why it is bad

A transposed, sliced or expanded tensor has the same pointer and shape as a contiguous one. The kernel
reads the wrong elements, and nothing raises.

## Example

```cpp
void negate(torch::Tensor x) {
  negate_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("negate", &negate); }
```

```python
import triton


@triton.jit
def _negate(x, count): ...


def negate(x):
    _negate[(1,)](x, x.numel())
```

## Use instead

```cpp
void negate(torch::Tensor x) {
  TORCH_CHECK(x.is_contiguous());
  negate_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("negate", &negate); }
```

```python
import triton


@triton.jit
def _negate(x, count, step): ...


def negate(x):
    _negate[(1,)](x, x.numel(), x.stride(0))
```
"""

_LAUNCHES = Question(Role.LAUNCH)
_MOST_WAYS = 4
_HELPER_DEPTH = 2


def check(function: Function, program: Program) -> Iterator[Finding]:
    if function.is_python:
        yield from _in_python(function, program)
    for binding in program.bindings_of(function):
        tensors = (each for each in function.parameters if each.is_tensor and each.name)
        bare = {each: paths for each in tensors if (paths := list(_bare_uses_from(function, each, program)))}
        if bare := {
            each: paths for each, paths in bare.items() if not _is_checked_in_python(binding, each, program)
        }:
            uses = {each: [path.event for path in paths] for each, paths in bare.items()}
            yield _finding(function, uses, steps_of(path.before for paths in bare.values() for path in paths))


def _read(function: Function, program: Program) -> set[Variable]:
    return strides_read_in(function)


def _handed_on(function: Function, program: Program) -> dict[Variable, list[Event]]:
    """Return, for each parameter, the calls of the project's functions that are given it in any form."""
    calls: dict[Variable, list[Event]] = {}
    for call in function.having(Role.CALL | Role.INDEXED):
        for parameter in {origin.parameter for origin in origins_given(call)}:
            calls.setdefault(parameter, []).append(call)
    return calls


def _looks_at(function: Function, tensor: Variable, program: Program, depth: int = _HELPER_DEPTH) -> bool:
    """Tell whether a function, its decorator or a helper checks, reads or resets a tensor's strides."""
    if not program.once(_read, function).isdisjoint((tensor, ANY_TENSOR)):
        return True
    if depth and any(_decorator_looks(event, program) for event in function.having(Role.DECORATES)):
        return True
    calls = program.once(_handed_on, function).get(tensor, ()) if depth else ()
    receivers = (
        (callee, own)
        for call in calls
        for callee in program.callees(call)
        for own in _receivers(call, callee, tensor)
    )
    return any(_looks_at(callee, own, program, depth - 1) for callee, own in receivers)


def _decorator_looks(decorator: Event, program: Program) -> bool:
    wrappers = [each for callee in program.callees(decorator) for each in callee.family]
    helpers = (
        helper for each in wrappers for call in each.having(Role.CALL) for helper in program.callees(call)
    )
    return any(program.once(_read, each) for group in (wrappers, helpers) for each in group)


def _receivers(call: Event, callee: Function, tensor: Variable) -> list[Variable]:
    given = passed(call, callee)
    return [each for each in callee.parameters if origin_of(given.get(each.name), call) == (tensor, SAME)]


# From a binding, down to the launches


def _bare_uses_from(entry: Function, tensor: Variable, program: Program) -> Iterator[Path]:
    def onward(
        state: tuple[Function, Variable], _: Path | None
    ) -> Iterator[tuple[Event, tuple[Function, Variable]]]:
        function, followed = state
        for call in program.once(_handed_on, function).get(followed, ()):
            for callee in program.likely_callees(call):
                fresh = (
                    own for own in _receivers(call, callee, followed) if not _looks_at(callee, own, program)
                )
                yield from ((call, (callee, own)) for own in fresh)

    for (function, followed), path in Search(
        [] if _looks_at(entry, tensor, program) else [(entry, tensor)], onward
    ):
        yield from (Path(event, path) for event in program.once(_pointer_uses, function).get(followed, ()))


def _pointer_uses(function: Function, program: Program) -> dict[Variable, list[Event]]:
    """Return where each tensor's address goes to a launch, or into the parameters of one."""
    uses: dict[Variable, list[Event]] = {}
    for event in function.events:
        if event.kind == "store" and event.term.kind == "attribute" and event.value:
            named = (
                each
                for each in event.value.written()
                if each.kind == "method" and each.name.endswith("data_ptr")
            )
            stored = [(origin_of(each, event), each.parts[0]) for each in named if not each.is_named]
            for origin, tensor in stored:
                if origin and origin.how == POINTER and program.summary_of(_LAUNCHES, function):
                    uses.setdefault(origin.parameter, []).append(
                        event.beside("mention", tensor, tensor.span, 0)
                    )
        elif event.roles and (
            given := {each.parameter for each in origins_given(event) if each.how == POINTER}
        ):
            for parameter in given if program.summary(_LAUNCHES, event) else ():
                uses.setdefault(parameter, []).append(event)
    return {parameter: sorted(events, key=lambda event: event.start) for parameter, events in uses.items()}


def _is_checked_in_python(binding: Binding, tensor: Variable, program: Program) -> bool:
    def is_checked(call: Event) -> bool:
        origin = origin_of(passed(call, binding.function).get(tensor.name), call)
        bare = _still_bare(call, [origin] if origin else [], program)
        return not bare or not any(_ways_in(call.function, bare, program))

    calls = list(program.python_callers(binding))
    return bool(calls) and all(map(is_checked, calls))


# From a launch in Python, up to an entry point


def _ways_in(
    function: Function, tensors: set[Variable], program: Program
) -> Iterator[tuple[Function, list[Event]]]:
    """A gradient is often an expanded or transposed view, so `backward` is a way in too."""

    def passes(call: Event, origins: list[Origin]) -> set[Variable] | None:
        # A view that the caller makes is not contiguous, whatever the caller was given.
        views = {origin.parameter for origin in origins if origin.how == STRIDED}
        return None if views - program.once(_read, call.function) else _still_bare(call, origins, program)

    return ways_in(function, tensors, passes, program, from_backward=True)


def _still_bare(call: Event, origins: Iterable[Origin], program: Program) -> set[Variable]:
    tensors = {origin.parameter for origin in origins if origin.how != BESIDE}
    return {tensor for tensor in tensors if not _looks_at(call.function, tensor, program)}


def _in_python(function: Function, program: Program) -> Iterator[Finding]:
    uses: dict[Variable, list[Event]] = {}
    for call in (
        sorted(function.calls, key=lambda call: call.start) if program.is_library(function.path) else ()
    ):
        if _drops_strides(call, program):
            given = list(origins_given(call))
        else:
            given = (
                []
                if holds(api.HOLDS_POINTER, call.name) or call.name in api.DULL_METHODS
                else [each for each in origins_given(call) if each.how == POINTER]
            )
            given = [] if given and any(each.is_python for each in program.callees(call)) else given
        for tensor in sorted(_still_bare(call, given, program), key=lambda each: each.name):
            uses.setdefault(tensor, []).append(call)
    ways = {tensor: list(islice(_ways_in(function, {tensor}, program), _MOST_WAYS)) for tensor in uses}
    if uses := {tensor: events for tensor, events in uses.items() if ways[tensor]}:
        calls = [call for tensor in uses for _, way in ways[tensor] for call in way]
        yield _finding(next(iter(uses.values()))[0], uses, calls)


def _drops_strides(call: Event, program: Program) -> bool:
    """Triton's and CuPy's kernels get a tensor's pointer alone. CuTe's and cuTile's get its strides too."""
    if not call.roles & (Role.LAUNCH | Role.INDEXED):
        return False
    is_compiled = call.roles & (Role.COMPILED | Role.HANDS_ON_STREAM) or call.function.having(Role.COMPILES)
    return "cupy" in call.via or (not call.via and not is_compiled and program.has(call, Role.LAUNCH))


def _finding(seat: Event | Function, uses: dict[Variable, list[Event]], calls: list[Event]) -> Finding:
    function, names = seat.function if isinstance(seat, Event) else seat, [tensor.name for tensor in uses]
    labels = [at(call, f"{call.function.title} passes it on here") for call in dict.fromkeys(calls)]
    for tensor, events in uses.items():
        labels += [at(use, f"`{tensor.name}` is a bare pointer here", is_fault=True) for use in few(events)]
    return Finding(
        at(seat),
        f"nothing looks at the strides of {', '.join(f'`{name}`' for name in names)} on the way to a "
        "kernel, so a transposed or sliced tensor gives wrong results",
        f"Call `{names[0]}.contiguous()`, check `is_contiguous()`, or pass its strides to the kernel.",
        labels=labels,
        subject=(function.qualified_name, "strides"),
    )


RULE = Rule(
    "unchecked-strides",
    "kernel",
    "hint",
    "A tensor reaches a kernel with no look at its strides",
    PAGE,
    needs=[[Role.BINDS], [Role.LAUNCH | Role.TAKES_POINTERS, Role.IN_PYTHON]],
    check=check,
    leads=entry_leads,
    is_for_libraries=True,
)
