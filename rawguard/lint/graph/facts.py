"""The facts of a project's files, read on first use, and a note of which file needed which."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rawguard.findings.errors import FileError
from rawguard.lint.facts.model import NESTED, Function, Survey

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

    def are_as_before(self, path: str, before: Record) -> bool:
        """Tell whether a changed file gives every answer that it gave, but for where things stand in it."""
        now = self.records[path]
        if not before.survey or not now.survey or before.config != now.config:
            return False
        old = json.loads(before.answers or "{}")
        if _plain(before.survey) != _plain(now.survey):
            return False
        return _without_offsets(old) == _without_offsets(
            {key: self.ask(path, path, *key.split(" ", 1)) for key in old}
        )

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


def _plain(survey: Survey) -> object:
    """Return a survey less its names, each of which is a need of its own."""
    return list(survey.roots), list(survey.import_calls), survey.is_library


def _without_offsets(answers: dict[str, Any]) -> str:
    """Return a file's answers with each offset replaced by its rank among them all."""
    units = {
        key: list(map(Function.from_data, rows))
        for key, rows in answers.items()
        if key.startswith("unit ") and rows
    }
    functions = [function for unit in units.values() for function in unit]
    events = [event for function in functions for event in function.events]
    offsets = {at for each in (*functions, *events) for at in each.span}  # type: ignore[attr-defined]
    offsets.update(at for event in events for at in (event.until, *event.branch))
    rank = {offset: number for number, offset in enumerate(sorted(offsets))}
    for function in functions:
        function.start, function.end = rank[function.start], rank[function.end]
    for event in events:
        event.start, event.end, event.until = rank[event.start], rank[event.end], rank[event.until]
        event.branch = [rank[at] for at in event.branch]
    text = json.dumps(answers | {key: [function.data() for function in unit] for key, unit in units.items()})
    nested = dict.fromkeys(re.findall(rf"{NESTED}\d+ ", text))
    numbers = {name: f"{NESTED}{number} " for number, name in enumerate(nested)}
    return re.sub(rf"{NESTED}\d+ ", lambda match: numbers[match[0]], text)
