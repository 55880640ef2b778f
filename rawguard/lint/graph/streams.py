"""Which stream a C++ function's work goes to, and what is left unordered with that work."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from rawguard.lint.api import cpp as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.beside import beside
from rawguard.lint.facts.cpp.calls import STREAM_IN_CONFIGURATION, row_of
from rawguard.lint.facts.cpp.streams import is_default_stream, is_null, is_stream, may_be_several
from rawguard.lint.graph.entries import takes_own_tensors
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.model import Event, Function, Term, Trait, Variable, passed
from rawguard.lint.roles import Role

_USES_STREAM = Question(Role.LAUNCH | Role.NEEDS_CONTEXT)
_LAUNCHES = Question(Role.LAUNCH, depth=3)
_READS_STREAM = Question(Role.READS_STREAM, Role.ONLY_ORDERS, depth=3)
_NULLS_OF_A_QUERY = 4
_FOR_THE_HOST = r"(?i)cpu|host|<false>"


class Stream(Enum):
    """The kinds of stream that may not wait for the default one."""

    CURRENT = auto()  # PyTorch's
    GIVEN = auto()  # a parameter
    NEW = auto()  # from a pool, or created as non-blocking


def is_companion(event: Event) -> bool:
    """Tell whether a call is a wait, an event or a blocking copy, which only goes with other work."""
    row = row_of(event)
    return row is not None and row.is_companion


def stream_of(work: Event) -> Term | None:
    """Return the stream that a launch or a call is given."""
    if work.configuration is not None:
        return next(iter(work.configuration[STREAM_IN_CONFIGURATION:]), None)
    return next(filter(is_stream, reversed(work.arguments)), None)


def kind_of(stream: Term) -> Stream | None:
    value = stream.sole
    if (value.kind, value.name) == ("method", "stream"):
        return kind_of(value.parts[0])
    if value.parameter:
        return Stream.GIVEN if value.parameter.is_stream else None
    maker = value.parts[0].event if value.kind == "filled" else value.event
    if maker is None or maker.name in api.DEFAULT_STREAMS:
        return None
    is_non_blocking = any(each.last_name.endswith("StreamNonBlocking") for each in maker.arguments)
    if maker.roles & Role.CREATES and (is_non_blocking or maker.name == api.POOLED_STREAM):
        return Stream.NEW
    return Stream.CURRENT if maker.name in api.CURRENT_STREAMS else None


def on_named_streams(function: Function) -> list[Event]:
    launches = function.having(Role.LAUNCH | Role.HANDS_ON_STREAM)
    return [each for each in launches if not each.roles & Role.DEFAULT_STREAM and stream_of(each)]


def null_streams(function: Function, program: Program) -> dict[Event, int]:
    """Return the calls that give one of the project's functions a null stream, each with its position."""
    positions = ((call, _null_stream(call, program)) for call in function.having(Role.CALL))
    return {call: position for call, position in positions if position is not None}


def _null_stream(call: Event, program: Program) -> int | None:
    nulls = sum(is_null(each) for each in call.arguments if not each.is_named)
    if call.kind != "call" or nulls >= _NULLS_OF_A_QUERY or holds(api.ASKS_FOR_ROOM, call.name):
        return None
    is_for_host = holds(_FOR_THE_HOST, f"{call.name}<{call.callee.type}>") if call.callee else True
    for callee in program.likely_callees(call)[:1]:
        given = passed(call, callee)
        for position, parameter in enumerate(callee.parameters):
            if not parameter.is_stream or (is_for_host and parameter.name in given):
                continue
            default = None if any(map(may_be_several, call.arguments)) else parameter.default
            if (value := given.get(parameter.name, default)) and is_default_stream(value):
                uses = (use.term.parameter for use in callee.uses if use.event.roles)
                is_used = callee.having(Role.LAUNCH) or parameter in uses
                return position if is_used and program.summary_of(_USES_STREAM, callee) else None
    return None


def left_behind(function: Function, program: Program) -> Iterator[tuple[Event, Event, Stream]]:
    """Yield each companion on the default stream that belongs with work on another, and that work."""
    companions = [each for each in function.having(Role.DEFAULT_STREAM) if not _names_the_default(each)]
    elsewhere = list(_work_elsewhere(function, program)) if companions else []
    for companion in companions:
        for work, kind in elsewhere:
            if _belongs_with(companion, work):
                yield companion, work, kind
                break


def _names_the_default(call: Event) -> bool:
    """Tell whether a call spells out the default stream, and so means it."""
    values = (each for argument in call.arguments for each in argument.sole.original.written())
    return any(each.name in api.DEFAULT_STREAMS for each in values)


def _work_elsewhere(function: Function, program: Program) -> Iterator[tuple[Event, Stream]]:
    for event in function.having(Role.LAUNCH | Role.CALL):
        stream = stream_of(event)
        kind = kind_of(stream) if stream else None
        if stream is None and event.roles & Role.CALL and program.summary(_READS_STREAM, event):
            kind = Stream.CURRENT
        if kind and program.summary(_LAUNCHES, event):
            yield event, kind


def _belongs_with(companion: Event, work: Event) -> bool:
    first, second = sorted((companion, work), key=lambda event: event.start)
    between = (call for call in work.function.calls if first.start < call.start < second.start)
    if not first.leads_to(second) or any(holds(api.WAITS, call.name) for call in between):
        return False
    name = companion.name.lower()
    if "mem" in name and not _share_memory(companion, work):
        return False
    if first is work:
        return not holds("waitevent|alloc", name)
    # These return before they are done. A copy to or from the host does not.
    return holds("memset|waitevent", name) or stays_on_device(companion)


def stays_on_device(copy: Event) -> bool:
    return any(each.last_name.endswith("DeviceToDevice") for each in copy.arguments)


def early_read(function: Function) -> tuple[Event, Variable] | None:
    """Return the first blocking copy that reads a caller's tensor before anything waits, and that tensor."""
    if not function.traits & Trait.TAKES_TENSOR or takes_own_tensors(function):
        return None
    for call in function.calls:
        if holds(api.WAITS, call.name):
            return None
        reads_device = any("DeviceTo" in each.last_name for each in call.arguments)
        if call.roles & Role.DEFAULT_STREAM and call.name.endswith("Memcpy") and reads_device:
            sources = (each.parameter for each in beside(call.arguments[1:2]))
            if tensor := next((each for each in sources if each and each.is_tensor), None):
                return call, tensor
    return None


def _share_memory(copy: Event, work: Event) -> bool:
    copied = {each.variable for each in beside(copy.arguments[:2]) if each.variable}
    return any(each.variable in copied for each in beside(work.arguments))


def on_unordered_streams(function: Function, program: Program) -> list[Event]:
    """Return the work on new streams, if nothing in or below the function waits for any stream."""
    work = [event for event in on_named_streams(function) if _is_on_new_stream(event)]
    below = program.below([function], lambda call: bool(call.roles & Role.CALL)) if work else []
    if any(holds(api.WAITS, call.name) or "ecord" in call.name for each in below for call in each.calls):
        return []
    return [event for event in work if program.summary(_LAUNCHES, event)]


def _is_on_new_stream(work: Event) -> bool:
    """Tell whether some work is on a new stream that does not outlive the function, for others to wait on."""
    stream = stream_of(work)
    if stream is None or kind_of(stream) is not Stream.NEW:
        return False
    uses = (
        use.event for use in work.function.uses if stream.variable and use.term.variable is stream.variable
    )
    return not any(event.kind == "return" or (event.kind == "store" and event.term.path) for event in uses)
