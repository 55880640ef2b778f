"""Pairs a cudaSetDevice with the earlier read of the device that it puts back."""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.fixes.surroundings import LAMBDA_HEAD, lead
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.text import find_words

_PLACE = rb"(?:this\s*->\s*)?(\w++(?:\s*+(?:\.|->)\s*+\w++)*+)"
# Both patterns also know the wrappers, since a file may be half converted.
_READ_INTO = re.compile(rb"GetDevice\s*\(\s*&\s*\(?\s*" + _PLACE + rb"\s*\)")
_READERS = ("current_device", "get_current_device", "getCurrentDevice", "CurrentDevice", "ExchangeDevice")
_ASSIGNED = re.compile(rb"(?<!\w)" + _PLACE + rb" ?[=({] ?(?:\w* ?:: ?)*$")
# An assignment with its value if that is a name, a step, or an address that is passed on and not captured.
_STORE = re.compile(
    rb"(?<![\w.>])%s\s*+(?:[-+*/%%]?=(?!=)(?=\s*+([\w.>-]++)\s*+;|)|\+\+|--)"
    rb"|(?:\+\+|--|[(,]\s*+&(?![\w\s,&=*]*+\]))\s*+(?=%s)" % (_PLACE, _PLACE)
)
_SWITCH = re.compile(rb"(?:[Ss]et_?[Dd]evice|ExchangeDevice)\w*\s*\(")
_CONTEXT_TEST = re.compile(rb"rimary(?:CtxGetState|Context|_context)")
_CALL = re.compile(rb"(?<!\w)(?!(?:if|while|for|switch|return|assert|void)\b)\w*[a-z]\w*\s*(?:\(|<<<)")
_COUNTS_FROM_ZERO = re.compile(rb"\bfor ?\([\w: ]*\b(\w+) ?= ?0 ?;(?=[^{}]*$)")
_CAST = re.compile(r"^(?:static_cast<[\w: ]+>|\(int\)|int(?=\())")
_STARTS_THREAD = re.compile(
    rb"(?i)thread|async|spawn|submit|enqueue|parallel|worker|pool\b|executor|\b(?:post|schedule)\b"
)
_RUNS_AT_EXIT = re.compile(rb"(?i)defer|exit|guard|final|clean|restore|scope")
_MOST_SWITCHES = 16  # that are looked at after a save, so that the work stays linear


class Restore(NamedTuple):
    save: Span
    switch: Span | None  # the name of the call that leaves the saved device, if one is in sight


class _Save(NamedTuple):
    name: Span
    end: int


