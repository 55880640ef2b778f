"""Shows a finding only once, even if pre-commit splits a long list of files over several runs."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from collections.abc import Collection

from rawguard.cache import cache_folder
from rawguard.findings.atomic import write_atomically

_FULL_COMMAND = 4000  # bytes of paths; pre-commit splits no shorter list on any system
_LONGEST_BATCH = 3600  # seconds


def checked_before(paths: Collection[str], command: str) -> set[str]:
    """Return the files that earlier batches of this hook have checked, and note these for later ones."""
    if os.environ.get("PRE_COMMIT") != "1":
        return set()
    name = f"batches-{os.getppid()}-{zlib.crc32(os.fsencode(os.getcwd() + command)):x}.json"
    ledger, earlier = os.path.join(cache_folder("lint"), name), set[str]()
    with contextlib.suppress(OSError):
        if time.time() - os.stat(ledger).st_mtime < _LONGEST_BATCH:
            with open(ledger, "rb") as stream:
                earlier = set(os.fsdecode(stream.read()).split("\0"))
        os.unlink(ledger)
    if not earlier.isdisjoint(paths):  # The ledger is of another run.
        earlier = set()
    if sum(map(len, paths)) >= _FULL_COMMAND:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(ledger), exist_ok=True)
            write_atomically(ledger, os.fsencode("\0".join({*earlier, *paths})))
    return earlier
