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
from rawguard.lint.syntax.python.surface import OWN, Surface
from rawguard.lint.syntax.python.text import Definition, PythonText
from rawguard.lint.syntax.text import find_words, last_words, words_in

if TYPE_CHECKING:
    from rawguard.lint.facts.python.functions import FunctionReader
    from rawguard.lint.syntax.python.file import PythonFile

_GUARD_WORDS = last_words(api.names_with(Role.GUARD))
_LIBRARY_WORDS = last_words(
    [*api.names_with(Role.SELECTS | Role.READS_PROPERTIES | Role.LAUNCH), *api.SELECTING_METHODS]
)
_THREAD_WORDS = last_words(api.THREAD_STARTERS)
_STARTING_WORDS = last_words(
    ["cuda", *(name for name in api.names_with(Role.STARTS_CUDA) if "cupy" not in name)]
)
_CUPY_WORDS = last_words(["cuda", "Device", *api.names_with(Role.STARTS_CUDA)])
_ALLOCATING_WORDS = last_words([*api.MOVES, *api.FACTORIES, "load"])
_LAMBDA = re.compile(rb"\n\w+\s*=\s*lambda\b")
_CUDA_LITERAL = re.compile(rb"""cuda(?<=['"]cuda)""")
_DEVICE_KEYWORD = re.compile(rb"device\s*=\s*\d")
_ATTRIBUTE_CALLED = re.compile(rb"\.(\w++)(?:\.default)?\s*+[(\[]")
_DEVICE_GUARD = re.compile(rb"device(?<!\wdevice)(?<!torch\.device)(?:\s*+\(|(?<=cuda\.device))")
_INDEXED = re.compile(rb"\]\s*+\(")
_BARE_CUDA = re.compile(rb"""cuda(?<=['"]cuda)['"]""")
_WHOLE_PARSE_AFTER = 3  # requests, each of which would otherwise parse the module's own code again


