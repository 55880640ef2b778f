"""Finds the stretches of a function that run once for the process, because a static variable or a cache says
so.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import habits
from rawguard.lint.api.python import CACHE_DECORATORS
from rawguard.lint.api.tables import holds
from rawguard.lint.model import MODULE, PER_THREAD, STATIC, Block, Event, Function, Term, Variable
from rawguard.lint.roles import Role

_KEYED = r"(?i)map|set<|vector|array|deque|list|per_?device|mutex"
_FILLS = r"alloc|Alloc|Create|Get|Load"
_SETTERS = ("store", "exchange", "reset", "emplace")
_LOOKUPS = ("find", "count", "contains", "insert")


class Once(NamedTuple):
    span: Span
    is_kept: bool  # What the calls there give is kept, and no mere flag is set.
    keeper: Variable | None = None  # the static variable, in C++

    @property
    def is_per_thread(self) -> bool:
        return self.keeper is not None and PER_THREAD in self.keeper.traits


class _Write(NamedTuple):
    variable: Variable
    event: Event
    is_flag: bool


def stretches_run_once(function: Function) -> Iterator[Once]:
    if function.is_python:
        yield from _of_cache(function)
        yield from _of_globals(function)
    elif any(map(function.file.source.has, ("cuda", "CUDA", "hip_runtime"))) or function.path.endswith(
        (".cu", ".cuh", ".hip")
    ):
        yield from (each for each in _of_statics(function) if not _is_deliberate(each.span, function))
        yield from _of_each_kernel(function)


# Python


def _of_cache(function: Function) -> Iterator[Once]:
    decorators = (each.callee or each for each in function.decorators)
    if not any(each.last_name in CACHE_DECORATORS for each in decorators):
        return
    parameters = [each for each in function.variables.values() if each.is_parameter]
    if any(
        each.is_tensor or each.name == "self" or holds(habits.NAMES_A_DEVICE, each.name)
        for each in parameters
    ):
        return
    yield Once(function.body.span, is_kept=False)
    returns = [event for event in function.events if event.kind == "return"]
    names = {use.term.variable for use in function.uses if use.event in returns}
    stores = (
        event
        for event in function.events
        if event.kind == "store" and event.name == "=" and event.term.variable
    )
    yield from (
        Once(event.statement, is_kept=True)
        for event in (*returns, *(each for each in stores if each.term.variable in names))
    )


def _of_globals(function: Function) -> Iterator[Once]:
    """Yield the blocks that set a `global` variable only for as long as it is unset."""
    for block in function.blocks:
        test = block.test if block.kind == "arm" and not block.is_negated else None
        is_unset = test and (
            (test.kind, test.name) == ("logic", "not") or (test.name == "is" and test.parts[1].kind == "none")
        )
        variable = test.parts[0].variable if test and is_unset and not test.is_named else None
        if variable and STATIC in variable.traits:
            stores = (
                event
                for event in function.events
                if event.kind == "store" and event.term.variable is variable
            )
            if any(block.span.holds(event.start) for event in stores):
                yield Once(block.span, is_kept=True)


# C++


def _serves_all(variable: Variable | None) -> bool:
    """Tell whether a variable is static or global, and has no place for each device."""
    return (
        variable is not None
        and STATIC in variable.traits
        and not variable.is_array
        and not holds(_KEYED, variable.type)
    )


def _of_statics(function: Function) -> Iterator[Once]:
    if not function.name and function.file.source.data[function.body.end :].lstrip().startswith(b"("):
        yield Once(function.body.span, is_kept=True)  # It is a lambda that initialises a global.
    for event in function.events:
        variable = event.term.variable if event.kind == "declare" else None
        is_global = (
            variable
            and function.name == MODULE
            and event.block is function.body
            and not holds(_KEYED, variable.type)
        )
        if is_global or _serves_all(variable):
            yield Once(event.statement, is_kept=True, keeper=variable)
    writes = list(_writes(function))
    for write in writes:
        if span := _span_run_once(write):
            is_kept = any(span.holds(each.event.start) and not each.is_flag for each in writes)
            created = (call for call in function.calls if "Create" in call.name and span.holds(call.start))
            is_filled = any(each.kind == "address" for call in created for each in call.arguments[:1])
            yield Once(span, is_kept or is_filled, write.variable)


def _holder_of(target: Term) -> Variable | None:
    while target.kind == "attribute" and not target.variable:
        target = target.parts[0]
    return target.variable


def _writes(function: Function) -> Iterator[_Write]:
    for event in function.events:
        targets: list[tuple[Term, Term | None]] = []
        if event.kind == "store" and event.name == "=":
            targets = [(event.term, event.value)]
        elif event.receiver and event.name in _SETTERS:
            targets = [(event.receiver, event.argument(0))]
        elif event.name == "call_once":
            targets = [(each, Term("real", "True")) for each in event.arguments[:1]]
        elif holds(_FILLS, event.name):
            targets = [
                (each.parts[0], None)
                for each in event.arguments
                if each.kind == "address" and not each.is_named
            ]
        for target, value in targets:
            if (variable := _holder_of(target)) and _serves_all(variable):
                yield _Write(
                    variable,
                    event,
                    value is not None
                    and (value.name in ("True", "False") or (value.kind, value.number) == ("number", 1)),
                )


def _span_run_once(write: _Write) -> Span | None:
    event = write.event
    if event.name == "call_once":
        return Span(event.end, event.term.end)
    for arm in event.function.blocks:
        if arm.kind == "arm" and arm.test and _tests(arm.test, write.variable):
            if _compares_devices(arm.test):
                return None
            if arm.span.holds(event.start):
                return arm.span
            if arm.leaves and arm.end <= event.start:
                return Span(arm.end, event.statement.end)
    return None


def _tests(condition: Term, variable: Variable) -> bool:
    """Tell whether a condition reads a variable, or a copy of it."""
    for term in condition.written():
        values = [term, *(term.variable.values[:1] if term.variable else ())]
        copies = (
            part for value in values for each in (value, *value.choices) for part in (each, *each.parts[:1])
        )
        if any(variable in (each.variable, each.source and each.source.variable) for each in copies):
            return True
    return False


def _compares_devices(condition: Term) -> bool:
    comparisons = (
        each for each in condition.written() if each.kind == "comparison" and each.name in ("==", "!=")
    )
    for comparison in comparisons:
        is_against_literal = any(
            (not side.is_named and side.kind in ("number", "none")) or side.last_name == "cudaSuccess"
            for side in comparison.parts
        )
        if not is_against_literal and any(
            "dev" in (each.last_name or each.name).lower() for each in comparison.written()
        ):
            return True
    return False


def _is_deliberate(span: Span, function: Function) -> bool:
    """Tell whether the code there visits every device, or gives back what it made."""
    names = " ".join(call.name for each in function.family for call in each.calls if span.holds(call.start))
    loops = (block for block in function.blocks if block.kind == "loop")
    return any(span.holds(loop.start) for loop in loops) or holds(
        r"[sS]et_?[dD]evice|Guard|(?:Malloc|Create).*(?:Free|Destroy)", names
    )


def _of_each_kernel(function: Function) -> Iterator[Once]:
    """Yield the calls that set a kernel's attribute unless a set that serves all devices has that kernel."""
    for call in function.having(Role.CONFIGURES):
        arms = (arm for arm in function.blocks if arm.kind == "arm" and _governs(arm, call))
        for lookup in (each for arm in arms if arm.test for each in arm.test.written() if not each.is_named):
            is_lookup = len(lookup.parts) == 2 and (
                lookup.kind == "index" or (lookup.kind == "method" and lookup.name in _LOOKUPS)
            )
            container = lookup.parts[0].variable if is_lookup else None
            if (
                container
                and STATIC in container.traits
                and call.arguments
                and _kernel(lookup.parts[1]) == _kernel(call.arguments[0])
            ):
                yield Once(Span(call.start, call.statement.end), is_kept=False)


def _governs(arm: Block, event: Event) -> bool:
    return arm.span.holds(event.start) or (arm.leaves and arm.end <= event.start)


def _kernel(term: Term) -> tuple[str, str]:
    term = term.sole.parts[0] if term.sole.kind == "address" else term.sole
    return term.kind, term.name
