"""Tell the user about a fault or a fact, with the line of their program behind it."""

from __future__ import annotations

import contextlib
import linecache
import os
from collections.abc import Collection, Iterator, Sequence
from types import FrameType

from rawguard.findings.terminal import printable
from rawguard.runtime.errors import RawguardError
from rawguard.watch import session
from rawguard.watch.session import frames
from rawguard.watch.session.frames import Line
from rawguard.watch.session.log import Record, tell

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
    is_varied: bool = False,
    is_sure: bool = True,
) -> Record | None:
    """`report_fault` for a line that has finished running, or for none. Return the fault if it counts.

    One that is not sure is a warning, which fails nothing.
    """
    run = session.current()
    if run is None or not run.wants(kind):
        return None
    if run.circumstance:
        first, newline, rest = message.partition("\n")
        message, is_varied = f"{first}, when {run.circumstance}{newline}{rest}", True
    identity = repr((kind, line and (os.path.abspath(line[0]), line[1]), key))
    if (identity, run.test) not in run.verdicts:
        from rawguard.watch.session import outcome, statements

        run.verdicts[identity, run.test] = None
        if diagnostic := statements.diagnose(kind, message, line, related):
            code = outcome.VARIED + diagnostic.code if is_varied else diagnostic.code
            diagnostic = diagnostic._replace(code=code, severity="error" if is_sure else "warning")
            first, *lines = message.splitlines()
            others = (f"{caption}: {filename}:{number}" for (filename, number), caption in related)
            text = _text(line, "\n".join([f"{diagnostic.severity}[{kind}]: {first}", *others, *lines]))
            record = Record("fault", identity, text, os.getpid(), run.test, diagnostic)
            run.log.append(record)
            if identity in outcome.new_faults(run):
                run.verdicts[identity, run.test] = record
                _show(run, record)
    return run.verdicts[identity, run.test] if is_sure else None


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
    _publish_failure(_text(None, message))


def cannot_check(rules: Collection[str], message: str, line: Line | None = None) -> None:
    """Fail the run, if it has asked for one of these rules. `message` gives the cure on a second line.

    An ignore comment at `line` excuses the rules that it names.
    """
    if _is_asked_for(rules, line):
        _publish_failure(_text(line, message))


def miss(rules: Collection[str], message: str, line: Line | None = None) -> bool:
    """Note a part of the program that these rules did not see. Return whether the run has asked for one."""
    if not _is_asked_for(rules, line):
        return False
    text = _text(line, f"note: {message}")
    _publish(Record("gap", text, text, os.getpid(), details=sorted(rules)))
    return True


def expect(subject: str, message: str) -> None:
    """Fail the run with `message`, unless one of its processes confirms `subject`."""
    _publish(Record("expected", subject, _text(None, message)))


def confirm(subject: str) -> None:
    _publish(Record("confirmed", subject))


@contextlib.contextmanager
def starting(subject: str) -> Iterator[None]:
    """Turn an error in the block into a failure to watch `subject`."""
    try:
        yield
    except Exception as error:
        fail(f"cannot watch {subject}: {type(error).__name__}: {error}")


def _is_asked_for(rules: Collection[str], line: Line | None) -> bool:
    run = session.current()
    wanted = [rule for rule in rules if run is not None and run.wants(rule)]
    if not wanted or line is None:
        return bool(wanted)
    from rawguard.watch.session import statements

    return not all(statements.is_excused(rule, line) for rule in wanted)


def _publish_failure(text: str) -> None:
    _publish(Record("failure", text, f"error: {text}", os.getpid()))


def _publish(record: Record) -> None:
    run, is_shown = session.current(), record.kind in ("note", "failure")
    if run is None:
        if is_shown:
            tell(f"rawguard: {record.text}\n")
    elif (record.identity, record.kind) not in run.verdicts:
        run.verdicts[record.identity, record.kind] = record
        run.log.append(record)
        if is_shown:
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
    return "\n  ".join(printable(each.expandtabs()) for each in lines)
