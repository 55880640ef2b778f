from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import Event, Function, Trait, origin
from rawguard.lint.finding import Finding
from rawguard.lint.graph.entries import ways_in
from rawguard.lint.graph.program import Program, Question, is_python
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.rules.unguarded_launch.cpp_fix import cpp_guard

_RULE = "unguarded-launch"
_LAUNCHES = Question(Role.LAUNCH, minds_guards=True)
# A project with a tensor class of its own has its own ways with devices, too.
_FRAMEWORK_TENSOR = re.compile(r"(?:(?<![\w:])|\b(?:at|torch|stable|ffi)::)I?Tensor")
_OTHER_HARDWARE = re.compile(r"(?i)(?<![a-z])(?:ascend|npu|xpu|hpu|tpu|mlu|mps|cpu)(?![a-z])")
_MAX_CALLERS = 6
_OUTCOME = "with no device guard, so the work runs on the current device even if the tensors are on another"


def check(function: Function, program: Program) -> Iterator[Finding]:
    if not is_python(function.path):
        for binding, entry in program.entry_points(function):
            if launches := list(_launches_from(entry, program)):
                yield _of_entry(binding, entry, launches, program)
    elif function.having(Role.LAUNCH | Role.INDEXED | Role.HANDS_ON_STREAM) and program.is_library(
        function.path
    ):
        yield from _in_python(function, program)


def _launches_from(entry: Function, program: Program) -> Iterator[Path]:
    launches = partial(program.reaches, _LAUNCHES)

    def onward(function: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
        for call in program.unguarded(function):
            for candidates in program.targets(call) if call.roles & Role.CALL else ():
                yield from ((call, callee) for callee in candidates if all(map(launches, candidates)))

    for function, path in Search([entry] if launches(entry) else [], onward):
        yield from (
            Path(event, path) for event in program.unguarded(function) if program.has(event, Role.LAUNCH)
        )


def _of_entry(binding: Event, entry: Function, launches: list[Path], program: Program) -> Finding:
    labels = [program.label(binding, "bound here")]
    calls = list(islice(program.python_callers(binding, entry), _MAX_CALLERS))
    unguarded = [call for call in calls if program.is_open(call) and _may_be_unguarded(call, program)]
    labels += [
        program.label(call, "called from Python with no guard")
        for call in unguarded
        if not call.function.traits & Trait.BACKWARD
    ]
    labels += program.steps((launch.before for launch in launches), "{} gets here with no guard")
    labels += [program.label(launch.event, "launched here", is_fault=True) for launch in launches]
    guard = cpp_guard(program.file(entry), entry)
    types = [each.type for each in entry.parameters if each.is_tensor]
    return Finding(
        _RULE,
        entry.span,
        f"{entry.title if entry.plain_name else 'this bound lambda'} launches {_OUTCOME}",
        f"Start it with a guard, such as `{guard.statement}`. "
        "A guard of the project's own goes under `guards` in the config.",
        guard.fix,
        tuple(labels),
        "takes a tensor, and has no guard",
        "warning" if types and not any(map(_FRAMEWORK_TENSOR.search, types)) else None,
        file=program.home(entry),
        subject=(entry.qualified_name, entry.plain_name or binding.arguments[0]),
        is_excused=0 < len(calls) < _MAX_CALLERS and not unguarded,
    )


def _may_be_unguarded(call: Event, program: Program) -> bool:
    """Tell whether a Python function has no caller, or one that does not guard it."""
    callers = program.callers
    return not any(callers(call.function)) or any(map(program.is_open, callers(call.function)))


def _in_python(function: Function, program: Program) -> Iterator[Finding]:
    def passes(call: Event, arguments: list[str]) -> set[str]:
        return set(map(origin, arguments)) if program.is_open(call) else set()

    if _OTHER_HARDWARE.search(f"{function.path[len(program.root) :]} {function.name}"):
        return
    launches = [event for event in program.unguarded(function) if program.has(event, Role.LAUNCH)]
    launches = [launch for launch in launches if any(map(origin, launch.arguments))]
    names = {origin(argument) for launch in launches for argument in launch.arguments} - {""}
    if launches and (way := next(ways_in(function, names, passes, program), None)):
        from rawguard.lint.rules.unguarded_launch.python_fix import python_guard

        entry, calls = way
        labels = [program.label(entry, "takes a tensor, and has no guard")]
        labels += [program.label(call, f"{call.function.title} gets here with no guard") for call in calls]
        labels += [program.label(launch, "launched here", is_fault=True) for launch in launches]
        yield Finding(
            _RULE,
            launches[0].span,
            f"{function.title} launches {_OUTCOME}",
            "Launch under `with torch.cuda.device_of(tensor):`. A context manager or decorator from another "
            "project goes under `guards` in the config.",
            python_guard(program.file(function), launches),
            tuple(labels),
            "launched here",
            "warning",
            program.home(function),
            (function.qualified_name, function.plain_name),
        )
