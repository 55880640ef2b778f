"""A Jupyter notebook's code cells, read as one Python file."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from typing import Any, NamedTuple

from rawguard.findings.errors import FileError
from rawguard.findings.source import Source
from rawguard.lint.syntax.python.outline import COMMENT_OR_STRING

# Under any other cell magic the cell is not Python.
_PYTHON_CELL_MAGICS = {"time", "timeit", "capture", "prun", "debug", "python", "python3"}
_LINE = r"(?:\\\n|[^\n])*"
# At a statement's start: a magic that runs the Python after its options, or a line that is IPython's alone.
_RUNNER = re.compile(
    r"([ \t]*)(%%?(?:timeit|time|prun)(?:[ \t]+(?:-[nrplsTD][ \t]*[^\s]+|--?[a-z][\w-]*))*[ \t]+)(?=[^\s#])"
)
_ESCAPE = re.compile(rf"([ \t]*)(?:(?:[\w., ]+=[ \t]*)?[%!?]{_LINE}|[\w.*]+\?\??[ \t]*(?=\n))")
_ASSIGNED_RUNNER = re.compile(r"[\w., \t]+=[ \t]*(%time)[ \t]")
_TOKEN = re.compile(COMMENT_OR_STRING.pattern.decode() + r"|\\\n|[\n()\[\]{}]", COMMENT_OR_STRING.flags)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class _Cell(NamedTuple):
    number: int  # counting all kinds from 1
    code: str
    cuts: dict[int, int]  # by line from 0: how many characters of a magic were cut from before its statement


class Notebook(Source):
    def __init__(self, document: Source) -> None:
        self._cells = _code_cells(document.data)
        super().__init__(document.path, "".join(cell.code for cell in self._cells).encode(errors="replace"))
        self._document = document
        self._first_lines = [1]
        for cell in self._cells:
            self._first_lines.append(self._first_lines[-1] + cell.code.count("\n"))

    def cell_of(self, line: int) -> tuple[int, int]:
        """Return the cell's number and the line within it."""
        cell, index = self._cell_at(line)
        return cell.number, index + 1

    def position_of(self, offset: int) -> tuple[int | None, int, int]:
        return *self.cell_of(self.line_of(offset)), self._document_line(offset)

    def column_of(self, offset: int) -> int:
        cell, line = self._cell_at(self.line_of(offset))
        return super().column_of(offset) + cell.cuts.get(line, 0)

    def _cell_at(self, line: int) -> tuple[_Cell, int]:
        index = min(bisect_right(self._first_lines, line), len(self._cells)) - 1
        return self._cells[index], line - self._first_lines[index]

    def _document_line(self, offset: int) -> int:
        """Return the line of the JSON that holds this code, for tools that show the file as it is stored."""
        line = self.line_text(offset).strip()
        earlier = self.data.count(line.encode(), 0, self.line_start(offset))
        spellings = (json.dumps(line, ensure_ascii=is_escaped)[1:-1] for is_escaped in (False, True))
        stored = "|".join(map(re.escape, spellings)).encode()
        places = [match.start() for match in re.finditer(stored, self._document.data)]
        return self._document.line_of(places[min(earlier, len(places) - 1)]) if places else 1


def _code_cells(data: bytes) -> list[_Cell]:
    try:
        notebook = json.loads(data) if data.strip() else {"cells": []}
        if not _is_python(notebook.get("metadata", {})):
            return []
        cells = notebook["worksheets"][0]["cells"] if "worksheets" in notebook else notebook["cells"]
        return [
            _as_python(number, "".join(cell.get("source", cell.get("input", ""))))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise FileError(f"not a Jupyter notebook: {cause}") from error


def _is_python(metadata: dict[str, Any]) -> bool:
    kernel, info = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    return "python" in str(kernel.get("language") or info.get("name") or "python").lower()


def _as_python(number: int, text: str) -> _Cell:
    """Take IPython's syntax out of a cell, and close what it leaves open to swallow the next."""
    text = re.sub(r"\r\n?", "\n", text) + "\n"
    magic = re.match(r"\s*%%(\w+)", text)
    if magic and magic[1] not in _PYTHON_CELL_MAGICS:
        return _Cell(number, "\n", {})
    statements, cuts, line, start = [], {}, 0, 0
    while start < len(text):
        lead = ""
        if runner := _RUNNER.match(text, start):
            lead, start, cuts[line] = runner[1], runner.end(), len(runner[2])
        elif runner := _ASSIGNED_RUNNER.match(text, start):
            lead, start = runner[0].replace("%time", " " * 5), runner.end()
        if escape := _ESCAPE.match(text, start):
            statement, start = f"{escape[1]}pass" + "\n" * (escape[0].count("\n") + 1), escape.end() + 1
        else:
            statement, start = _statement_at(text, start)
        statements.append(lead + statement)
        line += statement.count("\n")
    return _Cell(number, "".join(statements), cuts)


def _statement_at(text: str, start: int) -> tuple[str, int]:
    """Return the logical line that starts here, completed if the text ends first, and where it ends."""
    closers: list[str] = []
    for token in _TOKEN.finditer(text, start):
        if token[0] in _CLOSERS:
            closers.append(_CLOSERS[token[0]])
        elif token[0] in _CLOSERS.values():
            del closers[-1:]
        elif token[0] == "\n" and not closers:
            return text[start : token.end()], token.end()
        elif token.end() == len(text) and token[0].startswith(('"""', "'''")):
            closers.append(token[0][:3])
    return f"{text[start:]}{''.join(reversed(closers))}\n", len(text)
