"""Which of the project's functions a Python call means, and which calls mean a function."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from rawguard.findings.errors import FileError
from rawguard.lint.facts.python.file import CLASS, FUNCTION, PythonFacts
from rawguard.lint.graph.files import Files, Wanted
from rawguard.lint.graph.modules import Modules
from rawguard.lint.graph.notes import LAYOUT
from rawguard.lint.graph.trace import traced
from rawguard.lint.model import MODULE, NESTED, Event, Function
from rawguard.lint.paths import is_library_path, is_program_file
from rawguard.lint.roles import Role
from rawguard.lint.values.names import BASES, OWN

_STEP = re.compile(r"\(\)|\^|[^.()^]+")
_WORD = re.compile(r"\w+")
_CALLED = re.compile(rb"(?:\.default)?[\s)]*+[(\[]")
_CALLED_BY_CLASS = ("__init__", "__post_init__", "__call__", "__enter__", "forward", "backward")
_MOST_CALLING_FILES = 40


class _Object(NamedTuple):
    kind: str  # module, instance, bases, FUNCTION or CLASS
    path: str  # of a module, without its suffix
    name: str = ""


class PythonCalls:
    def __init__(self, files: Files, modules: Modules) -> None:
        self.files = files
        self.trace = files.trace
        self._modules = modules

    def targets(self, call: Event) -> list[Function]:
        found: list[Function] = []
        for name in call.targets:
            if name.startswith(NESTED):  # A lambda of the module's may be called from any function.
                homes = [call.function.outermost, *self.files.functions(call.function.path, MODULE)]
                found += (function for home in homes for function in home.family if function.name == name)
            else:
                found += self.functions(call.function.path, name)
        if call.roles & (Role.ENTERS | Role.DECORATES):
            found += self.entered(call)
        return list(dict.fromkeys(found))

    def entered(self, call: Event) -> list[Function]:
        """Return the methods that run when a call's result is entered."""
        return [
            function
            for name in call.targets
            for function in self.functions(call.function.path, f"{name}().__enter__")
        ]

    @traced
    def functions(self, path: str, name: str) -> list[Function]:
        """Return the functions that calling a dotted name runs, as the file at `path` writes it."""
        self.trace.note(LAYOUT)
        search = _Search(self, self._modules)
        called = (function for each in search.objects(path, name) for function in search.when_called(each))
        if not is_program_file(path):  # So a test can take no part in a finding of the library's.
            called = (function for function in called if not is_program_file(function.path))
        return [
            function
            for each in dict.fromkeys(called)
            for function in self.files.functions(each.path, each.name)
        ]

    def _file(self, path: str) -> PythonFacts:
        file = self.files.use(path)
        assert isinstance(file, PythonFacts)
        return file

    @traced
    def meaning(self, path: str, name: str) -> list[str]:
        try:
            return self._file(path).meaning(name)
        except FileError:
            return [FUNCTION]  # Reading the function notes the gap.

    def importers(self, name: str) -> Iterator[str]:
        """Yield the library's files that import a name."""
        paths = self.files.with_word(name, "python")
        return (
            path
            for path in paths
            if is_library_path(path, self.files.project.root) and self.imports(path, name)
        )

    def imports(self, path: str, name: str) -> bool:
        return name in self._file(path).syntax.imported_words

    def possible_callers(
        self, function: Function, roles: int, wanted: Wanted | None = None
    ) -> Iterator[Event]:
        """Yield the events that may call a function, by their names alone. Its own file's come first."""
        if function.is_nested:
            homes = [function.outermost]
            if function.outermost.name == MODULE:  # Any function may call a lambda of the module's.
                names = self._file(function.path).names
                homes = [each for name in names for each in self.files.functions(function.path, name)]
            events = (event for home in homes for each in home.family for event in each.marked)
            yield from (event for event in events if function.name in event.targets)
        elif function.name in _CALLED_BY_CLASS and function.scope:
            yield from self.mentions(function.path, function.scope[-1], roles, "", wanted)
        else:
            owner = function.scope[-1] if function.scope and not wanted else ""
            yield from self.mentions(function.path, function.name, roles, owner, wanted)

    def mentions(
        self, home: str, name: str, roles: int, owner: str = "", wanted: Wanted | None = None
    ) -> Iterator[Event]:
        """Yield the events that mention a name which a file defines, or another name for it.

        Without `wanted`, only the library's nearest files are searched, and only if they name the `owner`.
        """
        names = [name] if name else []
        for each in names:
            others = self._users(home, each, owner if each == name else "", is_complete=wanted is not None)
            for path in chain([home] if each == name and home.endswith(".py") else [], others):
                events, aliases = self._mentions_in(path, each, wanted)
                names += [alias for alias in aliases if alias not in names]
                yield from (event for event in events if event.roles & roles)

    def _users(self, home: str, name: str, owner: str, *, is_complete: bool) -> Iterator[str]:
        root, paths = self.files.project.root, self.files.with_word(name, "python")
        if is_complete:
            return iter(paths)
        nearest = sorted(
            (path for path in paths if is_library_path(path, root)),
            key=lambda path: -_shared_folders(path, home),
        )
        return islice(
            (path for path in nearest if self._uses(path, name) and (not owner or self._uses(path, owner))),
            _MOST_CALLING_FILES,
        )

    @traced
    def _uses(self, path: str, name: str) -> bool:
        file = self._file(path)
        code = file.syntax.code
        members = (span for span in file.syntax.places.of([name]) if code[span.start - 1] == ord("."))
        return name in file.syntax.imported_words or any(_CALLED.match(code, span.end) for span in members)

    @traced
    def _mentions_in(self, path: str, name: str, wanted: Wanted | None) -> tuple[list[Event], list[str]]:
        """Return a file's events that mention a name, and the other names that the module gives it."""
        try:
            file = self._file(path)
            aliases = sorted(file.other_names(name, with_classes=wanted is not None))
            words = {name, *aliases}
            functions = self.files.mentioning(file, [*words, *file.members_holding(words)], wanted)
        except FileError:
            return [], []
        events = (
            event for each in functions if wanted or each.outermost.name != MODULE for event in each.marked
        )
        return [
            event
            for event in events
            if any(not words.isdisjoint(_WORD.findall(each)) for each in event.targets)
        ], aliases


