"""Pairs a call that selects a device with the earlier read of the device that it puts back."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.lint.api import habits
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.facts.raw_calls import raw_spelling
from rawguard.lint.model import UNSET, Event, Function, Term, per_function
from rawguard.lint.roles import Role
from rawguard.lint.values.names import callee_name, name_of

# These know the wrappers too, since a file may be half converted.
_READS = r"\w*GetDevice|current_device|get_current_device|getCurrentDevice|CurrentDevice|ExchangeDevice"
_READS_IN_PYTHON = (
    "rawguard.runtime.get_device",
    "rawguard.runtime.exchange_device",
    "torch.cuda.current_device",
)
_ASKS_FOR_CONTEXT = r"rimary(?:CtxGetState|Context|_context)"
_STARTS_THREAD = (
    r"(?i)thread|async|spawn|submit|enqueue|parallel|worker|pool\b|executor|\b(?:post|schedule|map)\b"
)
_RUNS_AT_EXIT = r"(?i)defer|exit|guard|final|clean|restore|scope"
_UNDOES = r"(?i)exit|restore|reset|clean|close|tear_?down|__del__"
_MOST_SWITCHES = 16  # Only so many are looked at after a save, so that the work stays linear.


class Restore(NamedTuple):
    save: Event
    switch: Event | None  # the call that leaves the saved device, if one is in sight

    @property
    def is_certain(self) -> bool:
        """Whether a switch is in sight, other than one in a loop that gives every device a context anyway."""
        index = self.switch and self.switch.argument(0)
        counts_from_zero = (
            index
            and index.kind == "carried"
            and (index.parts[0].kind, index.parts[0].number) == ("number", 0)
        )
        return self.switch is not None and (self.switch.function.is_python or not counts_from_zero)


def restore_made_by(call: Event) -> Restore | None:
    device = _selected_by(call)
    if device is None or any(
        each.start < call.start for each in _calls_named(call.function.outermost, _ASKS_FOR_CONTEXT)
    ):
        return None  # Code that asks whether the device has a context does what a wrapper would.
    save = _read_behind(device)
    if (
        save
        and save.function.outermost is call.function.outermost
        and (save.function is call.function or not save.function.is_python)
    ):
        return None if call.term.span.holds(save.start) else _within_one_function(save, call)
    restores = (
        _across_functions(each, call) for each in ([save] if save else _saves_to_member(device, call))
    )
    return next(filter(None, restores), None)


def _selected_by(call: Event) -> Term | None:
    if call.receiver and call.name == api.CUPY_SELECT:
        device = call.receiver.sole
        return (
            device.argument(0, "device") if callee_name(device) == api.CUPY_DEVICE else None
        ) or call.receiver
    return call.argument(0, "device") if len(call.arguments) < 2 else None


def _read_behind(device: Term) -> Event | None:
    """Return the read of the current device behind `x`, `x.id`, `result[1]`, or the `x` of `status,
    x = ...`.
    """
    # `saved = -1` or `self.saved = None` does not hide the later save.
    values = [
        each for each in device.possible() if each.kind not in ("none", "number") and UNSET not in each.traits
    ]
    reads = list(map(_read_of, values))
    return max(filter(None, reads), key=lambda read: read.start) if reads and all(reads) else None


def _read_of(value: Term) -> Event | None:
    if not value.event and (value.name == "id" or value.kind == "index") and value.parts:
        return _read_behind(value.parts[0])
    call = value.parts[0].event if value.kind == "filled" else value.event
    return call if call and _is_read(call) else None


def _is_read(call: Event) -> bool:
    if not call.function.is_python:
        return spells(_READS, call.name)
    raw, name = call.callee and raw_spelling(call.callee, call.function), name_of(call.callee)
    return (
        raw[2] == Role.RAW_GET
        if raw
        else name in _READS_IN_PYTHON or (name == api.CUPY_DEVICE and call.is_empty)
    )


@per_function
def _calls_named(function: Function, pattern: str) -> list[Event]:
    return sorted(
        (call for each in function.family for call in each.calls if holds(pattern, call.name)),
        key=lambda call: call.start,
    )


def _switch_away(save: Event, start: int, end: int, but: Event) -> Event | None:
    """Return the first call between two offsets that selects a device other than the saved one."""
    switches = _calls_named(save.function.outermost, habits.SWITCHES)
    first = bisect_left(switches, start, key=lambda switch: switch.start)
    for switch in switches[first : first + _MOST_SWITCHES]:
        device = _selected_by(switch)
        if switch.start < end and switch is not but and not (device and _read_behind(device) is save):
            return switch
    return None


def _within_one_function(save: Event, call: Event) -> Restore | None:
    lambdas = [block for block in call.block.outward() if block.kind == "lambda" and block.start > save.start]
    if _is_on_new_thread(call, save.start):
        return None  # It takes the device of the thread that started it, as it should.
    # A lambda may run when a scope ends, so the switch may well come later in the text.
    end = save.function.outermost.body.end if lambdas else call.start
    if switch := _switch_away(save, save.start, end, call):
        return Restore(save, switch)
    # With no work between, the point of the pair is to create the context.
    between = (
        each
        for function in save.function.family
        for each in function.events
        if save.term.end <= each.start < call.term.start
    )
    return (
        Restore(save, None)
        if any(
            each.kind == "yield"
            or (
                each.kind == "call"
                and not each.name.isupper()
                and each.name != "assert"
                and each is not call.holder
            )
            for each in between
        )
        else None
    )


def _saves_to_member(device: Term, call: Event) -> Iterator[Event]:
    """Yield the reads in other C++ functions of the same class that store to this member or global."""
    function = call.function.outermost
    if function.is_python or not (device.kind == "attribute" or device.path):
        return

    def spelled(term: Term) -> str:
        return function.file.text(term.span).replace(" ", "").removeprefix("this->")

    place = device.last_name if device.path else spelled(device)
    for saver in function.file.mentioning(device.last_name):
        for read in (
            _calls_named(saver, _READS) if saver is not function and saver.scope == function.scope else ()
        ):
            targets = [each.parts[0] for each in read.arguments if each.kind == "address"]
            targets += (
                each.term
                for each in saver.events
                if each.kind == "store" and each.value and each.value.event is read
            )
            is_local = any(
                each.variable and saver.body.span.holds(each.variable.span.start)
                for target in targets
                for each in target.written()
            )
            if spells(_READS, read.name) and place in map(spelled, targets) and not is_local:
                yield read


def _across_functions(save: Event, call: Event) -> Restore | None:
    """Pair a member or a global that one function saves, such as a constructor, and another restores."""
    user = call.function
    if is_on_own_thread(call) or (user.is_python and user.name == "run"):
        return None
    # An object that only notes its device, and selects it in each method, restores nothing.
    if switch := _switch_away(save, save.start, save.function.body.end, call):
        return Restore(save, switch)
    if user.is_python:
        return Restore(save, None) if holds(_UNDOES, user.plain_name) else None
    is_bare_destructor = user.name.startswith("~") and all(
        each.statement == call.statement for each in user.calls
    )
    return Restore(save, None) if is_bare_destructor or "restore" in user.name.lower() else None


def is_on_own_thread(call: Event) -> bool:
    """Tell whether a call stands in what a new thread runs."""
    return _is_on_new_thread(call, call.function.outermost.body.start) or _is_thread_body(call.function)


def _is_on_new_thread(call: Event, since: int) -> bool:
    """Tell whether a call in C++ runs on another thread than the code at an earlier offset."""
    blocks = [block for block in call.block.outward() if block.start > since]
    for block in (each for each in blocks if each.kind == "lambda"):
        holders = [block.holder, *block.holder.holders()] if block.holder else []
        terms = (
            term for each in holders for term in (each.term, each.callee, each.receiver, each.type) if term
        )
        names = " ".join(term.path or term.last_name for term in terms)
        is_started = holds(_STARTS_THREAD, names) or (
            block is call.function.body and _is_thread_body(call.function)
        )
        if is_started and not holds(_RUNS_AT_EXIT, names):
            return True
    if call.function.is_python or not call.function.file.source.has("omp"):
        return False
    file = cpp_file(call.function).syntax
    pragmas = (
        each
        for each in file.directives.all
        if each.span.start > since and file.text(each.operand).startswith("omp parallel")
    )
    return any(
        not file.flat[each.span.end : block.statement.start].strip() for each in pragmas for block in blocks
    )


@per_function
def _is_thread_body(function: Function) -> bool:
    """Tell whether a function is a thread's `run`, or is handed to a thread or a pool."""
    name = function.plain_name
    holders = function.file.mentioning(name) if name else [function.outermost]
    for call in (call for holder in holders for each in holder.family for call in each.calls):
        is_starter = holds(_STARTS_THREAD, f"{call.name} {call.receiver.last_name if call.receiver else ''}")
        given = [
            *(call.arguments if is_starter else ()),
            *(value for key, value in call.keywords if key in ("target", "initializer")),
        ]
        named = (each.parts[0] if each.kind == "address" else each for each in given)
        if any(each.last_name == name if name else each.path == function.name for each in named):
            return True
    return name == "run" and any(start.term.kind == "closure" for start in function.having(Role.SPAWNS))
