"""Whose code a stack frame is: the program's own, an installed library's, or rawguard's."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType

import rawguard
from rawguard.watch import session

Line = tuple[str, int]  # a file and a line's number

_RAWGUARD = os.path.dirname(os.path.abspath(rawguard.__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.path.abspath(os.__file__)) + os.sep
_COMMANDS = os.path.dirname(os.path.abspath(sys.executable))
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def is_own_code(frame: FrameType) -> bool:
    """Whether the frame runs the program's own code: not the standard library, a package or rawguard."""
    filename = frame.f_code.co_filename
    if filename.startswith("<"):
        # Generated code is a library's, unless it is the program itself, as with `python -c`.
        return frame.f_globals.get("__name__") == "__main__"
    return is_own_file(filename)


def line_of(frame: FrameType | None) -> Line | None:
    return frame and (frame.f_code.co_filename, frame.f_lineno)


def is_rawguard_file(filename: str) -> bool:
    return filename.startswith(_RAWGUARD)


def calling_frame() -> FrameType | None:
    """The innermost frame outside rawguard: the code that called whatever a watcher has wrapped."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_rawguard_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_frame() -> FrameType | None:
    """The innermost frame of the program's own code; failing that `calling_frame()`, which may be None."""
    frame = innermost = calling_frame()
    while frame is not None and not is_own_code(frame):
        frame = frame.f_back
    return frame or innermost


def is_own_file(filename: str) -> bool:
    """`is_own_code` for a frame of which only the file is known."""
    if filename == "<string>":
        return sys.argv[:1] == ["-c"]
    run = session.current()
    return _is_own_file(filename, run.settings.program if run else "")


@functools.cache
def _is_own_file(filename: str, program: str) -> bool:
    if filename.startswith("<"):
        return False
    path = os.path.abspath(filename)
    if program and (path + os.sep).startswith(program + os.sep):
        return True
    installed = path.startswith((_RAWGUARD, _STANDARD_LIBRARY)) or _PACKAGE_FOLDERS & set(path.split(os.sep))
    return not installed and os.path.dirname(path) != _COMMANDS
