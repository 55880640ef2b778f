"""Where in a Python file an event of some role may stand, told from the text alone.

These only save the parse of functions that no rule starts from. Whatever is in doubt is a seed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.api.tables import ABOUT_DEVICES
from rawguard.lint.syntax.python.surface import OWN, Surface
from rawguard.lint.syntax.python.text import Definition, PythonText
from rawguard.lint.syntax.text import find_parts, find_words, last_words, words_in


@cache
def _words(roles: int) -> frozenset[bytes]:
    return last_words(api.names_with(roles))


_GUARDS = _words(Role.GUARD)
_SELECTIONS = _words(Role.SELECTS) - {b"use"} | last_words(api.SELECTING_METHODS)
_PROPERTIES = _words(Role.READS_PROPERTIES) | last_words(api.DEVICE_QUERIES)
_STARTS_IN_CUPY = _words(Role.STARTS_CUDA) | {b"cuda", b"pin_memory", b"Device"}
_STARTS = last_words(
    ["cuda", "pin_memory", *(name for name in api.names_with(Role.STARTS_CUDA) if "cupy" not in name)]
)
_ALLOCATES = last_words([*api.MOVES, *api.FACTORIES, "load"])
_DEVICE_GUARD = re.compile(rb"device(?<!\wdevice)(?<!torch\.device)(?:\s*+\(|(?<=cuda\.device))")
_INDEXED = re.compile(rb"\]\s*+\(")
_GIVEN_GRID = re.compile(rb"grid(?<!\wgrid)\s*+=[^\n]*[,)]")
_CUDA_LITERAL = re.compile(rb"""cuda(?<=['"]cuda)""")
_TAKES_DEVICE = re.compile(rb"(?:device\s*+=|\.to\s*+\()[\s(]*+(?:[\w.]*device\s*+\(\s*+)?\Z")
_NEW_ON_GPU = re.compile(rb"cuda(?:(?<=\.cuda)\s*+\(\s*+\)|\.\w*Tensor\s*+\()")
_DEVICE_IS_NUMBER = re.compile(rb"device\s*=\s*\d")
_SELECTS_ZERO = re.compile(rb"evice\s*+\(\s*+0\s*+\)")
_GIVEN_LITERAL = re.compile(rb'\w++\s*+\([\s(]*+(?:\w++\s*+=\s*+)?(?:[0"]|[\w.]*device\s*+\()')
_LAMBDA = re.compile(rb"\n\w+\s*=\s*lambda\b")


def is_thread_body(surface: Surface, method: Definition) -> bool:
    return method.name == "run" and "threading.Thread" in surface.meaning(method.owner)


class Seeds:
    def __init__(self, text: PythonText, surface: Surface, own_guards: tuple[str, ...]) -> None:
        self._text = text
        self._surface = surface
        self._own_guards = frozenset(map(str.encode, own_guards))

    def of(self, roles: int) -> Iterator[int]:
        """Yield the offsets inside functions at which an event with one of the roles may stand."""
        text = self._text
        names_a_library = text.mentions(*api.LIBRARIES)
        if roles & Role.GUARD and (names_a_library or text.mentions(*self._own_guards)):
            yield from self._guards()
        if roles & Role.LAUNCH:
            if self.may_hold_kernels:
                yield from (match.start() for match in _INDEXED.finditer(text.code))
            yield from self._spelled(self.compilers())
            yield from (match.start() for match in _GIVEN_GRID.finditer(text.code))
            yield from find_parts(text.code, [api.RAW_STREAM])
        if roles & Role.TAKES_POINTERS:
            yield from find_parts(text.code, (b"_ptr(", b"_pointer(", b".ptr"))
        if roles & Role.SPAWNS and text.mentions(b"hread"):
            starters = (
                name for name in api.THREAD_STARTERS if "Pool" not in name or text.mentions(b"ThreadPool")
            )
            yield from self._spelled(last_words(starters))
            yield from (each.span.start for each in text.definitions if is_thread_body(self._surface, each))
        if roles & Role.ONCE and text.mentions(b"cache", b"global", b"memo"):
            yield from self._kept_values()
        if roles & Role.DEVICE_ZERO and names_a_library:
            yield from (
                at for at in self._spelled(_PROPERTIES | _SELECTIONS) if _GIVEN_LITERAL.match(text.code, at)
            )
            yield from (match.start() for match in _SELECTS_ZERO.finditer(text.code))
        if roles & Role.BARE_CUDA and text.mentions(b"cuda"):
            yield from (match.start() for match in _NEW_ON_GPU.finditer(text.code))
            literals = (match.start() - 1 for match in _CUDA_LITERAL.finditer(text.source.data))
            yield from (at for at in literals if _TAKES_DEVICE.search(text.code, max(at - 400, 0), at))

    @cached_property
    def may_hold_kernels(self) -> bool:
        """Whether an `f[x](...)` in this file can be a launch."""
        return any(part in self._text.code for part in api.KERNEL_SIGNS)

    def may_name_zero_outside(self) -> bool:
        if self._text.mentions(b"cuda:0"):
            return True
        return any(self._spelled(_PROPERTIES)) and not _PROPERTIES.isdisjoint(words_in(self._surface.outside))

    def selects_devices(self) -> bool:
        is_named = self._text.mentions(b"cuda", b"cupy", b"accelerator", *self._own_guards)
        return is_named and any(True for seeds in (self._spelled(_SELECTIONS), self._guards()) for _ in seeds)

    def compilers(self) -> set[bytes]:
        """Return the words for what compiles a kernel, and the file's names that use one."""
        text, surface = self._text, self._surface
        if not text.mentions(*last_words(api.KERNEL_LIBRARIES)) or not any(
            find_words(text.code, *api.KERNEL_LIBRARIES)
        ):
            return set()
        words = set(_words(Role.COMPILES))
        made = (
            name
            for name, values in surface.aliases.items()
            if any(word.decode() in each for each in values for word in words)
        )
        return words | last_words([*made, *(each.name for each in text.definitions_with(words))])

    def _guards(self) -> Iterator[int]:
        yield from (match.start() for match in _DEVICE_GUARD.finditer(self._text.code))
        aliases = self._surface.other_names([b"cuda.device", b"device(?= as )"])
        yield from self._spelled({*_GUARDS, *self._own_guards, *map(str.encode, aliases)} - {b"device"})

    def _spelled(self, words: Iterable[bytes]) -> Iterator[int]:
        """Yield the places of these words, and of the other names that the module gives them."""
        code = self._text.code
        if present := self._text.vocabulary.intersection(words):
            spellings = {*map(bytes.decode, present), *self._surface.other_names(present)}
            yield from (span.start for span in find_words(code, *sorted(spellings)))

    def _kept_values(self) -> Iterator[int]:
        code, previous = self._text.code, 0
        for start, end in (definition.span for definition in self._text.definitions):
            keeps = api.CACHE_DECORATOR.search(code, previous, end) or code.find(b"global ", start, end) >= 0
            is_about_one = keeps and ABOUT_DEVICES.search(code[start:end].decode(errors="replace"))
            if is_about_one or (keeps and _CUDA_LITERAL.search(self._text.source.data, start, end)):
                yield start
            previous = end

    def may_start_cuda(self, called: list[str]) -> bool:
        """Tell whether the module's own body may, given the names that it calls."""
        text, surface = self._text, self._surface
        if not called or not text.mentions(*api.LIBRARIES):
            return False
        names = [*called, *(each for name in called for each in surface.aliases.get(name[1:], ()))]
        words = last_words(name.removeprefix(OWN) for name in names)
        if words & (_STARTS_IN_CUPY if text.mentions(b"cupy") else _STARTS) or _LAMBDA.search(
            surface.outside
        ):
            return True
        may_allocate = words & _ALLOCATES or any(".nn." in name for name in names)
        return bool(
            may_allocate
            and (_CUDA_LITERAL.search(text.source.data) or _DEVICE_IS_NUMBER.search(surface.outside))
        )
