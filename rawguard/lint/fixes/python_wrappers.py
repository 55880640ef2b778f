"""Replaces CuPy's and cuda-python's raw calls and blocks with rawguard's. docs/fixes.md has the table."""

from __future__ import annotations

import builtins
import re
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api.arrays import FLOAT64_BY_DEFAULT
from rawguard.lint.api.python import CUPY_DEVICE, CUPY_SELECT
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.python.file import PythonFacts, python_file
from rawguard.lint.facts.raw_calls import RawUse
from rawguard.lint.facts.restores import Restore
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.model import INTEGER, LIBRARIES, UNPACKED, Event, Term
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import WORD_BYTES, as_text, has_word
from rawguard.lint.values.names import callee_name, name_of, names_of

_WRAPPERS = {Role.RAW_SET: "set_device", Role.RAW_GET: "get_device", Role.RAW_COUNT: "device_count"}
_COUNTS = frozenset(
    {
        "builtins.len",
        "cupy.cuda.runtime.getDevice",
        "cupy.cuda.runtime.getDeviceCount",
        "rawguard.runtime.device_count",
        "rawguard.runtime.exchange_device",
        "rawguard.runtime.get_device",
        "torch.cuda.current_device",
        "torch.cuda.device_count",
        "torch.distributed.get_rank",
    }
)
_SELECT_NOTHING = _COUNTS | {f"cupy.{name}" for name in FLOAT64_BY_DEFAULT}
# These are raw switches, but the fixes of the same run replace them.
_FIXED_SWITCHES = (
    "cupy.cuda.runtime.setDevice",
    "rawguard.runtime.set_device",
    CUPY_DEVICE,
    f"{CUPY_DEVICE}().{CUPY_SELECT}",
)
# CuPy's error is a RuntimeError, and the wrappers' are any of these.
_ERRORS_THAT_DIFFER = ("RuntimeError", "TypeError", "ValueError")


class _Habits(NamedTuple):
    names_cupys_error: bool  # No wrapper raises that.
    could_tell: bool  # The file catches an error that the wrappers change, or supports ROCm.


def cure_for(use: RawUse, restore: Restore | None) -> tuple[str, Fix | None]:
    if use.name.startswith("hip"):
        return f"Call `{use.name}` in one wrapper of your own, with an ignore comment.", None
    wrapper, call = "restore_device" if restore else _WRAPPERS[use.role], use.call
    advice = f"Use `rawguard.runtime.{wrapper}`" + (
        ", or `with DeviceGuard(...)` for a block." if use.role == Role.RAW_SET else "."
    )
    fix = _replace(use, call, wrapper) if call else None
    if fix and call and fix.safe:
        is_plain = restore is None or (
            restore.is_certain
            and _switches_nothing(
                restore.save, Span(restore.save.term.end, call.term.start), call, *_FIXED_SWITCHES
            )
        )
        fix = fix._replace(safe=is_plain)
    return advice, fix


def guard_in_place_of(block: Event, *, is_chosen: bool) -> Fix | None:
    """Return the fix for the `Device(n)` of a `with` statement."""
    device = block.term
    index = _index_of(device)
    if (
        not is_chosen
        or index is None
        or block.value
        or len(names_of(device)) > 1
        or _habits(python_file(block.function)).names_cupys_error
    ):
        return None
    name, needs = imports.spell(block, imports.RUNTIME, "DeviceGuard")
    (kept, tail), head = index, f"{name}("
    is_safe = (
        (bool(tail) or _is_integer(kept))
        and _behaves_alike(block)
        and _switches_nothing(block, Span(device.end, block.until), block)
    )
    if not tail and _looks_like_an_array(
        kept
    ):  # `Device` takes an array's value, and a guard the device that it is on.
        head, tail = f"{head}int(", ")"
    return Fix(_rewritten(block, head, kept, tail), is_safe, needs)


