"""The hash by which GitHub code scanning follows a line from commit to commit.

Its uploader computes the same from the file on disk, and warns about a result that carries another.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import reduce

from rawguard.findings.errors import FileError
from rawguard.findings.source import read_bytes

_WINDOW = 100  # characters from a line's start, blanks aside
_BASE = 37
_END_OF_FILE = "\uffff"


class LineHashes:
    def __init__(self, path: str) -> None:
        self._windows: list[tuple[str, int]] = []  # each line's characters, and its rank among equal ones
        try:
            text = read_bytes(path).decode(errors="replace")
        except FileError:
            return
        text = re.sub(r"\r\n?", "\n", text).replace(" ", "").replace("\t", "") + _END_OF_FILE
        seen: Counter[str] = Counter()
        for line in re.finditer("(?m)^", text):
            window = text[line.start() : line.start() + _WINDOW]
            seen[window] += 1
            self._windows.append((window, seen[window]))

    def of(self, line: int) -> str | None:
        if not 0 < line <= len(self._windows):
            return None
        window, rank = self._windows[line - 1]
        # JavaScript's characters are UTF-16 units.
        units = memoryview(window.ljust(_WINDOW, "\0").encode("utf-16")).cast("H")[1 : _WINDOW + 1]
        return f"{reduce(lambda value, unit: (value * _BASE + unit) % 2**64, units, 0):x}:{rank}"