class Restores:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._code = code = file.code.replace(b"\\", b" ")
        self._saves: dict[str, list[_Save]] = {}
        self._stores: dict[Span, dict[str, list[tuple[int, str]]]] = {}
        self._saves_by_scope: dict[tuple[str, tuple[str, ...]], dict[Function, _Save]] = {}
        self._context_tests = [match.start() for match in _CONTEXT_TEST.finditer(code)]
        for match in _READ_INTO.finditer(code):
            name = lexing.word_around(code, match.start())
            self._saves.setdefault(_name_of(match[1]), []).append(_Save(name, match.end()))
        for name in find_words(code, *_READERS):
            inside = file.argument_list(name.end)
            if inside and (target := _ASSIGNED.search(lead(code, name.start))):
                # ExchangeDevice is its own switch.
                save = _Save(name, name.start if file.text(inside) else inside.end)
                self._saves.setdefault(_name_of(target[1]), []).append(save)
        for place, saves in self._saves.items():
            saves.sort()
            for save in saves:
                if saver := file.function_at(save.name.start):
                    self._saves_by_scope.setdefault((place, saver.scope), {}).setdefault(saver, save)

    def made_by(self, call: Span) -> Restore | None:
        arguments = self._file.arguments(call.end) if self._saves else None
        if not arguments or len(arguments) > 1:
            return None
        place = (
            _CAST.sub("", self._file.text(arguments[0]).replace(" ", "")).strip("()").removeprefix("this->")
        )
        # Code that asks whether the device has a context does what a wrapper would.
        asked = bisect_left(self._context_tests, call.start)
        if asked and self._region(call.start).holds(self._context_tests[asked - 1]):
            return None
        return self._restoring(place, call, may_be_copy=True)

    def is_certain(self, restore: Restore) -> bool:
        """Tell whether a switch is in sight, other than one that gives every device a context anyway."""
        if restore.switch is None:
            return False
        index = self._file.text(self._file.argument_list(restore.switch.end) or Span(0, 0)).encode()
        starts = (restore.switch.start, *(b.start for b in self._file.blocks_around(restore.switch.start)))
        return not any(index in _COUNTS_FROM_ZERO.findall(lead(self._code, start)) for start in starts)

    def _restoring(self, place: str, call: Span, *, may_be_copy: bool) -> Restore | None:
        file, saves = self._file, self._saves.get(place, [])
        region = self._region(call.start)
        index = bisect_left(saves, call.start, key=lambda save: save.name.start)
        if index and region.holds((save := saves[index - 1]).name.start):
            return self._within_one_body(place, save, call)
        if not re.fullmatch(r"[A-Za-z_][\w.>-]*", place):
            return None
        values = self._values_stored(place, Span(region.start, call.start)) if may_be_copy else []
        if len(values) == 1 and values[0] in self._saves:
            # A parameter that is given the current device as a default is the device to switch to.
            variable = file.variable(place, call)
            is_default = variable is not None and variable.is_parameter
            return None if is_default else self._restoring(values[0], call, may_be_copy=False)
        if not saves or file.variable(re.split(r"\W", place)[0], call):
            return None
        return self._across_methods(place, call)

    def _within_one_body(self, place: str, save: _Save, call: Span) -> Restore | None:
        file, between = self._file, Span(save.end, call.start)
        base = re.split(r"\W", place)[0]
        if file.variable(base, save.name) != file.variable(base, call) or self._values_stored(place, between):
            return None
        lambdas = self._lambdas_around(between)
        if self._is_on_new_thread(between, lambdas):
            return None  # It takes the device of the thread that started it, as it should.
        if switch := self._switch_away(place, between):
            return Restore(save.name, switch)
        # A lambda may run when a scope ends, so the switch may well come later in the text.
        if lambdas and (switch := self._switch_away(place, Span(call.end, self._region(call.start).end))):
            return Restore(save.name, switch)
        # With no call between, the point of the pair is to create the context.
        return Restore(save.name, None) if _CALL.search(self._code, *between) else None

    def _across_methods(self, place: str, call: Span) -> Restore | None:
        """Pair a member or a global that one function saves, such as a constructor, and another restores."""
        file = self._file
        user = file.function_at(call.start)
        if user is None:
            return None
        lead_up = Span(user.body.start + 1, call.start)
        if self._is_on_new_thread(lead_up, self._lambdas_around(lead_up)) or self._is_thread_body(user.name):
            return None
        for saver, save in self._savers(place, user.scope):
            if saver is user:
                continue
            # An object that only notes its device, and selects it in each method, restores nothing.
            if switch := self._switch_away(place, Span(save.end, saver.body.end)):
                return Restore(save.name, switch)
            is_bare_destructor = user.name.startswith("~") and file.text(user.body).count(";") == 1
            if is_bare_destructor or "restore" in user.name.lower():
                return Restore(save.name, None)
        return None

    def _savers(self, place: str, scope: tuple[str, ...]) -> list[tuple[Function, _Save]]:
        """Return the functions that save the device in this member or global, and not in a local."""
        savers, base = self._saves_by_scope.get((place, scope), {}), re.split(r"\W", place)[0]
        return [(saver, save) for saver, save in savers.items() if not self._file.variable(base, save.name)]

    @cached_property
    def _switches(self) -> list[Span]:
        return [lexing.word_around(self._code, match.start()) for match in _SWITCH.finditer(self._code)]

    def _switch_away(self, place: str, within: Span) -> Span | None:
        """Return the first call there that selects a device other than the one in `place`."""
        switches = self._switches
        first = bisect_left(switches, within.start, key=lambda switch: switch.end)
        for switch in switches[first : first + _MOST_SWITCHES]:
            argument = self._file.text(self._file.argument_list(switch.end) or Span(0, 0))
            if switch.end <= within.end and argument.replace(" ", "").removeprefix("this->") != place:
                return switch
        return None

    def _lambdas_around(self, between: Span) -> list[bytes]:
        """Return how the statements start whose lambdas open in this span, and are still open at its end."""
        if self._file.directives.macro_at(between.end):
            opened = lexing.pair_brackets(self._code, b"{}", self._region(between.end))
            starts = [start for start, end in opened.items() if start < between.end < end]
        else:
            starts = [block.start for block in self._file.blocks_around(between.end)]
        heads = (LAMBDA_HEAD.search(lead(self._code, start)) for start in starts if start >= between.start)
        return [head[1] for head in heads if head]

    def _is_on_new_thread(self, between: Span, lambdas: list[bytes]) -> bool:
        """Tell whether the end of the span runs on another thread than its start."""
        for statement in lambdas:
            named = re.search(rb"(\w+) ?= ?$", statement)
            is_started = _STARTS_THREAD.search(statement) or (
                named and self._is_thread_body(named[1].decode())
            )
            if is_started and not _RUNS_AT_EXIT.search(statement):
                return True
        blocks = (block for block in self._file.blocks_around(between.end) if block.start >= between.start)
        return any(re.search(rb"# ?pragma omp parallel[^{}]*$", lead(self._code, b.start)) for b in blocks)

    def _is_thread_body(self, name: str) -> bool:
        return name.encode() in self._thread_arguments

    @cached_property
    def _thread_arguments(self) -> set[bytes]:
        """The names that are passed, without being called, in a statement that starts a thread."""
        starts = (
            rb"(?:\b(?:j?thread(?:\s+\w+)?|async|pthread_create)|(?:thread|worker)s?_?\s*\.\s*emplace_back)"
        )
        statements = re.findall(starts + rb"\s*[({]([^;{]*)", self._code)
        return {name for arguments in statements for name in re.findall(rb"(\w+)\s*[,)}]", arguments)}

    def _region(self, offset: int) -> Span:
        """Return the macro or the function that holds the offset, or else the code between two functions."""
        if owner := self._file.directives.macro_at(offset) or self._file.function_at(offset):
            return owner.span
        functions = self._file.outline.functions
        index = bisect_left(functions, offset, key=lambda function: function.span.start)
        end = functions[index].span.start if index < len(functions) else len(self._code)
        return Span(functions[index - 1].span.end if index else 0, end)

    def _values_stored(self, place: str, within: Span) -> list[str]:
        """Return the first two values given to a place there, which tells none and one from several.

        A value that is more than a name is empty.
        """
        region = self._region(within.end)
        if region not in self._stores:
            by_place = self._stores[region] = {}
            for match in _STORE.finditer(self._code, *region):
                store = match.start(), _name_of(match[2] or b"")
                by_place.setdefault(_name_of(match[1] or match[3]), []).append(store)
        stores = self._stores[region].get(place, [])
        first = bisect_left(stores, (within.start, ""))
        return [value for start, value in stores[first : first + 2] if start < within.end]


def _name_of(place: bytes) -> str:
    return "".join(place.decode().split())
