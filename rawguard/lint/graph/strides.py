"""Where a tensor's strides are looked at: in its function, in a decorator, or in the helpers that get it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from rawguard.lint.api import habits
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.strides import ANY_TENSOR, looks_in, refuses
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.model import Event, Function, Variable, passed
from rawguard.lint.roles import Role
from rawguard.lint.values.origins import SAME, origin_of, origins_given

_HELPER_DEPTH = 2
_REFUSAL_DEPTH = 4

Held = tuple[Function, Variable]  # a tensor, and the function whose parameter it is


def own_looks(function: Function, program: Program) -> dict[Variable, list[Event]]:
    return program.once(_looks, function)


def receivers(function: Function, tensor: Variable, program: Program) -> Iterator[tuple[Event, Held]]:
    """Yield each call that hands a tensor on as it is, with the parameter that takes it."""
    for call in program.once(_handed_on, function).get(tensor, ()):
        for callee in program.likely_callees(call):
            yield from ((call, (callee, own)) for own in _taking(call, callee, tensor))


def _looks(function: Function, program: Program) -> dict[Variable, list[Event]]:
    return looks_in(function)


def _handed_on(function: Function, program: Program) -> dict[Variable, list[Event]]:
    """Return, for each parameter, the calls of the project's functions that are given it in any form."""
    calls: dict[Variable, list[Event]] = {}
    for call in function.having(Role.CALL | Role.INDEXED):
        for parameter in {origin.parameter for origin in origins_given(call)}:
            calls.setdefault(parameter, []).append(call)
    return calls


def looks_at(function: Function, tensor: Variable, program: Program, depth: int = _HELPER_DEPTH) -> bool:
    """Tell whether a function, its decorator or a helper checks, reads or resets a tensor's strides."""
    if not own_looks(function, program).keys().isdisjoint((tensor, ANY_TENSOR)):
        return True
    if depth and _decorator_that_looks(function, tensor, program):
        return True
    calls = program.once(_handed_on, function).get(tensor, ()) if depth else ()
    helpers = (
        (callee, own)
        for call in calls
        for callee in program.callees(call)
        for own in _taking(call, callee, tensor)
    )
    return any(
        looks_at(helper, own, program, depth - 1) and not _only_serves_its_kernel(helper, own, program)
        for helper, own in helpers
    )


def _only_serves_its_kernel(helper: Function, tensor: Variable, program: Program) -> bool:
    """Tell whether a helper only reads strides for a launch of its own, which does nothing for any other."""
    looks = own_looks(helper, program).get(tensor, ())
    only_reads = bool(looks) and all(look.name == "stride" and not refuses(look) for look in looks)
    return only_reads and bool(helper.having(Role.LAUNCH | Role.INDEXED))


def _decorator_that_looks(function: Function, tensor: Variable, program: Program) -> Event | None:
    for decorator in function.having(Role.DECORATES):
        wrappers = [each for callee in program.callees(decorator) for each in callee.family]
        calls = (call for each in wrappers for call in each.having(Role.CALL))
        helpers = (helper for call in calls for helper in program.callees(call))
        if any(own_looks(each, program) for each in chain(wrappers, helpers)):
            return None if _is_exempt(tensor, function) else decorator
    return None


def _is_exempt(tensor: Variable, function: Function) -> bool:
    """Tell whether a decorator is told to leave a parameter alone, as by `skip=["x"]`."""
    options = (option for decorator in function.decorators for option in decorator.keywords)
    listed = (each for key, value in options if holds(habits.EXEMPTS, key) for each in value.written())
    return any((each.kind, each.name) == ("text", tensor.name) for each in listed)


def _taking(call: Event, callee: Function, tensor: Variable) -> list[Variable]:
    given = passed(call, callee)
    return [each for each in callee.parameters if origin_of(given.get(each.name), call) == (tensor, SAME)]


def way_to_refusal(start: Function, given: Variable, program: Program) -> Path | None:
    """Return the way to a check that a tensor is dense, if nothing looks at its strides before."""

    def onward(state: Held, path: Path | None) -> Iterator[tuple[Event, Held]]:
        look = _first_look(*state, program)
        for call, held in receivers(*state, program) if path is None or path.length < _REFUSAL_DEPTH else ():
            if look is None or call.term.end <= look.start:
                yield call, held

    for (function, tensor), path in Search([(start, given)], onward):
        look = _first_look(function, tensor, program)
        if look and look in own_looks(function, program).get(tensor, ()) and refuses(look):
            return Path(look, path)
    return None


def _first_look(function: Function, tensor: Variable, program: Program) -> Event | None:
    looks = own_looks(function, program)
    own = (*looks.get(tensor, ()), *looks.get(ANY_TENSOR, ()))
    first = min(own, key=lambda look: look.start, default=None)
    return _decorator_that_looks(function, tensor, program) or first
