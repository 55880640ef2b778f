"""Gives a call in C++ its roles, and the names under which the project may define its callee.

Those names are `a::b::f`, or `Class.f` for a method. `?x.f` is a method of the member or global `x`, whose
class may be declared in another file.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from rawguard.lint.api import cpp as api
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.cpp.streams import (
    is_current_device,
    is_default_stream,
    is_null,
    is_stream,
    may_be_several,
)
from rawguard.lint.model import CALL_OPERATOR, UNSET, Event, Term, Trait
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_macro_name

UNKNOWN_CLASS = "?"
STREAM_IN_CONFIGURATION = 3
_SINGLETON = re.compile(r"(?i)::(?:get|(?:get_?)?instance)$")
_HELD_BY_POINTER = re.compile(r"\bconst\b|\b(?:\w+::)*(?:make_\w+|\w+_ptr)<")
_MOST_WITHOUT_STREAM = 2  # A CUTLASS operator takes its own arguments, and its scratch space.


def row_of(call: Event) -> api.Api | None:
    """Return the table's row for a call."""
    if call.callee is None or call.roles & Role.CONSTRUCTS:
        return None
    row = api.CALLS.get(call.name) or api.CALLS.get("::".join(call.callee.path.split("::")[-2:]))
    if row is None and call.name and call.receiver and holds(api.RUNTIME_OBJECT, call.receiver.last_name):
        return api.CALLS.get(f"cuda{call.name[0].upper()}{call.name[1:]}")
    return row


def give_roles(call: Event, file: CppFile) -> None:
    if (
        call.holder
        and call.holder.kind == "declare"
        and call.holder.type
        and call.holder.type.at == call.start
    ):
        call.roles = Role.CONSTRUCTS
    if call.configuration is not None:
        call.roles = Role.LAUNCH | Role.NEEDS_CONTEXT | (Role.DEFAULT_STREAM if _has_no_stream(call) else 0)
    elif not (call.receiver and call.name in api.PLAIN_METHODS):
        row, targets = row_of(call), _targets(call, file)
        roles = _of_library_launch(call, file) or (_of_row(call, row) if row else Role.CALL if targets else 0)
        takes_work = row is None or (row.stream and not row.is_companion)
        if takes_work and _may_launch(call) and any(map(is_stream, call.arguments)):
            roles |= Role.HANDS_ON_STREAM if roles & Role.CALL else Role.LAUNCH
        call.roles, call.targets = roles and roles | call.roles, targets


def _has_no_stream(launch: Event) -> bool:
    given = launch.configuration or ()
    if len(given) > STREAM_IN_CONFIGURATION:
        return is_default_stream(given[STREAM_IN_CONFIGURATION])
    return len(given) > 1


def _may_launch(call: Event) -> bool:
    """Tell whether a call that is handed a stream is taken to enqueue work on it."""
    if (
        call.roles & Role.CONSTRUCTS
        or call.name.isupper()
        or (call.callee and call.callee.path.startswith("std::"))
    ):
        return False
    if not call.name:  # It goes through a pointer or a table.
        return len(call.arguments) > 1
    return not holds(api.ORDERS_STREAMS, call.name) and not holds(api.ONLY_HOLDS_STREAM, call.name)


def _of_row(call: Event, row: api.Api) -> int:
    roles, arguments = row.roles, call.arguments
    if row.stream is not None and arguments:
        is_left_out = len(arguments) <= row.stream
        if not may_be_several(arguments[-1]) if is_left_out else is_default_stream(arguments[row.stream]):
            roles |= Role.DEFAULT_STREAM
    device = call.argument(row.device)
    is_zero = device is not None and _is_device_zero(device, call)
    if roles & Role.SELECTS:
        if device and is_current_device(device) and not call.is_within("lambda"):
            return roles & ~Role.SELECTS
        return roles | Role.DEVICE_ZERO if is_zero and device and not device.is_named else roles
    if roles & Role.DEVICE_ZERO:
        return roles if is_zero else 0
    if device is None or is_current_device(device) or (device.kind, device.number) == ("number", -1):
        return roles
    if not roles & (Role.READS_PROPERTIES | Role.QUERIES):
        return roles & ~Role.READS
    return roles & ~Role.READS | Role.QUERIES | (Role.DEVICE_ZERO if is_zero else 0)


def _is_device_zero(device: Term, call: Event) -> bool:
    """Tell whether a value is a literal 0, or a local variable that is never anything else."""
    variable = device.variable
    is_fixed = variable is None or (
        call.function.body.span.holds(variable.span.start) and len(variable.values) == 1
    )
    return device.kind == "number" and device.number == 0 and is_fixed


# Which function is called


