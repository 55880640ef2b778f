"""The facts of a project's files, read on first use, and a note of which file needed which."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rawguard.findings.errors import FileError
from rawguard.lint.facts.model import Function

if TYPE_CHECKING:
    from rawguard.lint.scan import Reader
    from rawguard.lint.workspace.record import Record

_OPEN_READERS = 100  # Each holds its file several times over.


class Facts:
    """Every method takes the `asker`: the file whose findings depend on the answer."""

    def __init__(self, records: dict[str, Record], open_reader: Callable[[str], Reader]) -> None:
        self.records = records
        self._numbers = {path: number for number, path in enumerate(records)}
        self._open = lru_cache(_OPEN_READERS)(open_reader)
        self._units: dict[tuple[str, str], list[Function]] = {}
        self._answers: dict[str, dict[str, Any]] = {}
        self._changed: set[str] = set()
        self._indexes: dict[str, dict[str, list[str]]] = {}
        self._needs: dict[str, set[int | str]] = {}

    def note(self, asker: str, path: str) -> None:
        self._needs.setdefault(asker, set()).add(self._numbers[path])

    def reader(self, asker: str, path: str) -> Reader:
        self.note(asker, path)
        return self._open(path)

    def ask(self, asker: str, path: str, question: str, name: str = "") -> Any:
        """Return what the method `question` of a file's reader says of a name; None if it cannot be read."""
        self.note(asker, path)
        if path not in self._answers:
            self._answers[path] = json.loads(self.records[path].answers or "{}")
        answers, key = self._answers[path], f"{question} {name}"
        if key not in answers and self.records[path].survey:
            try:
                answers[key] = answer(self._open(path), question, name)
            except (FileError, RecursionError):
                answers[key] = None  # The file's own check reports it.
            self._changed.add(path)
        return answers.get(key)

    def unit(self, asker: str, path: str, name: str) -> list[Function]:
        """Return a file's functions of one name, and those inside them."""
        self.note(asker, path)
        if (path, name) not in self._units:
            unit = self._units[path, name] = list(
                map(Function.from_data, self.ask(asker, path, "unit", name) or ())
            )
            for function in unit:
                function.path, function.unit = path, unit
        return self._units[path, name]

    def files_with(self, asker: str, kind: str, name: str) -> list[str]:
        """Return the files whose surveys list the name under a kind, in order."""
        self._needs.setdefault(asker, set()).add(f"{kind} {name}")
        if kind not in self._indexes:
            index = self._indexes[kind] = {}
            for path, record in self.records.items():
                for each in record.survey.names.get(kind, "").split() if record.survey else ():
                    if each in index:
                        index[each].append(path)
                    else:
                        index[each] = [path]
        return self._indexes[kind].get(name, [])

    def keep(self) -> None:
        """Put what was learnt into the records."""
        for path in self._changed:
            self.records[path].answers = json.dumps(self._answers[path], separators=(",", ":"))
        for path, needs in self._needs.items():
            self.records[path].needs = list(needs.union(self.records[path].needs))


def answer(reader: Reader, question: str, name: str) -> Any:
    """Return a reader's answer as plain data."""
    result = getattr(reader, question)(name)
    return [function.data() for function in result] if question == "unit" else result
