"""Reads a Python file: a survey of it all, and on request the functions of one name."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from rawguard.findings.source import Span
from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts import model
from rawguard.lint.facts.model import MODULE, Function, Survey
from rawguard.lint.facts.python.seeds import Seeds
from rawguard.lint.syntax.python.surface import OWN, Surface
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.syntax.text import find_words, words_in

if TYPE_CHECKING:
    from rawguard.lint.syntax.python.file import PythonFile

_ATTRIBUTE_CALLED = re.compile(rb"\.(\w++)(?:\.default)?\s*+[(\[]")


class PythonReader:
    def __init__(self, text: PythonText, own_guards: tuple[str, ...]) -> None:
        self.source = text.source
        self._text = text
        self._own_guards = own_guards
        self._surface = Surface(text)
        self._seeds = Seeds(text, self._surface, own_guards)

    # The survey

    def survey(self, roles: int, *, is_library: bool, screens: bool) -> Survey:
        """Return the survey for rules that start from events with these roles."""
        surface, seeds = self._surface, self._seeds
        is_library = is_library and not self.source.data.startswith(b"#!")
        roles = roles if is_library else roles & Role.GUARD
        roots = set(self._functions_at(seeds.of(roles))) if screens else {*surface.functions, MODULE}
        if roles & Role.DEVICE_ZERO and seeds.may_name_zero_outside():
            roots.add(MODULE)
        names, calls = {}, []
        if is_library and roles & ~Role.GUARD:
            imported = words_in(b" ".join(b"%s %s" % statement for statement in self._text.import_statements))
            used = imported.union(_ATTRIBUTE_CALLED.findall(self._text.code))
            names = {model.IMPORTS: _joined(imported), model.USES: _joined(used)}
        if roles & Role.SPAWNS and seeds.selects_devices():
            names[model.SELECTS] = model.ANY
        if roles & Role.STARTS_CUDA:
            called = [name for written in surface.called_outside() for name in surface.expand(written)]
            calls = sorted(set(filter(self._may_be_ours, called)))
            roots.update([MODULE] * seeds.may_start_cuda(called))
        return Survey(sorted(roots), names, calls, is_library)

    def _functions_at(self, offsets: Iterable[int]) -> Iterator[str]:
        """Yield the functions that hold these offsets, less the kernels."""
        offsets = list(offsets)
        definitions = self._text.definitions if offsets else []
        starts = [definition.span.start for definition in definitions]
        pairs = ((bisect_right(starts, offset) - 1, offset) for offset in offsets)
        for index in {
            index for index, offset in pairs if index >= 0 and offset < definitions[index].span.end
        }:
            heading = self._text.code[self._surface.decorators_start(definitions[index]) : starts[index]]
            if not api.KERNEL_DECORATOR.search(heading):
                yield definitions[index].qualified_name

    def _may_be_ours(self, name: str) -> bool:
        if name.startswith(OWN):
            return bool(self._surface.meaning(re.split(r"[.(]", name[1:])[0]))
        return name.partition(".")[0] not in api.NOT_THE_PROJECTS

    # Questions that other files raise

    def meaning(self, name: str) -> list[str]:
        """Return what a name of the module's stands for; see `Surface.meaning`."""
        return self._surface.meaning(name)

    def users(self, name: str) -> tuple[list[str], list[str]]:
        """Return the functions that mention a name, and the other names that the module gives it."""
        surface = self._surface
        aliases = surface.other_names([name.encode()])
        aliases |= {
            alias
            for alias, names in surface.aliases.items()
            if any(f"{name}." in each or f"{name}(" in each for each in names)
        }
        mentions = find_words(self._text.code, name, *sorted(aliases))
        offsets = (span.start for span in mentions if not self._text.code.endswith(b"def ", 0, span.start))
        return sorted(set(self._functions_at(offsets))), sorted(aliases)

    # Functions

    def unit(self, name: str) -> list[Function]:
        """Return the functions of one name, such as `Class.method`, each followed by those that it holds."""
        from rawguard.lint.facts.python.functions import read_function, read_module

        if name == MODULE:
            return read_module(self._surface, self._own_guards)
        definitions = self._surface.functions.get(name, ())
        functions = [
            each for one in definitions for each in read_function(self._surface, one, self._own_guards)
        ]
        for event in (event for function in functions for event in function.events):
            if event.roles & Role.INDEXED and not self._seeds.may_hold_kernels:
                event.roles &= ~(Role.INDEXED | Role.LAUNCH)
            makers = (
                each[:-2] for each in event.name.split("|") if each.startswith(OWN) and each.endswith("()")
            )
            if any(re.split(r"[:.]", maker)[-1].encode() in self._compilers for maker in makers):
                event.roles |= Role.LAUNCH | Role.COMPILED
        return functions

    @cached_property
    def _compilers(self) -> set[bytes]:
        return self._seeds.compilers()

    @cached_property
    def file(self) -> PythonFile:
        """The whole file, parsed."""
        from rawguard.lint.syntax.python.file import PythonFile

        return PythonFile(self._text)

    def identify(self, span: Span) -> tuple[str, str]:
        return self.file.identify(span)


def _joined(words: set[bytes]) -> str:
    return b" ".join(words).decode(errors="replace")
