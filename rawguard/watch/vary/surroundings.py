"""Undo what trials do outside a call's arguments: to globals, closures, class attributes and their arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from rawguard.runtime.errors import RawguardError
from rawguard.runtime.views import describe, library_of
from rawguard.vary import libraries, randomness
from rawguard.vary.call import Call
from rawguard.vary.objects import Snapshot, Walk
from rawguard.watch.vary import project

_MOST_BYTES = 1 << 30


@contextlib.contextmanager
def kept(call: Call) -> Iterator[None]:
    """Put them back once, at the end. Until then a cache of the project's may spare each trial some work."""
    walk = Walk({"": (call.function, call.arguments)}, project.is_programs)
    contents, random_states = Snapshot(walk.holders), randomness.States(walk.generators)
    copied = {id(array.original) for array in call.arrays}
    arrays, room = [], _MOST_BYTES
    for array in walk.every_array:
        if id(array) not in copied and _is_plain(array) and array.nbytes <= room:
            room -= array.nbytes
            arrays.append((array, libraries.snapshot(array)))
    try:
        yield
    finally:
        contents.restore()
        random_states.restore()
        # It fails if CUDA has ended, and that is told elsewhere.
        with contextlib.suppress(RuntimeError):
            for array, values in arrays:
                if not libraries.are_identical(libraries.snapshot(array), values):
                    libraries.overwrite(array, values)


def _is_plain(array: Any) -> bool:
    try:
        return library_of(array) != "other" and describe(array).dtype != "object"
    except RawguardError:
        return False
