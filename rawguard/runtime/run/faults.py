"""Tell the user, on standard error, about a fault or a fact, with the line of their program behind it."""

from __future__ import annotations

import contextlib
import hashlib
import linecache
import os
from types import FrameType

from rawguard.runtime.run import frames, session

_reported: set[str] = set()


def report_fault(kind: str, message: str, *, key: object = None, frame: FrameType | None = None) -> None:
    """Report a fault at the user's current line, or at `frame`. The run will end with status 1.

    `kind` is a short name such as "overlapping-output". Each kind is reported once a line over all the
    processes of the run; `key` (compared by its repr) tells apart several faults of one kind on one line.
    """
    frame = frame or frames.user_frame()
    place = frame and (os.path.abspath(frame.f_code.co_filename), frame.f_lineno)
    identity = repr((kind, place, key))
    if identity not in _reported:
        _reported.add(identity)
        if _first_in_run(identity):
            _write(f"error[{kind}]: {message}", frame)


def note(message: str, frame: FrameType | None = None) -> None:
    """Say something that is no fault, such as what could not be watched."""
    _write(message, frame)


def fault_count() -> int:
    """The faults reported so far by all the processes of the run."""
    run = session.current()
    try:
        return len(os.listdir(run.fault_folder)) if run else len(_reported)
    except OSError:
        return len(_reported)


def _first_in_run(identity: str) -> bool:
    run = session.current()
    if run is None:
        return True
    try:
        name = hashlib.sha256(identity.encode()).hexdigest()
        os.close(os.open(os.path.join(run.fault_folder, name), os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return False
    except OSError:
        pass  # A child has outlived the run.
    return True


def _write(message: str, frame: FrameType | None) -> None:
    lines = message.splitlines() or [""]
    if frame is not None:
        filename = frame.f_code.co_filename
        lines[0] = f"{filename}:{frame.f_lineno}: {lines[0]}"
        source = linecache.getline(filename, frame.f_lineno).strip()
        if source:
            lines.insert(1, f"  {source}")
    # One write to the descriptor: processes do not interleave, and the program may have replaced sys.stderr.
    with contextlib.suppress(OSError):
        os.write(2, ("rawguard: " + "\n  ".join(lines) + "\n").encode(errors="backslashreplace"))
