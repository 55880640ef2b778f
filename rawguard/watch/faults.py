"""Tell the user about a fault or a fact, with the line of their program behind it."""

from __future__ import annotations

import contextlib
import linecache
import os
from collections.abc import Iterator, Sequence
from types import FrameType

from rawguard.runtime.errors import RawguardError
from rawguard.watch import frames, session
from rawguard.watch.frames import Line
from rawguard.watch.log import Record, tell

failures: list[str] = []  # why watchers of this process could not start
_pending: list[Record] = []


class FaultError(RawguardError, RuntimeError):
    """What `--raise` raises at a faulty line. A watcher that catches its own errors lets this one pass."""


def report_fault(kind: str, message: str, *, key: object = None, frame: FrameType | None = None) -> None:
    """Report a fault at the user's current line, or at `frame`. Under `--raise`, raise FaultError.

    `kind` is a rule's name, and `message` may give the cure on a second line. Each kind is reported once a
    line over all the processes of the run; `key` (compared by its repr) tells apart several on one line.
    """
    raise_if_asked(report_fault_at(frames.line_of(frame or frames.user_frame()), kind, message, key=key))


def report_fault_at(
    line: Line | None,
    kind: str,
    message: str,
    *,
    key: object = None,
    related: Sequence[tuple[Line, str]] = (),
) -> Record | None:
    """`report_fault` for a line that has finished running, or for none. Return the fault if it counts."""
    run = session.current()
    if run is None or kind not in run.settings.rules:
        return None
    identity = repr((kind, line and (os.path.abspath(line[0]), line[1]), key))
    if (identity, run.test) not in run.verdicts:
        from rawguard.watch import outcome, statements

        run.verdicts[identity, run.test] = None
        if diagnostic := statements.diagnose(kind, message, line, related):
            first, *rest = message.splitlines()
            others = (f"{caption}: {filename}:{number}" for (filename, number), caption in related)
            text = _text(line, "\n".join([f"error[{kind}]: {first}", *others, *rest]))
            record = Record("fault", identity, text, os.getpid(), run.test, diagnostic)
            run.log.append(record)
            if identity in outcome.new_faults(run):
                run.verdicts[identity, run.test] = record
                _show(run, record)
    return run.verdicts[identity, run.test]


def raise_if_asked(fault: Record | None) -> None:
    run = session.current()
    if fault and run and run.settings.raises:
        raise FaultError(fault.text)


def raise_later(fault: Record | None) -> bool:
    """Keep a fault that was found where nothing can be raised. Return whether `raise_pending` is needed."""
    run = session.current()
    if fault and run and run.settings.raises:
        _pending[:] = [fault]
    return bool(_pending)


def raise_pending() -> None:
    raise_if_asked(_pending.pop() if _pending else None)


def note(message: str, frame: FrameType | None = None) -> None:
    """Say something that is no fault, such as what could not be watched. It is said once in a run."""
    note_at(frames.line_of(frame), message)


def note_at(line: Line | None, message: str) -> None:
    text = _text(line, message)
    _publish(Record("note", text, text, os.getpid()))


def fail(message: str) -> None:
    """Say that a watcher could not start. The program goes on, and the run will fail."""
    failures.append(message)
    _publish(Record("failure", message, f"error: {message}", os.getpid()))


@contextlib.contextmanager
def starting(subject: str) -> Iterator[None]:
    """Turn an error in the block into a failure to watch `subject`."""
    try:
        yield
    except Exception as error:
        fail(f"cannot watch {subject}: {type(error).__name__}: {error}")


def _publish(record: Record) -> None:
    run = session.current()
    if run is None:
        tell(f"rawguard: {record.text}\n")
    elif (record.identity, "") not in run.verdicts:
        run.verdicts[record.identity, ""] = record
        run.log.append(record)
        _show(run, record)


def _show(run: session.Session, record: Record) -> None:
    first = next((other for other in run.log.read() if other.identity == record.identity), record)
    if (first.writer, first.test) == (record.writer, record.test):
        if run.listener:
            run.listener(record)
        else:
            tell(f"rawguard: {record.text}\n")


def _text(line: Line | None, message: str) -> str:
    lines = message.splitlines() or [""]
    if line is not None:
        lines[0] = f"{line[0]}:{line[1]}: {lines[0]}"
        if source := linecache.getline(*line).strip():
            lines.insert(1, f"  {source}")
    return "\n  ".join(lines)