def _replace(use: RawUse, call: Event, wrapper: str) -> Fix | None:
    is_count, is_setter = use.role == Role.RAW_COUNT, use.role == Role.RAW_SET
    is_cupys = use.kind.startswith(("cupy", "device"))
    if call.function.unread or (
        is_cupys and not is_count and _habits(python_file(call.function)).names_cupys_error
    ):
        return None
    name, needs = imports.spell(call, imports.RUNTIME, wrapper)
    is_exact = len(names_of(call.callee)) == 1 and _behaves_alike(call)
    if use.kind.startswith("device"):
        index = (
            _index_of(call.receiver) if call.receiver and call.is_statement else None
        )  # `use()` returns the Device.
        return index and Fix(
            _rewritten(call, f"{name}(", *index),
            is_exact and (bool(index[1]) or _is_integer(index[0])),
            needs,
        )
    given = [*call.arguments, *(value for _, value in call.keywords)]
    drops_a_call = (
        any(each.event and not each.is_named for each in call.callee.written()) if call.callee else False
    )
    if call.has_splat or len(given) != is_setter or (drops_a_call and use.kind != "handle"):
        return None
    edits = _rewritten(call, f"{name}(index=" if call.keywords else f"{name}(", given[0] if given else None)
    if is_cupys:  # Code detects a missing GPU by getDeviceCount() raising.
        return Fix(edits, is_exact and use.kind == "cupy" and not is_count, needs)
    # The others return a status, where the wrappers raise.
    if is_setter:
        return (
            Fix(edits, False, needs)
            if call.is_statement and not any(each.name == "c_int" for each in given[0].written())
            else None
        )
    targets = [
        each.term
        for each in call.function.events
        if each.statement == call.statement and each.kind == "store" and UNPACKED in each.term.traits
    ]
    if (
        use.kind == "bindings"
        and len(targets) == 2
        and targets[0].last_name == "_"
        and targets[0].start == call.statement.start
    ):
        return Fix((Edit(Span(targets[0].start, targets[1].start), ""), *edits), False, needs)
    return None


def _rewritten(event: Event, head: str, kept: Term | None, tail: str = "") -> tuple[Edit, ...]:
    """Return edits that make an event's term read `head`, its part `kept`, `tail` and a closing parenthesis.

    `head` opens that parenthesis, so the comments in the text that goes can move inside it.
    """
    file, old = python_file(event.function), event.term.span
    data, indent, every = file.source.data, file.source.indent_at(old.start), file.syntax.comments
    middle = kept.span if kept else Span(old.end, old.end)
    inside = every[bisect_left(every, (old.start, 0)) : bisect_left(every, (old.end, 0))]
    comments = [(start, f"  {as_text(data[start:end]).rstrip()}\n{indent}") for start, end in inside]
    if old.start and data[old.start - 1] in WORD_BYTES:  # as in `not(call)()`
        head = f" {head}"
    if kept and (kept.kind, kept.name) == ("other", "yield"):
        head, tail = f"{head}(", f"){tail}"
    before = head + "".join(comment for start, comment in comments if start < middle.start)
    after = tail + "".join(comment for start, comment in comments if start >= middle.end) + ")"
    if kept is None or middle == old:
        return (Edit(old, before + as_text(data[middle.start : middle.end]) + after),)
    return Edit(Span(old.start, middle.start), before), Edit(Span(middle.end, old.end), after)


# Devices and their indices


def _index_of(device: Term) -> tuple[Term, str] | None:
    """Return the part of a `Device` that a fix keeps, and what it must add to get the index."""
    if device.last_name and device.name_span.end == device.end:
        return device, ".id"
    index = device.event.argument(0, "device") if device.event and not device.is_named else None
    return (index, "") if index else None


def _is_integer(term: Term) -> bool:
    """Tell whether the code shows that a value is an `int`.

    `Device` converts anything else, and the wrappers do not.
    """
    return all(map(_is_one_integer, term.possible()))