def _targets(call: Event, file: CppFile) -> Sequence[str]:
    callee, receiver = call.callee, call.receiver
    assert callee
    if receiver and receiver.name == "this":
        return [call.name]
    if receiver or (callee.event and not callee.variable):
        owner = _class_of(receiver or callee, file)
        return [f"{owner}.{call.name if receiver else CALL_OPERATOR}"] if owner else []
    if callee.variable is None or (callee.parameter and call.function.traits & Trait.MACRO):
        path = callee.path or call.name
        is_library = (
            path.partition("::")[0] in api.LIBRARY_NAMESPACES and "::" in path and "native" not in path
        )
        return [path] if call.name and not is_library else []
    named = [path for value in callee.possible() if (path := function_named(value))]
    functor = not named and _class_of(callee, file)
    return sorted(set(named)) or [f"{functor}.{CALL_OPERATOR}" if functor else UNKNOWN_CLASS]


def function_named(value: Term) -> str:
    """Return the `ns::f` of `ns::f`, `&ns::f` or `ns::f<T>`, or the name of a lambda."""
    if value.kind == "address":
        value = value.parts[0]
    return value.path or (value.name if value.parameter else "")


def type_of(value: Term, file: CppFile) -> str:
    """Return the qualified class of an object or of what it points to, where its function shows that."""
    declared = value.variable.type if value.variable and not value.path else ""
    if value.event and value.event.callee and (not declared or declared.endswith(("auto", "auto*", "auto&"))):
        callee = value.event.callee
        declared = (
            f"{callee.path}<{callee.type}>"
            if callee.name.startswith("make_")
            else _SINGLETON.sub("", callee.path)
        )
        if value.variable is None and not declared.rpartition(":")[2][:1].isupper():
            return ""
    return class_in(declared, file, value.start)


def class_in(declared: str, file: CppFile, at: int) -> str:
    return file.unaliased(
        _HELD_BY_POINTER.sub("", declared).partition("<")[0].strip("*&> ").removeprefix("::"), at
    )


def own_class(qualified: str) -> str:
    """Return the last part of a class's name, or nothing if the class is a library's."""
    *namespaces, name = qualified.split("::")
    is_library = holds(api.TENSOR_TYPE, name) or not api.LIBRARY_NAMESPACES.isdisjoint(namespaces)
    return "" if is_library or not name.isidentifier() else name


def _class_of(value: Term, file: CppFile) -> str:
    is_declared_elsewhere = (value.path and value.kind == "variable") or (
        value.kind == "attribute" and not value.variable
    )
    if is_declared_elsewhere or (value.parameter and not value.parameter.type):
        return UNKNOWN_CLASS + value.last_name
    return own_class(type_of(value, file))


# CUB, Thrust, CUTLASS and NVIDIA's libraries launch, though they may be handed no stream.


def _of_library_launch(call: Event, file: CppFile) -> int:
    path = call.callee.path if call.callee else ""
    if call.roles & Role.CONSTRUCTS:
        return 0
    if spells(api.HANDLE_LAUNCH, path):
        return Role.LAUNCH
    if spells(api.CUB_ALGORITHM, path):
        is_default = not _is_given_stream(call) and not _only_asks_for_room(call)
    elif path == f"thrust::{call.name}" and _is_thrust_on_gpu(call, file):
        is_default = not _is_given_stream(call)
    elif _runs_operator(call, file):
        is_default = not _is_given_stream(call) and len(call.arguments) <= _MOST_WITHOUT_STREAM
    else:
        return 0
    return Role.LAUNCH | (Role.DEFAULT_STREAM if is_default else 0)


def _is_given_stream(call: Event) -> bool:
    inside = (
        each
        for argument in call.arguments
        for value in {argument, *argument.possible()}
        for each in value.original.written()
    )
    is_named = any("tream" in each.last_name or "tream" in each.name for each in inside)
    return is_named or any(
        "tream" in each.last_name or is_stream(each) or may_be_several(each) for each in call.arguments
    )


def _only_asks_for_room(call: Event) -> bool:
    """Tell whether this is the first of CUB's two calls, whose scratch space is still null."""
    room = call.argument(0)
    is_repeated = any(other.name == call.name and other.start > call.start for other in call.function.calls)
    is_a_query = is_repeated or holds(api.ASKS_FOR_ROOM, call.function.name)
    return is_a_query or room is None or is_null(room) or UNSET in room.traits


def _is_thrust_on_gpu(call: Event, file: CppFile) -> bool:
    first, around = call.argument(0), file.function_at(call.start)
    if (
        first is None
        or spells(api.THRUST_HELPER, call.name)
        or (around and holds(api.RUNS_ON_DEVICE, around.prefix))
    ):
        return False
    terms = [
        each
        for written in first.written()
        for value in written.possible()
        for each in (written, *value.original.written())
    ]
    names = (
        name
        for each in terms
        for name in (each.path, each.variable and each.variable.type, each.callee and each.callee.path)
    )
    return any(name and holds(api.THRUST_ON_GPU, name) for name in names)


def _runs_operator(call: Event, file: CppFile) -> bool:
    operator = call.receiver if call.name == "run" else None if call.receiver else call.callee
    variable = operator.variable if operator else None
    if operator is None or variable is None or is_macro_name(variable.name):
        return False
    return not api.CUTLASS_PREPARES.isdisjoint(variable.members) or holds(
        api.CUTLASS_OPERATOR, type_of(operator, file)
    )
