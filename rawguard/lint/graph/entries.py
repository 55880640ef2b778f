"""How a caller's tensors get to a Python function: up through its callers, to an entry point."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rawguard.lint.api.tables import holds
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.model import MODULE, NESTED, Event, Function, Trait, Variable, passed
from rawguard.lint.roles import Role
from rawguard.lint.values.origins import SAME, Origin, origin_of, origins_given

# Given a call and the origins of what it passes for the parameters followed, this returns the caller's
# parameters to follow. None ends the way there, as at an entry point.
Passes = Callable[[Event, list[Origin]], set[Variable] | None]


_LAUNCHES = Question(Role.LAUNCH)
_FRAMEWORK_TENSOR = r"(?:(?<![\w:])|\b(?:at|torch|stable|ffi)::)I?Tensor|(?:tensor|variable)_list|autograd::"


class Way(NamedTuple):
    start: Function
    calls: list[Event]
    # These parameters of the start are handed on. It is None if `passes` ended the way.
    given: frozenset[Variable] | None


class _State(NamedTuple):
    function: Function
    followed: frozenset[Variable] | None
    is_tensor: bool  # One of the parameters on the way is known to be a tensor.


def ways_in(
    function: Function,
    parameters: set[Variable],
    passes: Passes,
    program: Program,
    *,
    from_backward: bool = False,
) -> Iterator[Way]:
    """Yield each entry point that hands a tensor to one of these parameters, and the calls on the way."""

    def state(holder: Function, followed: set[Variable] | None, *, is_tensor: bool) -> _State:
        return _State(
            holder,
            followed if followed is None else frozenset(followed),
            is_tensor or any(each.is_tensor for each in followed or ()),
        )

    def onward(current: _State, _: Path | None) -> Iterator[tuple[Event, _State]]:
        callee, followed, is_tensor = current
        for call in program.callers(callee) if followed and not callee.traits & Trait.BACKWARD else ():
            outer = passes(call, origins_for(call, callee, followed or frozenset()))
            if outer is None or outer:
                yield call, state(call.function, outer, is_tensor=is_tensor)

    for (reached, followed, is_tensor), path in Search(
        [state(function, parameters, is_tensor=False)], onward
    ):
        is_backward = reached.traits & Trait.BACKWARD
        if followed is None or (from_backward if is_backward else is_tensor and _is_entry(reached, program)):
            yield Way(reached, list(path or ())[::-1], followed)


def origins_for(call: Event, callee: Function, parameters: frozenset[Variable]) -> list[Origin]:
    """Return where a call gets what some variables of its callee hold."""
    given, found = passed(call, callee), []
    for parameter in sorted(parameters, key=lambda each: each.span):
        if parameter in callee.parameters:
            found.append(origin_of(given.get(parameter.name), call))
        elif callee.outer:  # It belongs to the function around the callee.
            found.append(Origin(parameter, SAME))
        else:  # It is the object's own.
            found.append(origin_of(call.receiver or call.callee, call))
    return list(filter(None, found))


def entry_leads(functions: list[Function], program: Program) -> list[Function]:
    """Return the functions whose ways between an entry point and a launch may pass through these.

    In Python a finding starts at the launch, and so lies below. In C++ it starts at the entry point.
    """
    own = [each for each in functions if not each.is_python]
    bound = [
        callee
        for each in functions
        if each.is_python
        for call in each.marked
        for callee in program.callees(call)
        if not callee.is_python
    ]
    launchers = program.below((each for each in functions if each.is_python), _may_pass_a_tensor)
    return [*launchers, *bound, *program.above(each for each in own if program.reaches(_LAUNCHES, each))]


def takes_own_tensors(function: Function) -> bool:
    """Tell whether a C++ function's tensors are of no framework's class.

    A project with a tensor class of its own has its own ways with devices and streams, too.
    """
    types = [each.type for each in function.parameters if each.is_tensor]
    return bool(types) and not any(holds(_FRAMEWORK_TENSOR, each) for each in types)


def works_for_a_caller(function: Function, program: Program) -> bool:
    """Tell whether a C++ function's parameters show that its work belongs on its caller's stream."""
    takes_stream = program.is_library(function.path) and any(each.is_stream for each in function.parameters)
    return takes_stream or (bool(function.traits & Trait.TAKES_TENSOR) and not takes_own_tensors(function))


def _may_pass_a_tensor(call: Event) -> bool:
    """Tell whether a call in Python can be a step on a way in."""
    if not call.function.is_python or not call.roles & (Role.CALL | Role.INDEXED):
        return False
    is_nested = any(target.startswith(NESTED) for target in call.targets)
    return is_nested or any(origins_given(call)) or origin_of(call.receiver or call.callee, call) is not None


def _is_entry(function: Function, program: Program) -> bool:
    if function.is_nested or function.name == MODULE:
        return False
    is_private_class = any(name.startswith("_") for name in function.scope)
    if function.traits & Trait.OPERATOR and is_private_class:
        return not any(program.callers(function))
    runs_a_module = bool(function.scope) and function.name in ("forward", "__call__")
    if function.traits & Trait.OPERATOR or (runs_a_module and not is_private_class):
        return True
    is_public = not function.name.startswith(("_", "test", "bench")) and not is_private_class
    return is_public and all(call.function is function for call in program.callers(function))
