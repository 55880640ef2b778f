"""What depends on where the output goes: colour, progress, and paths and text made fit to show."""

from __future__ import annotations

import os
import re
import sys
import time
from typing import TextIO

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or _is_terminal(stream)


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def shown_path(path: str) -> str:
    """Return the path relative to the working directory if it is below it, with forward slashes."""
    return path.removeprefix(os.path.join(os.getcwd(), "")).replace(os.sep, "/")


def printable(text: str) -> str:
    """Replace the characters with which source or a file name could move the cursor or reorder a line."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", "\ufffd", text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tell(text: str) -> None:
    print(text, file=sys.stderr)


class Progress:
    """One line on a terminal, drawn only once a run has proved long."""

    def __init__(self) -> None:
        self._next_draw = time.monotonic() + _QUIET_SECONDS
        self._is_drawn = False

    def __enter__(self) -> Progress:
        return self

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self._next_draw and _is_terminal(sys.stderr):
            self._next_draw, self._is_drawn = time.monotonic() + _REDRAW_SECONDS, True
            print(f"\rChecked {done:,} of {total:,} files", end="", file=sys.stderr, flush=True)

    def __exit__(self, *exception: object) -> None:
        if self._is_drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
