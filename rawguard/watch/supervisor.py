"""Run a command as a child, and stand in for it towards whoever started the run."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from rawguard.findings.errors import UsageError, describe_os_error
from rawguard.watch import session
from rawguard.watch.session import log, outcome

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")
_SET_PARENT_DEATH_SIGNAL = 1


def supervise(
    executable: str, words: Sequence[str], run: session.Session, output: outcome.Output, descriptor: int
) -> int:
    """Run a command to its end, conclude the session whose log `descriptor` holds, and return the status."""
    try:
        status = _wait_for(executable, words)
        concluded = outcome.conclude(run, output, status)
    finally:
        log.destroy(run.address, descriptor)
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return concluded


def command_line(
    executable: str, words: Sequence[str], run: session.Session, output: outcome.Output, descriptor: int
) -> list[str]:
    """Return a command that this process can become, in order to `supervise` with these arguments."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    code = f"import sys; sys.path.append({root!r}); import {__name__} as s; sys.exit(s.resume(*sys.argv[1:]))"
    state = [run.encoded(), json.dumps(output), str(descriptor)]
    return [sys.executable, "-I", "-S", "-c", code, *state, executable, *words]


def resume(run: str, output: str, descriptor: str, executable: str, *words: str) -> int:
    os.set_inheritable(int(descriptor), False)
    try:
        return supervise(
            executable, words, session.decode(run), outcome.Output(*json.loads(output)), int(descriptor)
        )
    except UsageError as error:
        print(f"rawguard: error: {error}", file=sys.stderr)
        return outcome.CANNOT_WATCH


def _wait_for(executable: str, words: Sequence[str]) -> int:
    tie = _die_with_parent if sys.platform == "linux" else None
    try:
        child = subprocess.Popen(words, executable=executable, close_fds=False, preexec_fn=tie)
    except OSError as error:
        raise UsageError(f"cannot run {words[0]}: {describe_os_error(error)}") from error

    def pass_on(number: int, _: object) -> None:
        if signal.Signals(number).name not in _FROM_KEYBOARD or not _has_the_terminal():
            child.send_signal(number)

    for name in _PASSED_ON:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), pass_on)
    return child.wait()


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _has_the_terminal() -> bool:
    """Tell whether the keyboard's signals reach this process group, and so the child too."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
