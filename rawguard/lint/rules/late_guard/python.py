from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.lint.api import guards
from rawguard.lint.finding import Edit, Finding, Fix, Label
from rawguard.lint.rules import mentions
from rawguard.lint.rules.late_guard import GUARDED_HERE, HANDLE, HELP, PYTHON_READS, STREAM, message
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import is_in_other_branch
from rawguard.lint.syntax.python.syntax import arguments_of, field, last_name, literal, outermost, text
from rawguard.lint.syntax.trees import ancestors, descendants, encloses, operands, span_of
from rawguard.lint.workspace.project import Context

_ASKS_FOR_DEVICE = re.compile(r"device(_index|_id)?|synchronize|query|done|wait\w*|record\w*")
_ORDERS_STREAMS = re.compile(r"wait\w*|record\w*|set_stream|stream")
_LEAVES = ("return_statement", "raise_statement", "continue_statement", "break_statement")


class _Read(NamedTuple):
    call: Node
    what: str
    helper: str | None


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    if not _may_hold_guard(file.source.data, context.config.guards):
        return
    firsts = _first_guards(file, context.config.guards)
    if not any(is_device for _, is_device in firsts.values()):
        return
    for read in _reads(file, set(firsts)):
        function = file.function_around(read.call)
        guard, is_device = firsts.get(function.id, (None, False)) if function else (None, False)
        callee = field(read.call, "function")
        if (
            guard
            and is_device
            and callee
            and read.call.end_byte < guard.start_byte
            and _leads_to(read.call, guard)
        ):
            yield Finding(
                "late-guard",
                span_of(last_name(callee)),
                message(read.what, read.helper),
                HELP,
                _fix(file, read, guard),
                (Label(span_of(guard), GUARDED_HERE),),
            )


def _may_hold_guard(data: bytes, own: tuple[str, ...]) -> bool:
    """Spares the parse of the many files that read a stream and select no device."""
    named = rb"evice(?<=\W[dD]evice)(?<!torch\.device)(?:_of|_index|Guard)?(?:\(| as )"
    return re.search(named, data) is not None or mentions(data, *map(str.encode, own))


def _first_guards(file: PythonFile, own: tuple[str, ...]) -> dict[int, tuple[Node, bool]]:
    """By function: its first guard or selection of any kind, and whether that is a device guard."""
    found = []
    for item in file.with_items():
        value = file.value_of(item.value)
        name, callee = file.callee_of(value), field(value, "function")
        is_own = callee is not None and text(last_name(callee)) in own
        if is_own or (name in guards.DEVICE_GUARDS and not arguments_of(value).is_empty):
            found.append((item.value, True))
        elif name in guards.STREAM_GUARDS or text(field(value, "attribute")) == "device":
            found.append((item.value, False))
    if found:
        calls = file.calls(*guards.last_parts(guards.SELECTIONS))
        found += [(call, False) for call in calls if file.callee_of(call) in guards.SELECTIONS]
    firsts = {}
    for node, is_device in sorted(found, key=lambda pair: -pair[0].start_byte):
        if function := file.function_around(node):
            firsts[function.id] = node, is_device
    return firsts


def _reads(file: PythonFile, guarded: set[int]) -> Iterator[_Read]:
    """Direct reads, then the calls of functions that read with no guard of their own."""
    pending = []
    for call in file.calls(*guards.last_parts(frozenset(PYTHON_READS))):
        arguments = arguments_of(call)
        names_device = not arguments.is_empty and literal(arguments.get(0, "device", "device_id")) not in (
            None,
            -1,
        )
        if (what := PYTHON_READS.get(file.callee_of(call))) and not names_device:
            pending.append(_Read(call, what, None))
    seen = set(guarded)
    while pending:
        read = pending.pop()
        if read.what == STREAM and _only_orders(file, read.call):
            continue
        yield read
        helper = file.function_around(read.call)
        if helper and helper.id not in seen and (name := text(field(helper, "name"))):
            seen.add(helper.id)
            # A helper that is given the device reads the current one only as a fallback.
            if not re.search(r"(?i)dev|stream", text(field(helper, "parameters"))):
                pending += [
                    _Read(call, read.what, name) for call in file.calls(name) if _calls(file, call, helper)
                ]


def _calls(file: PythonFile, call: Node, helper: Node) -> bool:
    callee = field(call, "function")
    if callee is None or callee.type == "identifier":
        return callee is not None and [binding.statement for binding in file.bindings(callee)] == [helper]
    owner = next((up for up in ancestors(call) if up.type == "class_definition"), None)
    return text(field(callee, "object")) == "self" and owner is not None and encloses(owner, helper)


def _only_orders(file: PythonFile, read: Node) -> bool:
    """Whether the stream is only waited on, given to an event or asked for its device."""
    holder = outermost(read).parent
    target = field(holder, "left") if holder and holder.type == "assignment" else None
    function = file.function_around(read)
    if target is None or function is None:
        return _orders(read)
    if target.type != "identifier":
        return True  # kept for later, for a purpose that is out of sight
    uses = [use for use in descendants(function, "identifier") if use.start_byte > read.end_byte]
    uses = [use for use in uses if use.text == target.text and field(use.parent, "attribute") != use]
    return all(_orders(use) for use in uses if field(use.parent, "name") != use)


def _orders(stream: Node) -> bool:
    parent = outermost(stream).parent
    if parent and parent.type == "attribute":
        return _ASKS_FOR_DEVICE.fullmatch(text(field(parent, "attribute"))) is not None
    if parent and parent.type == "keyword_argument":
        parent = parent.parent
    if parent is None or parent.type != "argument_list":
        return parent is not None and parent.type == "comparison_operator"
    callee = field(parent.parent, "function")
    return _ORDERS_STREAMS.fullmatch(text(callee and last_name(callee))) is not None


def _leads_to(read: Node, guard: Node) -> bool:
    for up in ancestors(read):
        if encloses(up, guard):
            break
        if up.type in _LEAVES or (up.type == "block" and operands(up)[-1].type in _LEAVES):
            return False
    return not is_in_other_branch(read, guard)


def _fix(file: PythonFile, read: _Read, guard: Node) -> Fix | None:
    """Passes the guard's device to the read, if that is a parameter or an attribute of one."""
    arguments, device = field(read.call, "arguments"), arguments_of(guard).get(0)
    is_torch = file.callee_of(guard) == "torch.cuda.device" and file.callee_of(read.call).startswith(
        "torch.cuda."
    )
    if not is_torch or read.what == HANDLE or not arguments or not device or text(arguments) != "()":
        return None
    base = device
    while base.type == "attribute":
        base = base.children[0]
    if [binding.kind for binding in file.bindings(base)] != ["parameter"]:
        return None
    return Fix((Edit(span_of(arguments), f"({text(device)})"),), safe=False)