class PythonReader:
    def __init__(self, text: PythonText, own_guards: tuple[str, ...]) -> None:
        self.source = text.source
        self._text = text
        self._own_guards = own_guards
        self._surface = Surface(text)
        self._parsed: tuple[set[Definition] | None, PythonFile, FunctionReader] | None = None
        self._parses = 0

    # The survey

    def survey(self, *, is_library: bool, screens: bool) -> Survey:
        text = self._text
        is_library = is_library and not self.source.data.startswith(b"#!")
        if not screens:
            roots = {*self._surface.functions, MODULE}
        elif is_library or text.mentions(*api.LIBRARIES, *map(str.encode, self._own_guards)):
            roots = set(self._functions_at(self._seeds(is_library=is_library)))
        else:
            roots = set()
        names, calls = {}, set()
        if is_library:
            surface = self._surface
            imported = words_in(b" ".join(b"%s %s" % statement for statement in surface.import_statements))
            used = imported.union(_ATTRIBUTE_CALLED.findall(text.code))
            names = {model.IMPORTS: _joined(imported), model.USES: _joined(used)}
            called = surface.called_outside()
            calls = {
                name for written in called for name in surface.expand(written) if self._may_be_ours(name)
            }
            if self._may_start_cuda(called):
                roots.add(MODULE)
        self._prepare(roots)
        return Survey(sorted(roots), names, sorted(calls), is_library)

    def _seeds(self, *, is_library: bool) -> Iterator[int]:
        """Yield the offsets of all that could be an event from which a rule starts."""
        text, code = self._text, self._text.code
        words = {*_GUARD_WORDS, *map(str.encode, self._own_guards)}
        if is_library:
            words |= _LIBRARY_WORDS | (_THREAD_WORDS if text.mentions(b"hread") else set())
            yield from (match.start() for match in _BARE_CUDA.finditer(self.source.data))
            yield from (span.start for span in find_words(code, "data_ptr", "ptr") if b"ptr" in code)
            if self._may_hold_kernels:
                yield from (match.start() for match in _INDEXED.finditer(code))
            if not text.vocabulary.isdisjoint(last_words(api.KERNEL_LIBRARIES)):
                yield from (definition.span.start for definition in text.definitions)
            yield from self._kept_values()
        if present := words & text.vocabulary:
            if b"device" in present:
                yield from (match.start() for match in _DEVICE_GUARD.finditer(code))
            spelled = (present - {b"device"}) | self._aliases_of(present)
            yield from (span.start for span in find_words(code, *map(bytes.decode, spelled)))

    @cached_property
    def _may_hold_kernels(self) -> bool:
        return api.KERNEL_SIGNS.search(self._text.code) is not None

    def _kept_values(self) -> Iterator[int]:
        """Yield the functions that may keep what they find out about a device."""
        code, previous = self._text.code, 0
        for definition in (
            self._text.definitions if b"cache" in code or b"global" in code or b"memo" in code else ()
        ):
            start, end = definition.span
            keeps = api.CACHE_DECORATOR.search(code, previous, end) or code.find(b"global", start, end) >= 0
            if keeps and api.ABOUT_DEVICES.search(code[start:end].decode(errors="replace")):
                yield start
            previous = end

    def _aliases_of(self, words: Iterable[bytes]) -> set[bytes]:
        """Return the other names that imports and assignments give to these."""
        wanted = {word.decode() for word in words}
        tables = (self._surface.imports, self._surface.aliases)
        return {
            alias.encode()
            for table in tables
            for alias, names in table.items()
            if any(name.rpartition(".")[2].removeprefix(OWN) in wanted - {alias} for name in names)
        }

    def _functions_at(self, offsets: Iterable[int]) -> Iterator[str]:
        definitions = self._text.definitions
        starts = [definition.span.start for definition in definitions]
        for index in {
            bisect_right(starts, offset) - 1 for offset in offsets if self._is_inside(starts, offset)
        }:
            previous = definitions[index - 1].span.end if index else 0
            heading = self._text.code[previous : starts[index]].rpartition(b"class ")[2]
            if not api.KERNEL_DECORATOR.search(heading):
                yield definitions[index].qualified_name

    def _is_inside(self, starts: list[int], offset: int) -> bool:
        index = bisect_right(starts, offset)
        return index > 0 and offset < self._text.definitions[index - 1].span.end

    def _may_start_cuda(self, called: set[bytes]) -> bool:
        text, surface = self._text, self._surface
        if not text.mentions(*api.LIBRARIES):
            return False
        names = [name for written in called for name in surface.expand(written)]
        names += [each for name in names if name[1:] in surface.aliases for each in surface.aliases[name[1:]]]
        words = last_words(names).union(_ATTRIBUTE_CALLED.findall(surface.outside))
        if words & (_CUPY_WORDS if text.mentions(b"cupy") else _STARTING_WORDS) or _LAMBDA.search(
            surface.outside
        ):
            return True
        may_allocate = words & _ALLOCATING_WORDS or any(".nn." in name for name in names)
        return (
            bool(may_allocate)
            and (_CUDA_LITERAL.search(text.source.data) or _DEVICE_KEYWORD.search(surface.outside))
            is not None
        )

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
        aliases = {alias.decode() for alias in self._aliases_of([name.encode()])}
        aliases |= {
            alias
            for alias, names in surface.aliases.items()
            if any(f"{name}." in each or f"{name}(" in each for each in names)
        }
        mentions = find_words(self._text.code, name, *sorted(aliases))
        offsets = (span.start for span in mentions if not self._text.code.endswith(b"def ", 0, span.start))
        return sorted(set(self._functions_at(offsets))), sorted(aliases)

    # Functions

    def _prepare(self, names: Iterable[str]) -> None:
        """See that the parse at hand holds these functions."""
        wanted = {definition for name in names for definition in self._surface.functions.get(name, ())}
        if names and (self._parsed is None or not (self._parsed[0] is None or wanted <= self._parsed[0])):
            from rawguard.lint.facts.python.functions import FunctionReader
            from rawguard.lint.syntax.python.file import PythonFile

            self._parses += 1
            only = wanted if self._parses < _WHOLE_PARSE_AFTER else None
            file = PythonFile(self._text, only)
            self._parsed = only, file, FunctionReader(file, self._own_guards)

    def unit(self, name: str) -> list[Function]:
        """Return the functions of one name, such as `Class.method`, each followed by those that it holds."""
        self._prepare([name])
        assert self._parsed
        _, file, reader = self._parsed
        if name == MODULE:
            return reader.module()
        functions = []
        for definition in self._surface.functions.get(name, ()):
            word = file.root.descendant_for_byte_range(definition.name_end - 1, definition.name_end)
            if word and word.parent and word.parent.type == "function_definition":
                scope = tuple(filter(None, definition.owner.split(".")))
                functions += reader.function(word.parent, definition.name, scope)
        may_compile = any(find_words(self._text.code, *api.KERNEL_LIBRARIES))
        for event in (event for function in functions for event in function.events):
            if event.roles & Role.INDEXED and not self._may_hold_kernels:
                event.roles &= ~(Role.INDEXED | Role.LAUNCH)
            event.roles |= Role.COMPILED * (may_compile and "()" in event.name)
        return functions

    @cached_property
    def file(self) -> PythonFile:
        """The whole file, parsed."""
        from rawguard.lint.syntax.python.file import PythonFile

        return PythonFile(self._text)

    def identify(self, span: Span) -> tuple[str, str]:
        return self.file.identify(span)


def _joined(words: set[bytes]) -> str:
    return b" ".join(words).decode(errors="replace")
