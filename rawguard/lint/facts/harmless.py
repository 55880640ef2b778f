"""Tells the raw calls that are seen to do no harm. In a project with no wrappers, those are hints."""

from __future__ import annotations

from itertools import takewhile

from rawguard.lint.api import habits
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.restores import is_on_own_thread
from rawguard.lint.model import STATIC, UNPACKED, Event, Function, Term, Use, per_function
from rawguard.lint.roles import Role

_QUERIES = Role.READS | Role.QUERIES | Role.CREATES


def prepares_thread(selection: Event) -> bool:
    """Tell whether a new thread selects its one device, and so has no caller that it could surprise."""
    own_blocks = takewhile(lambda block: block.kind != "lambda", selection.block.outward())
    return all(block.kind != "loop" for block in own_blocks) and is_on_own_thread(selection)


def only_queries(read: Event) -> bool:
    """Tell whether the index that a call reads is used, and only for a query or a key."""
    uses = _uses_of_answer(read)
    targets = (each.parts[0] for each in read.arguments if each.kind == "address")
    if not uses or not all(_is_part_of_local(target, read.function) for target in targets):
        return False
    return not any(_leaves(use) or _may_select(use) for use in uses)


def handles_failure(count: Event) -> bool:
    """Tell whether the code that counts devices minds the error, or goes on to need a GPU anyway."""
    if count.is_within("try") or _is_status_read(count) or _starts_at_zero(count):
        return True
    # CuPy raises, which is wrong only where the count may be meant to say that there is no GPU.
    uses = _uses_of_answer(count) if count.name == "getDeviceCount" else []
    return bool(uses) and not any(_leaves(use) or _tests_for_none(use) for use in uses)


def _starts_at_zero(count: Event) -> bool:
    """Tell whether C++ counts into a variable that holds 0, which is the right answer if the call fails."""
    targets = (each.parts[0] for each in count.arguments if each.kind == "address")
    firsts = (each.variable.values[0] for each in targets if each.variable and each.variable.values)
    return any((first.kind, first.number) == ("number", 0) for first in firsts)


def _is_status_read(call: Event) -> bool:
    if not call.function.is_python:
        uses = call.function.uses_of(call.term)
        return any(use.parent or not (_only_names(use) or use.event.kind == "evaluate") for use in uses)
    uses = _results(call.function.outermost).get((call, "status"), [])
    is_checked_at_once = call.holder is not None and holds(habits.CHECKS_STATUS, call.holder.name)
    return is_checked_at_once or not all(map(_only_names, uses))


def _uses_of_answer(call: Event) -> list[Use]:
    uses = _results(call.function.outermost).get((call, "answer"), [])
    return [use for use in uses if not _only_names(use) and use.event is not call]


@per_function
def _results(function: Function) -> dict[tuple[Event, str], list[Use]]:
    """Return where the answer and the status of each call are written."""
    found: dict[tuple[Event, str], list[Use]] = {}
    for use in (use for each in function.family for use in each.uses):
        values = use.term.possible() if isinstance(use.term.options, list) else [use.term]
        for key in filter(None, {_result_in(value, is_python=function.is_python) for value in values}):
            found.setdefault(key, []).append(use)
    return found


def _result_in(value: Term, *, is_python: bool) -> tuple[Event, str] | None:
    """C stores an answer through a pointer, CuPy returns it, and cuda-python returns it after a status."""
    call = value.parts[0].event if value.kind in ("filled", "index") else value.event
    if call is None or not (is_python or value.kind == "filled"):
        return None
    is_status = value.kind == "index" and (value.parts[-1].kind, value.parts[-1].number) == ("number", 0)
    return call, "status" if is_status else "answer"


def _only_names(use: Use) -> bool:
    """Tell whether a use only puts a value into a local variable, whose own uses stand for it."""
    if use.parent:
        return use.parent.kind == "index" and UNPACKED in use.parent.traits
    return use.event.kind in ("store", "declare") and _is_local(use.event.term, use.event.function)


def _is_local(target: Term, function: Function) -> bool:
    variable = target.variable
    if variable is None or STATIC in variable.traits or "." in variable.name:
        return False
    return function.outermost.body.span.holds(variable.span.start)


def _is_part_of_local(target: Term, function: Function) -> bool:
    return _is_local(next((each for each in target.written() if each.variable), target), function)


def _only_looks_up(use: Use) -> bool:
    """Tell whether a value is compared, or is the `key` of `table[key]` or of `&table[key]`."""
    if use.parent is None:
        return False
    is_element = use.parent.kind == "index" or use.parent.at < 0
    return use.parent.kind == "comparison" or (is_element and use.parent.parts[0] is not use.term)


def _leaves(use: Use) -> bool:
    """Tell whether a value is returned or kept, for a purpose that is out of sight."""
    event = use.event
    if _only_looks_up(use):
        return False
    if event.kind in ("store", "declare"):
        return not _is_part_of_local(event.term, event.function)
    return event.kind in ("return", "yield")


def _may_select(use: Use) -> bool:
    call = use.event
    if call.kind != "call" or _only_looks_up(use) or call.roles & _QUERIES:
        return False
    is_selection = call.roles & Role.ANY_SELECTION or holds(habits.SWITCHES, call.name)
    return bool(is_selection) or not holds(habits.ONLY_ASKS, call.name)


def _tests_for_none(use: Use) -> bool:
    if use.parent is None:
        return use.event.kind == "test" or use.event.name == "bool"
    is_with_none = any(each.kind == "number" and each.number < 2 for each in use.parent.parts)
    return use.parent.kind == "logic" or (use.parent.kind == "comparison" and is_with_none)
