"""The file to which all the processes of a session append what they find."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from rawguard.watch.session import patches

_FIRST_PRIVATE_DESCRIPTOR = 100
_private: set[int] = set()  # the descriptors of nameless files


# The kinds of record:
#   fault, note   are shown to the user.
#   failure       says that something was not checked, and fails the run.
#   gap           says that a part was not checked, and the run may still pass.
#   expected      is a failure unless some process adds a record `confirmed` with the same identity.
#   joined        shows that at least one process was watched.
#   uses-cuda     names a process that must have ended by the time the run does.
#   restarted     says that an xdist worker has ended on purpose.
#   claimed, varied, unvaried and failed-way are the tally of --vary.
Kind = Literal[
    "fault", "note", "failure", "gap", "expected", "confirmed", "joined", "uses-cuda", "restarted", "claimed",
    "varied", "unvaried", "failed-way",
]  # fmt: skip


class Record(NamedTuple):
    kind: Kind
    identity: str = ""  # Records with the same one are repeats.
    text: str = ""  # as it is shown
    writer: int = 0  # a pid
    test: str = ""  # the test that was running
    details: Any = None  # a fault's diagnostic, the rules of a gap or a part of the tally, as nested lists


class Address(NamedTuple):
    path: str
    inode: int  # The path may come to lead to another file, which must be left alone.


def nameless_file() -> int:
    """Return the descriptor of a new file that goes with the process, however that ends. Linux only."""
    import fcntl

    if hasattr(os, "memfd_create"):
        low = os.memfd_create("rawguard")
    else:  # as in conda's builds
        import tempfile

        low, path = tempfile.mkstemp(prefix="rawguard-")
        os.unlink(path)
    # A low number may be that of a closed standard stream, or one that the program expects to get.
    try:
        fcntl.fcntl(low, fcntl.F_SETFL, os.O_APPEND)
        descriptor = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _FIRST_PRIVATE_DESCRIPTOR)
    finally:
        os.close(low)
    _spare_private_descriptors()
    _private.add(descriptor)
    return descriptor


@functools.cache
def _spare_private_descriptors() -> None:
    """A program that closes all its descriptors must not close ours."""

    def close(original: Callable[[int], None], fd: int) -> None:
        if fd in _private:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        original(fd)

    def close_range(original: Callable[[int, int], None], low: int, high: int) -> None:
        for spared in sorted(_private):
            if low <= spared < high:
                original(low, spared)
                low = spared + 1
        original(low, high)

    patches.wrap(os, "close", close)
    patches.wrap(os, "closerange", close_range)


def create() -> tuple[Address, int]:
    """Make a log. Return its address, and the descriptor to give to `destroy`."""
    if os.path.isdir(f"/proc/{os.getpid()}/fd"):
        descriptor = nameless_file()
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
    else:
        import tempfile

        descriptor, path = tempfile.mkstemp(prefix="rawguard-")
    return Address(path, os.fstat(descriptor).st_ino), descriptor


def destroy(address: Address, descriptor: int) -> None:
    _private.discard(descriptor)
    with contextlib.suppress(OSError):
        if os.fstat(descriptor).st_ino == address.inode:
            os.close(descriptor)
            os.unlink(address.path)


class Log:
    """One process's view of a log. Where the file is out of reach, that is the process's own records."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._records: list[Record] = []
        self._faults: dict[str, list[Record]] = {}  # by test
        self._taken = 0
        self._locks: dict[int, threading.RLock] = {}  # One for each pid: a fork may copy a held lock.

    def append(self, record: Record) -> None:
        try:
            with self._opened(os.O_WRONLY | os.O_APPEND) as descriptor:
                os.write(descriptor, json.dumps(record).encode() + b"\n")
        except OSError:
            self._keep([record])

    def read(self) -> list[Record]:
        """Return every record so far, oldest first."""
        lock = self._locks.setdefault(os.getpid(), threading.RLock())
        with lock, contextlib.suppress(OSError), self._opened(os.O_RDONLY) as descriptor:
            start = os.lseek(descriptor, self._taken, os.SEEK_SET)
            data = os.read(descriptor, os.fstat(descriptor).st_size - start)
            data = data[: data.rfind(b"\n") + 1]
            records = [Record(*json.loads(line)) for line in data.splitlines()]
            if start == self._taken:  # else a signal handler has read them meanwhile
                self._taken += len(data)
                self._keep(records)
        return self._records

    def faults_of(self, test: str) -> list[Record]:
        self.read()
        return self._faults.get(test, [])

    def _keep(self, records: list[Record]) -> None:
        self._records += records
        for record in records:
            if record.kind == "fault":
                self._faults.setdefault(record.test, []).append(record)

    @contextlib.contextmanager
    def _opened(self, flags: int) -> Iterator[int]:
        if os.stat(self._address.path).st_ino != self._address.inode:
            raise FileNotFoundError(self._address.path)
        descriptor = os.open(self._address.path, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def tell(text: str) -> None:
    """Write to standard error in one piece, so that processes do not interleave."""
    # Once it is closed, the next file opened gets its number. Python makes no such file inheritable.
    with contextlib.suppress(OSError):
        if sys.__stderr__ is not None and os.get_inheritable(2):
            os.write(2, text.encode(errors="backslashreplace"))
