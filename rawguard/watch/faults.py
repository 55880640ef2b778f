"""Tell the user, on standard error, about a fault or a fact, with the line of their program behind it."""

from __future__ import annotations

import contextlib
import hashlib
import linecache
import os
from types import FrameType

from rawguard.watch import frames, session

Place = tuple[str, int]  # A file and a line.

_reported: set[str] = set()


def report_fault(kind: str, message: str, *, key: object = None, frame: FrameType | None = None) -> None:
    """Report a fault at the user's current line, or at `frame`. The run will end with status 1.

    `kind` is a short name such as "overlapping-output". Each kind is reported once a line over all the
    processes of the run; `key` (compared by its repr) tells apart several faults of one kind on one line.
    """
    report_fault_at(place_of(frame or frames.user_frame()), kind, message, key=key)


def report_fault_at(place: Place | None, kind: str, message: str, *, key: object = None) -> None:
    """`report_fault` for a line that has finished running, or for none."""
    identity = repr((kind, place and (os.path.abspath(place[0]), place[1]), key))
    if identity not in _reported:
        _reported.add(identity)
        if _first_in_run(identity):
            note_at(place, f"error[{kind}]: {message}")


def note(message: str, frame: FrameType | None = None) -> None:
    """Say something that is no fault, such as what could not be watched."""
    note_at(place_of(frame), message)


def place_of(frame: FrameType | None) -> Place | None:
    return frame and (frame.f_code.co_filename, frame.f_lineno)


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


def note_at(place: Place | None, message: str) -> None:
    lines = message.splitlines() or [""]
    if place is not None:
        filename, line = place
        lines[0] = f"{filename}:{line}: {lines[0]}"
        source = linecache.getline(filename, line).strip()
        if source:
            lines.insert(1, f"  {source}")
    # One write to the descriptor: processes do not interleave, and the program may have replaced sys.stderr.
    with contextlib.suppress(OSError):
        os.write(2, ("rawguard: " + "\n  ".join(lines) + "\n").encode(errors="backslashreplace"))