def _shared_folders(path: str, other: str) -> int:
    """Return the length of the deepest folder that holds both files. A file is nearest to itself."""
    return len(path) if path == other else os.path.commonprefix([path, other]).rfind(os.sep)  # noqa: RUF071


class _Search:
    """Follows one name through modules, aliases and classes."""

    def __init__(self, calls: PythonCalls, modules: Modules) -> None:
        self._meaning = calls.meaning
        self._modules = modules
        self._seen: dict[tuple[str, str], list[_Object]] = {}

    def objects(self, path: str, name: str) -> list[_Object]:
        steps = _STEP.findall(name.removeprefix(OWN))
        if name.startswith("."):
            for _ in range(len(name) - len(name.lstrip("."))):
                path = os.path.dirname(path)
            found = [_Object("module", path)]
        elif name.startswith(OWN):
            found = self._defined(path, steps.pop(0)) if steps else []
        else:
            top = self._modules.top_level(steps.pop(0), path) if steps else None
            found = [_Object("module", top)] if top else []
        for step in steps:
            found = list(dict.fromkeys(result for each in found for result in self._step(each, step)))
        return found

    def _defined(self, path: str, name: str) -> list[_Object]:
        meaning = self._meaning(path, name)
        if meaning[:1] in ([FUNCTION], [CLASS]):
            return [_Object(meaning[0], path, name)]
        return self._through(path, name, meaning)

    def _through(self, path: str, name: str, others: list[str]) -> list[_Object]:
        if (path, name) not in self._seen:
            self._seen[path, name] = []  # in case it leads back to itself
            self._seen[path, name] = [each for other in others for each in self.objects(path, other)]
        return self._seen[path, name]

    def _step(self, holder: _Object, step: str) -> list[_Object]:
        if step in ("()", BASES):
            return (
                [holder._replace(kind="instance" if step == "()" else "bases")]
                if holder.kind == CLASS
                else []
            )
        if holder.kind == "module":
            file, child = self._modules.file_of(holder.path), self._modules.child(holder.path, step)
            return (self._defined(file, step) if file else []) or (
                [_Object("module", child)] if child else []
            )
        if holder.kind == FUNCTION:
            return []
        return self._member(holder, step) or (self._member(holder, "forward") if step == "apply" else [])

    def _member(self, record: _Object, name: str) -> list[_Object]:
        """Return a class's method or inner class, or else that of the first base that has one."""
        classes = [record]
        for each in classes:
            if each.kind != "bases" and (own := self._defined(each.path, f"{each.name}.{name}")):
                return own
            bases = self._through(each.path, each.name, self._meaning(each.path, each.name)[1:])
            classes += [base for base in bases if base.kind == CLASS and base not in classes]
        return []

    def when_called(self, callee: _Object) -> list[_Object]:
        if callee.kind == CLASS:
            return self._member(callee, "__init__") or self._member(callee, "__post_init__")
        if callee.kind == "instance":
            return self._member(callee, "__call__") or self._member(callee, "forward")
        return [callee] if callee.kind == FUNCTION else []
