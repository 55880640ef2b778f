"""Pairs a cudaSetDevice with the earlier read of the device that it puts back."""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import find_words

_PLACE = rb"(?:this\s*->\s*)?(\w++(?:\s*(?:\.|->)\s*\w+)*)"
# Both patterns also know the wrappers, since a file may be half converted.
_READ_INTO = re.compile(rb"GetDevice\s*\(\s*&\s*\(?\s*" + _PLACE + rb"\s*\)")
_READERS = ("current_device", "get_current_device", "getCurrentDevice", "CurrentDevice", "ExchangeDevice")
_ASSIGNED = re.compile(rb"(?<!\w)" + _PLACE + rb"\s*[=({]\s*(?:\w*::)*$")
_SWITCH = re.compile(rb"(?:[Ss]et_?[Dd]evice|ExchangeDevice)\w*\s*\(")
_CALL = re.compile(rb"(?<!\w)(?!(?:if|while|for|switch|return|assert|void)\b)\w*[a-z]\w*\s*(?:\(|<<<)")
_CAST = re.compile(r"^(?:static_cast<[\w: ]+>|\(int\)|int(?=\())")


class Restore(NamedTuple):
    save: Span
    is_certain: bool  # a switch of device is in sight between the two


class _Save(NamedTuple):
    name: Span
    end: int


class Restores:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._saves: dict[str, list[_Save]] = {}
        self._assigned: dict[tuple[str, Span], list[re.Match[bytes]]] = {}
        self._saves_by_scope: dict[tuple[str, tuple[str, ...]], list[_Save]] = {}
        code = file.code
        for match in _READ_INTO.finditer(code):
            name = Span(match.start() - len(lexing.word_ending_at(code, match.start())), match.start() + 9)
            self._add(match[1], _Save(name, match.end()))
        for name in find_words(code, *_READERS):
            inside = file.argument_list(name.end)
            if inside and (target := _ASSIGNED.search(code, max(name.start - 120, 0), name.start)):
                # ExchangeDevice is its own switch.
                self._add(target[1], _Save(name, name.start if inside.start < inside.end else inside.end))
        for place, saves in self._saves.items():
            saves.sort()
            for save in saves:
                if saver := file.function_at(save.name.start):
                    self._saves_by_scope.setdefault((place, saver.scope), []).append(save)

    def _add(self, place: bytes, save: _Save) -> None:
        self._saves.setdefault("".join(place.decode().split()), []).append(save)

    def made_by(self, call: Span) -> Restore | None:
        arguments = self._file.arguments(call.end)
        if not arguments or len(arguments) > 1:
            return None
        place = (
            _CAST.sub("", self._file.text(arguments[0]).replace(" ", "")).strip("()").removeprefix("this->")
        )
        return self._restoring(place, call, may_be_copy=True)

    def _restoring(self, place: str, call: Span, *, may_be_copy: bool) -> Restore | None:
        file, saves = self._file, self._saves.get(place, [])
        region = self._region(call.start)
        index = bisect_left(saves, call.start, key=lambda save: save.name.start)
        if index and region.holds((save := saves[index - 1]).name.start):
            return self._within_one_body(place, save, call)
        if not re.fullmatch(r"[A-Za-z_][\w.>-]*", place):
            return None
        if may_be_copy and (original := self._copied_from(place, Span(region.start, call.start))):
            # A parameter that is given the current device as a default is the device to switch to.
            variable = file.variable(place, call)
            is_default = variable is not None and variable.is_parameter
            return None if is_default else self._restoring(original, call, may_be_copy=False)
        if not saves or file.variable(re.split(r"\W", place)[0], call):
            return None
        return self._across_methods(place, call)

    def _within_one_body(self, place: str, save: _Save, call: Span) -> Restore | None:
        file, between = self._file, Span(save.end, call.start)
        base = re.split(r"\W", place)[0]
        if file.variable(base, save.name) != file.variable(base, call) or self._assignments(place, between):
            return None
        if _SWITCH.search(file.code, *between):
            return Restore(save.name, is_certain=True)
        # Run when a scope ends, so the switch may well come later in the text.
        is_deferred = re.compile(rb"\[[&=\w, ]+\]\s*[({]").search(file.code, *between)
        if is_deferred and _SWITCH.search(file.code, call.end, self._region(call.start).end):
            return Restore(save.name, is_certain=True)
        # With no call between, the point of the pair is to create the context.
        return Restore(save.name, is_certain=False) if _CALL.search(file.code, *between) else None

    def _across_methods(self, place: str, call: Span) -> Restore | None:
        """A member or a global: saved in one function, such as a constructor, and restored in another."""
        file = self._file
        user = file.function_at(call.start)
        for save in self._saves_by_scope.get((place, user.scope), ()) if user else ():
            saver = file.function_at(save.name.start)
            if not user or not saver or saver is user:
                continue
            if file.variable(re.split(r"\W", place)[0], save.name):
                continue
            # An object that only notes its device, and selects it in each method, restores nothing.
            own_uses = (match.end() for match in _SWITCH.finditer(file.code, save.end, saver.body.end))
            if any(file.text(file.argument_list(end - 1) or Span(0, 0)) != place for end in own_uses):
                return Restore(save.name, is_certain=True)
            is_bare_destructor = user.name.startswith("~") and file.text(user.body).count(";") == 1
            if is_bare_destructor or "restore" in user.name.lower():
                return Restore(save.name, is_certain=False)
        return None

    def _region(self, offset: int) -> Span:
        owner = self._file.directives.macro_at(offset) or self._file.function_at(offset)
        return owner.span if owner else Span(max(offset - 2000, 0), offset)

    def _assignments(self, place: str, within: Span) -> list[bytes]:
        """The values of the first two there, which is enough to tell none and one from several."""
        region = self._region(within.end)
        if (place, region) not in self._assigned:
            name = re.escape(place.encode())
            stores = rb"(?<![\w.>])%s\s*(?:[-+*/%%]?=(?!=)([^;]*)|\+\+|--)" % name
            pattern = re.compile(stores + rb"|(?:\+\+|--|[(,]\s*&)\s*%s\b" % name)
            self._assigned[place, region] = list(pattern.finditer(self._file.code, *region))
        matches = self._assigned[place, region]
        first = bisect_left(matches, within.start, key=lambda match: match.start())
        return [match[1] or b"" for match in matches[first : first + 2] if match.start() < within.end]

    def _copied_from(self, place: str, within: Span) -> str | None:
        if not self._saves:
            return None
        values = [value.strip().decode(errors="replace") for value in self._assignments(place, within)]
        return values[0] if len(values) == 1 and values[0] in self._saves else None
