"""Which C++ values are a stream, the default one, or the current device's index."""

from __future__ import annotations

from rawguard.lint.api import cpp as api
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.model import UNSET, Event, PerTerm, Term, Use
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.lexing import is_macro_name


def may_be_several(argument: Term) -> bool:
    """Tell whether an argument is a pack or a macro, which may stand for several."""
    name = argument.variable.name if argument.variable else argument.name if argument.event else ""
    return argument.kind == "splat" or (is_macro_name(name) and not any(map(str.isdigit, name)))


def is_null(term: Term) -> bool:
    """Tell whether a value is surely 0, a null pointer or empty braces."""
    return all(map(_is_null, term.possible()))


def _is_null(value: Term) -> bool:
    is_zero = value.kind == "number" and value.number == 0
    return is_zero or value.kind == "none" or (value.kind == "list" and not value.parts)


def is_default_stream(term: Term) -> bool:
    """Tell whether a value that is given as a stream, or as a launch's configuration, means the
    default one.
    """
    if term.kind == "address" and (configuration := term.parts[0].variable):
        return _has_default_stream(term.parts[0]) and not configuration.is_parameter
    return all(map(_is_default_stream, term.possible()))


def _is_default_stream(value: Term) -> bool:
    if value.kind == "method" and value.name == "stream":
        return is_default_stream(value.parts[0])
    return _is_null(value) or (value.kind != "attribute" and value.name in api.DEFAULT_STREAMS)


def _has_default_stream(configuration: Term) -> bool:
    """Tell whether a launch's configuration was zeroed here, and nothing has given it a stream since."""
    variable = configuration.variable
    field = variable and api.LAUNCH_CONFIGURATIONS.get(variable.type)
    if not variable or not field:
        return False
    first, *later = (value.sole for value in variable.values)
    is_zeroed = _is_null(first) or (first.kind == "function" and not first.parts)
    is_only_launched = all(value.kind == "filled" and value.parts[0].name in api.CALLS for value in later)
    given = [value for name, value in variable.fields if name == field]
    return is_zeroed and is_only_launched and all(map(is_default_stream, given))


def is_stream(term: Term) -> bool:
    """Tell whether a value is a stream or a library's handle, or an object that was given one."""
    variable = term.variable
    if variable and (term.path or not variable.name):
        return False  # A global or a member may be any device's.
    if variable and any(_is_stream_itself(value) for _, value in variable.fields):
        return True
    return _is_stream_itself(term) or (variable is not None and _is_made_of_stream(term))


def _is_stream_itself(term: Term) -> bool:
    declared = term.variable.type if term.variable and not term.path else ""
    return _is_stream_type(declared) or _is_stream_type(term.type) or _holds_stream(term)


def _is_stream_type(written: str) -> bool:
    return holds(api.STREAM_TYPE, written) or holds(api.HANDLE_TYPE, written)


@PerTerm(meanwhile=False)
def _holds_stream(term: Term) -> bool:
    if term.event:
        is_named = term.name.endswith(("Stream", "stream", "AsCUDA", api.POOLED_STREAM))
        is_policy = (term.kind, term.name) == ("method", "on")  # Thrust's
        return is_named or is_policy or bool(term.event.roles & Role.READS_HANDLE)
    return term.kind != "attribute" and any(map(is_stream, term.choices))


@PerTerm(meanwhile=False)
def _is_made_of_stream(term: Term) -> bool:
    made = (
        each
        for each in term.possible()
        if each.kind == "list" or (each.event and each.event.roles & Role.CONSTRUCTS)
    )
    return any(is_stream(part) for each in made for part in each.parts)


def only_orders(read: Event) -> bool:
    """Tell whether the stream that a call gives is only waited on, given to an event or asked for
    its device.
    """
    uses = [
        use
        for use in read.function.uses_of(read.term)
        if use.event.kind not in ("declare", "store") or use.parent
    ]
    is_kept = read.holder is not None and read.holder.kind == "store" and not read.holder.term.variable
    return bool(uses) and not is_kept and all(map(_orders, uses))


def _orders(use: Use) -> bool:
    if use.parent and use.parent.kind == "attribute":
        holder = use.event.holder if use.parent.name == "stream" else None
        return spells(api.ASKS_FOR_DEVICE, use.parent.name) or (
            holder is not None and holds(api.ORDERS_STREAMS, holder.name)
        )
    return use.event.kind == "call" and holds(api.ORDERS_STREAMS, use.event.name)


def read_behind(value: Term) -> Event | None:
    """Return the call that read the current device's index, if that is what a value is."""
    call = value.parts[0].event if value.kind == "filled" else value.event
    return call if call and call.roles & Role.READS_INDEX else None


def is_current_device(term: Term) -> bool:
    """Tell whether a value is the current device's index, or else what its variable held before the read."""
    values = [each for each in term.possible() if UNSET not in each.traits]
    reads = [each for each in values if read_behind(each)]
    return bool(reads) and all(
        read_behind(each) or (each.kind == "number" and each.number < 1) for each in values
    )
