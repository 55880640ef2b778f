"""A project's files, each opened on first use. Whatever is taken from one is noted in the trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.errors import FileError
from rawguard.findings.source import Source, language_of
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.either import Facts
from rawguard.lint.finding import Gap
from rawguard.lint.graph import screens
from rawguard.lint.graph.index import Index
from rawguard.lint.graph.notes import ANY_CHANGE, DEFINES, LAYOUT, MENTIONS
from rawguard.lint.graph.shelf import Shelf
from rawguard.lint.graph.trace import Trace, traced
from rawguard.lint.model import Function
from rawguard.lint.paths import is_library_path, is_program_file
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.lexing import blank_text
from rawguard.lint.syntax.words import as_bytes

if TYPE_CHECKING:
    from rawguard.lint.config import Config

BINDERS = "binders"  # the C++ files that may export a function, among which most calls in Python are sought


class Project(NamedTuple):
    """What the engine knows of a project."""

    root: str
    paths: Sequence[str]
    load: Callable[[str], Source]
    config_for: Callable[[str], Config]
    words: Mapping[str, bytes]  # of the files that have been surveyed, parted by spaces
    signs: Mapping[str, int]  # of the same files, as `Table.signs_in` gives them
    roles: int  # of all the signs that any rule needs
    use_screens: bool
    shelf: Shelf


class Wanted(NamedTuple):
    """Which functions a search for callers must read: those that meet some needs, or have some names."""

    needs: screens.Needs
    names: str | None  # a pattern


def names_defined(source: Source) -> set[bytes]:
    from rawguard.lint.syntax.cpp import outline

    return outline.names_defined(blank_text(source.parseable)[0])


class Files:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.trace = Trace()
        self._defined = project.shelf.defined
        self._open = project.shelf.files
        self._screens = project.shelf.screens
        self._unreadable: dict[str, dict[str, str]] = {}  # for each index that is made, with the cause

    def prepare(self) -> None:
        for kind in ("cpp", "python", BINDERS):
            self._index(kind).prepare()

    def _index(self, kind: str) -> Index:
        """Return the index of a language's files, less Python's tests and notebooks, or that of `BINDERS`."""
        indexes = self.project.shelf.indexes
        if kind not in self._unreadable:
            index, self._unreadable[kind] = indexes.setdefault(kind, Index()), {}
            language = "cpp" if kind == BINDERS else kind
            own = (path for path in self.project.paths if path not in index and language_of(path) == language)
            for path in (path for path in own if language == "cpp" or not is_program_file(path)):
                try:
                    index.add(path, self._text_to_index(path, kind))
                except FileError as error:
                    self._unreadable[kind][path] = str(error)
        return indexes[kind]

    def _text_to_index(self, path: str, kind: str) -> bytes:
        if kind == BINDERS and not self.may_have(path, Role.BINDS):
            return b""
        return self.project.words.get(path) or self.project.load(path).data

    @contextmanager
    def for_a_while(self, path: str) -> Iterator[Facts]:
        """Yield a file, and then let go of the functions that were read in the meantime."""
        file = self.use(path)
        with file.for_a_while():
            yield file
        self._screens.pop(file, None)
        if not file.has_read_any:
            del self._open[path]

    def open(self, path: str) -> Facts:
        if path not in self._open:
            source, guards = self.project.load(path), self.project.config_for(path).guards
            if language_of(path) == "cython":
                from rawguard.lint.facts.python.cython import CythonFacts

                self._open[path] = CythonFacts(source, guards)
            elif language_of(path) != "cpp":
                from rawguard.lint.facts.python.file import PythonFacts

                self._open[path] = PythonFacts(source, guards)
            else:
                from rawguard.lint.facts.cpp.file import CppFacts

                self._open[path] = CppFacts(source, guards)
        return self._open[path]

    def use(self, path: str) -> Facts:
        self.trace.note(path)
        return self.open(path)

    @traced
    def functions(self, path: str, name: str) -> list[Function]:
        """Return a file's functions of one name. What cannot be read is noted as a gap."""
        try:
            file = self.use(path)
            return self.with_gaps(file, file.functions(name))
        except FileError as error:
            self.trace.note(Gap(path, 0, str(error), is_large=True))
            return []

    def with_gaps(self, file: Facts, functions: list[Function]) -> list[Function]:
        unread = [(each.unread, f"{each.title} could not be parsed") for each in functions if each.unread]
        for span, cause in filter(None, [*unread, file.syntax.damage]):
            home, place = file.place(span)
            is_large = 4 * (span.end - span.start) > len(home.source.data)
            self.trace.note(Gap(home.path, home.source.line_of(place.start), cause, is_large=is_large))
        return functions

    def screen(self, file: Facts) -> screens.Screen:
        if file not in self._screens:
            data, guards = file.source.data, self.project.config_for(file.path).guards
            table, known = (
                screens.table(file.is_python, self.project.roles, guards),
                self.project.signs.get(file.source.path),
            )
            self._screens[file] = screens.Screen(
                file, table.listed(table.signs_in(data) if known is None else known)
            )
        return self._screens[file]

    def may_have(self, path: str, roles: int) -> bool:
        """Tell whether a file may hold a sign of these roles, without opening it if it has been surveyed."""
        is_python, guards = language_of(path) != "cpp", self.project.config_for(path).guards
        if (known := self.project.signs.get(path)) is None:
            table = screens.table(is_python, roles, guards)
            return bool(table.signs_in(self.project.load(path).data))
        return bool(screens.table(is_python, self.project.roles, guards).roles_of(known) & roles)

    def roots(self, file: Facts, needs: screens.Needs) -> list[str]:
        """Return the names of a file's functions that may meet a rule's needs."""
        return self.screen(file).roots(needs) if self.project.use_screens else file.names

    def mentioning(self, file: Facts, words: Iterable[str], wanted: Wanted | None = None) -> list[Function]:
        """Return a file's functions in which any of these words stands, and those inside them."""
        names = dict.fromkeys(file.name_at(span.start) for span in file.syntax.places.of(words))
        if wanted and wanted.names != "":
            roots = set(self.roots(file, wanted.needs))
            names = {
                name: None for name in names if name in roots or (wanted.names and holds(wanted.names, name))
            }
        return [
            each for name in names for function in self.functions(file.path, name) for each in function.family
        ]

    def any_root(self, roles: int) -> Iterator[str]:
        """Yield the files in whose code there is a sign of these roles."""
        self.trace.note(LAYOUT)
        for path in self.project.paths:
            if language_of(path) != "cpp" and not is_library_path(path, self.project.root):
                continue
            with suppress(FileError):
                may_have = self.may_have(path, Role.GPUS) and self.may_have(path, roles)
                if may_have and self.screen(self.open(path)).roots([[roles]]):
                    self.trace.note(path)
                    yield path
        self.trace.note(ANY_CHANGE)

    def with_word(self, word: str, kind: str, note: str = MENTIONS) -> list[str]:
        """Return the files of a language, or the `BINDERS`, in which a word stands, be it in a comment."""
        self.trace.note(note + word)
        found = self._index(kind).with_word(word)
        for path, cause in self._unreadable[kind].items():
            self.trace.note(path)
            self.trace.note(Gap(path, 0, cause, is_large=True))
        return found

    def defines(self, path: str, name: str) -> bool:
        """Tell whether a C++ file seems to define a function, a macro or a class."""
        if path not in self._defined:
            self._defined[path] = names_defined(self.project.load(path))
        return as_bytes(name) in self._defined[path]

    @traced
    def definers(self, name: str) -> list[str]:
        found = [path for path in self.with_word(name, "cpp", DEFINES) if self.defines(path, name)]
        for path in found:
            self.trace.note(path)
        return found
