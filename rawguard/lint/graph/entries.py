"""How a caller's tensors get to a Python function: up through its callers, to an entry point."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rawguard.lint.facts import model
from rawguard.lint.facts.model import Event, Function, Trait
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.search import Path, Search

# Given a call and the arguments that it passes for the parameters followed, the caller's names to follow.
# STRIDED among those ends the way there, as at an entry point.
Passes = Callable[[Event, list[str]], set[str]]
_State = tuple[
    Function, frozenset[str], bool
]  # with the parameters followed, and whether one is a known tensor


def ways_in(
    function: Function, names: set[str], passes: Passes, program: Program, *, from_backward: bool = False
) -> Iterator[tuple[Function, list[Event]]]:
    """Yield each entry point that hands a tensor to one of these parameters, and the calls on the way."""

    def state(holder: Function, followed: set[str], is_tensor: bool) -> _State:
        tensors = (each.name for part in _with_outer(holder) for each in part.parameters if each.is_tensor)
        return holder, frozenset(followed), is_tensor or not followed.isdisjoint(tensors)

    def onward(current: _State, _: Path | None) -> Iterator[tuple[Event, _State]]:
        callee, followed, is_tensor = current
        has_ended = callee.traits & Trait.BACKWARD or model.STRIDED in followed
        for call in () if has_ended else program.callers(callee):
            given = model.passed(call, callee)
            own = {parameter.name for parameter in callee.parameters}
            # A name that is no parameter is that of the function around it, or the object's own.
            arguments = [given.get(name, "") if name in own else name for name in sorted(followed)]
            if outer := passes(call, arguments) - {""}:
                yield call, state(call.function, outer, is_tensor)

    for (reached, followed, is_tensor), path in Search([state(function, names, is_tensor=False)], onward):
        if model.STRIDED in followed or (
            is_tensor and (from_backward if reached.traits & Trait.BACKWARD else _is_entry(reached, program))
        ):
            yield reached, list(path or ())[::-1]


def _with_outer(function: Function) -> list[Function]:
    return [
        each
        for each in function.unit
        if each is function or (function.is_nested and each.plain_name in function.scope)
    ]


def _is_entry(function: Function, program: Program) -> bool:
    if function.is_nested or function.name == model.MODULE:
        return False
    is_private_class = any(name.startswith("_") for name in function.scope)
    if function.traits & Trait.OPERATOR and is_private_class:
        return not any(program.callers(function))
    if function.traits & Trait.OPERATOR or (
        function.name in ("forward", "__call__") and not is_private_class
    ):
        return True
    is_public = not function.name.startswith(("_", "test", "bench")) and not is_private_class
    return is_public and all(call.function is function for call in program.callers(function))