def _is_one_integer(value: Term) -> bool:
    if parameter := value.parameter:
        return parameter.type == "int" and (parameter.default is None or _is_integer(parameter.default))
    if value.kind == "operation":
        return (
            value.name in ("+", "-", "*", "%", "//")
            and value.size < 50
            and all(map(_is_integer, value.parts))
        )
    is_counter = value.kind == "carried" and INTEGER in value.traits
    is_count = callee_name(value) in _COUNTS or callee_name(value) == "builtins.int"
    return value.kind == "number" or is_counter or is_count or name_of(value) == f"{CUPY_DEVICE}().id"


def _looks_like_an_array(term: Term) -> bool:
    """Tell whether a value comes from an array library, or is an element of what does."""
    maker = callee_name(term.sole.parts[0].sole if term.sole.kind == "index" else term.sole)
    return maker.partition(".")[0] in LIBRARIES and not holds("(?i)device|rank", maker)


# What could tell a wrapper from the raw call


def _switches_nothing(first: Event, span: Span, last: Event, *also: str) -> bool:
    """Tell whether the code in a span runs nothing but the calls in `also` and those that select no device.

    CuPy makes raw switches of its own, as in any copy to the host, which even `if array:` is. Its runtime
    returns to the last of those when a wrapper puts back device 0 without a context.
    """
    function = first.function
    loops = (block for block in function.blocks if block.kind == "loop" and span.holds(block.start))
    if last.function is not function or function.unread or any(loops):
        return False
    for event in (
        each for each in function.events if span.holds(each.start) and each not in (first.holder, last.holder)
    ):
        if event.kind == "call" and name_of(event.callee) == "builtins.print":
            is_plain = all(each.kind == "text" or _is_integer(each) for each in event.arguments)
        elif event.kind == "call":
            is_plain = name_of(event.callee) in _SELECT_NOTHING or name_of(event.callee) in also
        else:
            is_plain = event.kind in ("evaluate", "return") or (
                event.kind == "store" and event.name == "=" and event.term.is_named
            )
        values = (
            [*event.arguments, *(value for _, value in event.keywords)]
            if event.callee
            else [event.value or event.term]
        )
        if not is_plain or not all(map(_runs_nothing, values)):
            return False
    return True


def _runs_nothing(term: Term) -> bool:
    """Tell whether working a value out runs no code, apart from the calls in it, which are events of their
    own.
    """
    if term.is_named or term.event or term.kind in ("number", "text", "real", "none"):
        return True
    if term.kind == "attribute":
        return term.path.startswith(("cupy.", "numpy."))
    return (term.kind == "list" or (term.kind == "operation" and _is_integer(term))) and all(
        map(_runs_nothing, term.parts)
    )


def _behaves_alike(event: Event) -> bool:
    """Tell whether nothing in the file could tell this call of CuPy's from the wrapper."""
    function, file = event.function, python_file(event.function)
    # In a `try`, the call may be there to find out whether CuPy works.
    tried = {block.statement for block in event.block.outward() if block.kind == "try"}
    is_tried = any(block.kind == "handler" and block.statement in tried for block in function.blocks)
    is_printed = (
        re.compile(rb"\s*=(?!=)").match(file.source.data, event.term.end) is not None
    )  # as by `f"{call=}"`
    habits = _habits(file)
    return not habits.names_cupys_error and not habits.could_tell and not is_tried and not is_printed


@lru_cache(maxsize=1)
def _habits(file: PythonFacts) -> _Habits:
    handlers = (
        block
        for outer in file.mentioning("except")
        for each in outer.family
        for block in each.blocks
        if block.kind == "handler"
    )
    caught = {
        each.last_name for block in handlers if block.test for each in block.test.written() if each.last_name
    }
    catches = any(name in _ERRORS_THAT_DIFFER or not hasattr(builtins, name) for name in caught)
    code = file.syntax.code
    return _Habits(
        has_word(code, b"CUDARuntimeError"),
        catches
        or re.search(rb"(?:[rR]aises\w*|suppress)\s*\(|(?i:rocm|(?<![a-z])hip(?![a-z]))", code) is not None,
    )
