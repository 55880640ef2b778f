"""A Jupyter notebook's code cells, read as one Python file."""

from __future__ import annotations

import json
import re
from bisect import bisect_right

from rawguard.findings.errors import FileError
from rawguard.findings.source import Source

# Under any other cell magic the cell is not Python.
_PYTHON_CELL_MAGICS = {"time", "timeit", "capture", "prun", "debug", "python", "python3"}
_LINE_MAGIC = re.compile(r"(?m)^([ \t]*)(?:%{1,2}[A-Za-z]|!(?!=)|\?).*")


class Notebook(Source):
    def __init__(self, document: Source) -> None:
        cells = _code_cells(document.data)
        super().__init__(document.path, "".join(code for _, code in cells).encode(errors="replace"))
        self._document = document
        self._numbers = [number for number, _ in cells]
        self._first_lines = [1]
        for _, code in cells:
            self._first_lines.append(self._first_lines[-1] + code.count("\n"))

    def cell_of(self, line: int) -> tuple[int, int]:
        """The cell, counting all kinds from 1, and the line within it."""
        index = min(bisect_right(self._first_lines, line), len(self._numbers)) - 1
        return self._numbers[index], line - self._first_lines[index] + 1

    def position_of(self, offset: int) -> tuple[int | None, int, int]:
        return *self.cell_of(self.line_of(offset)), self._document_line(offset)

    def _document_line(self, offset: int) -> int:
        """The line of the JSON that holds this code, for tools that show the file as it is stored."""
        line = self.line_text(offset)
        earlier = self.data.count(line.encode(), 0, self.line_start(offset))
        stored = re.escape(json.dumps(line, ensure_ascii=False)[1:-1].encode())
        places = [match.start() for match in re.finditer(stored, self._document.data)]
        return self._document.line_of(places[min(earlier, len(places) - 1)]) if places else 1


def _code_cells(data: bytes) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(data) if data.strip() else {"cells": []}
        if (
            str(notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")).lower()
            != "python"
        ):
            return []
        cells = notebook["worksheets"][0]["cells"] if "worksheets" in notebook else notebook["cells"]
        return [
            (number, _as_python("".join(cell.get("source", cell.get("input", "")))))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise FileError(f"not a Jupyter notebook: {cause}") from error


def _as_python(code: str) -> str:
    code = re.sub(r"\r\n?", "\n", code)
    magic = re.match(r"\s*%%(\w+)", code)
    if magic and magic[1] not in _PYTHON_CELL_MAGICS:
        return "\n"
    return _LINE_MAGIC.sub(r"\1pass", code) + "\n"
