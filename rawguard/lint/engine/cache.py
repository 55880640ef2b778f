"""Keeps a project's records between runs, in one file. Whatever goes wrong here costs only time."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
import zlib
from functools import cache

import rawguard
from rawguard.cache import cache_folder
from rawguard.findings.atomic import write_atomically
from rawguard.lint.engine.record import Record

_KEPT_FOR = 30 * 24 * 3600  # seconds after the last write
# A file may change again within one tick of its file system's clock, and keep its stamp.
_COARSEST_TICK = 2 * 10**9


def stamp_of(path: str, status: os.stat_result | None = None) -> str:
    """Return what changes whenever a file does; nothing if it is too new to be sure of that."""
    try:
        status = status or os.stat(path)
    except OSError:
        return ""
    if abs(time.time_ns() - status.st_ctime_ns) < _COARSEST_TICK:
        return ""
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


class Cache:
    def __init__(self, root: str, settings: str) -> None:
        self._key = f"{_linter_version()} {settings} {root}"
        name = f"{settings} {root}".encode(errors="surrogateescape")
        self._path = os.path.join(
            cache_folder("lint"), f"{zlib.crc32(name):08x}{zlib.adler32(name):08x}.json"
        )

    def load(self) -> dict[str, Record]:
        try:
            with open(self._path, "rb") as stream:
                checksum, content = stream.readline(), stream.read()
            if int(checksum) == zlib.crc32(content):
                key, rows = json.loads(content)
                return {path: Record.from_data(row) for path, row in rows.items()} if key == self._key else {}
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            pass
        return {}

    def save(self, records: dict[str, Record]) -> None:
        rows = {path: record.data() for path, record in records.items()}
        content = json.dumps([self._key, rows], separators=(",", ":"), check_circular=False).encode()
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            write_atomically(self._path, b"%d\n" % zlib.crc32(content) + content)
            self._remove_old()

    def _remove_old(self) -> None:
        for entry in os.scandir(os.path.dirname(self._path)):
            if entry.name.endswith((".json", ".tmp")) and time.time() - entry.stat().st_mtime > _KEPT_FOR:
                os.unlink(entry.path)


@cache
def _linter_version() -> str:
    """Return a digest of the linter's code: a version number stays the same between commits."""
    package, digest = os.path.dirname(rawguard.__file__), 0
    trees = (each for part in ("lint", "findings") for each in os.walk(os.path.join(package, part)))
    paths = [
        os.path.join(folder, name)
        for folder, _, names in trees
        for name in names
        if not name.endswith(".pyc")
    ]
    for path in sorted([*paths, os.path.join(package, "callees.py")]):
        with open(path, "rb") as stream:
            digest = zlib.crc32(stream.read(), digest)
    return f"{rawguard.__version__} {digest} {sys.version_info[:2]}"
