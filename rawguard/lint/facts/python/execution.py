"""Which of a Python function's events are sure to run when a module that calls it is imported."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.model import Block, Event, Function, Term
from rawguard.lint.roles import Role

_LAZY = ("iter", "map", "filter", "zip", "enumerate", "chain", "cycle", "islice", "partial")


def sure_events(function: Function) -> list[Event]:
    """Leave out what runs only in a script, only for some of the function's arguments, later, or as a
    fallback.
    """
    events = [event for event in function.marked if not event.roles & (Role.DEFERRED | Role.DECORATES)]
    if not events:
        return events
    exits = [event for event in function.events if event.kind in ("return", "raise")]
    unsure = [Span(event.statement.end, event.block.end) for event in exits]
    unsure += (span for block in function.blocks for span in _unsure_spans(block, function, exits))
    return [event for event in events if not any(start <= event.start < end for start, end in unsure)]


def reads_its_command_line(module: Function) -> bool:
    if not module.is_python or not module.file.source.has("argv"):
        return False
    for term, parent, event in module.uses:
        is_own_name = (
            parent is not None
            and parent.kind == "index"
            and (parent.parts[1].kind, parent.parts[1].number) == ("number", 0)
        )
        if (
            term.last_name == "argv"
            and not is_own_name
            and (parent.kind == "index" if parent else event.kind == "call")
        ):
            probe = event.beside("mention", term, term.span, Role.SCRIPT)
            if not any(
                span.holds(probe.start)
                for block in module.blocks
                for span in _unsure_spans(block, module, [])
            ):
                return True
    return False


def _unsure_spans(block: Block, function: Function, exits: list[Event]) -> Iterator[Span]:
    """Yield what a block makes unsure: itself, the rest of its statement, or the rest of the block around
    that.
    """
    assert block.parent
    statement, test = block.statement, block.test
    returns = [each for each in exits if each.kind == "return" and statement.holds(each.start)]
    after = Span(statement.end, block.parent.end)
    if block.kind == "try" and any(each.block is block for each in returns):
        yield Span(block.end, block.parent.end)
    elif test is None:
        return
    elif block.kind == "case" and _mentions_parameter(test):
        yield block.span
    elif block.kind == "generator" and not _is_consumed(test, function):
        yield Span(block.start, test.parts[0].start)
        yield Span(test.parts[0].end, block.end)
    elif block.kind == "side" or (block.kind == "arm" and not block.is_negated):
        truth = None if _mentions_parameter(test) else _truth(test)
        if _mentions_parameter(test) or truth is block.is_negated:
            yield block.span
        if block.kind == "arm" and (_mentions_parameter(test) or truth):
            yield Span(block.end, statement.end)
            if any(each.block is block for each in exits) if truth else returns:
                yield after


def _mentions_parameter(test: Term) -> bool:
    return any(each.variable and each.variable.is_parameter for each in test.written())


def _truth(test: Term) -> bool | None:
    """Return a condition's value during an import by a process that has not started CUDA, if that
    settles it.
    """
    name = test.last_name or test.name
    if name == "TYPE_CHECKING" or (name == "is_initialized" and "cuda" in (test.callee or test).path):
        return False
    if test.is_named:
        return None
    if test.kind == "logic":
        values, decisive = [_truth(part) for part in test.parts], test.name == "or"
        if test.name == "not":
            return None if values[0] is None else not values[0]
        return decisive if decisive in values else None if None in values else not decisive
    if test.kind == "comparison" and any(part.last_name == "__name__" for part in test.parts):
        is_about_main = any(each.name in ("__main__", "__mp_main__") for each in test.written())
        return test.name in ("!=", "not in", "is not") if is_about_main else None
    return (
        bool(test.number)
        if test.kind == "number"
        else {"True": True, "False": False}.get(name)
        if test.kind == "real"
        else None
    )


def _is_consumed(comprehension: Term, function: Function) -> bool:
    if comprehension.name != "generator_expression":
        return True
    use = next((use for use in function.uses_of(comprehension) if use.term is comprehension), None)
    if use is None or use.parent:
        return use is not None and use.parent is not None and use.parent.kind in ("splat", "other", "index")
    return use.event.name not in _LAZY if use.event.kind == "call" else use.event.kind == "test"
