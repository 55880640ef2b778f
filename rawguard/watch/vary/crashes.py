"""A trial that ends the process's use of CUDA, or that the process itself cannot survive."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

from rawguard.vary import errors
from rawguard.vary.study import Study
from rawguard.vary.verdicts import Verdict, faulty
from rawguard.watch.session import tally
from rawguard.watch.vary.reports import Reporter

_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_SIGACTION_SIZE = 256  # more than any platform's struct takes


@contextlib.contextmanager
def reported(study: Study, reporter: Reporter) -> Iterator[None]:
    """Turn a fatal signal in the block into a report, and then into a new process where there can be one.

    Python's own handlers run only once the faulty code has returned, which it never does. So this one is
    called from C.
    """
    libc = ctypes.CDLL(None)
    saved = {number: ctypes.create_string_buffer(_SIGACTION_SIZE) for number in _SIGNALS}

    def restore() -> None:
        for number, action in saved.items():
            libc.sigaction(number, action, None)

    def handle(number: int) -> None:
        restore()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)  # A new program would inherit the mask.
        try:
            _report(study, reporter, "crashes", f"{signal.Signals(number).name}, {signal.strsignal(number)}")
            if restart := reporter.run.restart:
                restart(False)
        finally:
            os._exit(1)

    handler = _Handler(handle)
    for number in _SIGNALS:
        libc.sigaction(number, None, saved[number])
        libc.signal(number, handler)
    try:
        yield
    finally:
        restore()


def after_losing_cuda(study: Study, reporter: Reporter, error: BaseException) -> None:
    _report(study, reporter, "makes CUDA fail", errors.in_words(error))
    if restart := reporter.run.restart:
        restart(True)
    raise RuntimeError(f"rawguard: CUDA cannot be used after a varied call of {reporter.title}") from error


def _report(study: Study, reporter: Reporter, verb: str, words: str) -> None:
    if fault := study.crash(verb, words):
        reporter.take(faulty(fault))
    else:
        way = study.latest_way
        reporter.take(Verdict(way, "skipped", f"it {verb}, with {words}"))
        tally.note_failure(reporter.run, reporter.title, way.risk)
    reporter.finish()
