"""Record the Python stack of each thread that creates a context, without ever taking the GIL.

CUPTI calls back while the driver holds its locks. A Python callback would wait there for the GIL, which
another thread may hold while it waits for those locks, as in `torch.cuda.set_device`. So the callback only
raises SIGURG, and faulthandler, which needs no GIL, writes the thread's stack to a file.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import re
import signal
from collections.abc import Callable
from types import FrameType

from rawguard.watch.session import log
from rawguard.watch.session.frames import Line

_HEADING = "Stack (most recent call first):"
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


class Recorder:
    """Calls `wake(frame)` on the main thread soon after each SIGURG."""

    def __init__(self, wake: Callable[[FrameType | None], object]) -> None:
        # SIGURG is all but unused, and harmless if the program resets its handler.
        with contextlib.suppress(ValueError):  # Off the main thread, the last look must do.
            signal.signal(signal.SIGURG, lambda _, frame: wake(frame))
        self._open_file()
        os.register_at_fork(after_in_child=self._open_file)

    def _open_file(self) -> None:
        self._descriptor = log.nameless_file()
        self._taken = 0
        faulthandler.register(signal.SIGURG, self._descriptor, all_threads=False, chain=True)

    def take(self) -> list[list[Line]]:
        """The stacks since the last call, oldest first, each from its innermost frame outwards.

        A thread that runs no Python leaves none.
        """
        try:
            size = os.fstat(self._descriptor).st_size
            text = os.pread(self._descriptor, max(size - self._taken, 0), self._taken).decode("latin-1")
        except OSError:  # The program has closed every descriptor.
            return []
        self._taken += len(text)
        return [
            [(_unescape(filename), int(line)) for filename, line in _FRAME.findall(stack)]
            for stack in text.split(_HEADING)[1:]
        ]


def _unescape(filename: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[match.lastindex or 0], 16)), filename)
