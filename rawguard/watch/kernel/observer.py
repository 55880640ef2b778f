"""Judges the launches of one `cupy.RawKernel` for `rawguard run`, and keeps what is costly to find again."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from rawguard.runtime.errors import RawguardError
from rawguard.runtime.launch.cuda_types import Kind
from rawguard.runtime.launch.nvrtc import (
    Program,
    compile_to_ptx,
    import_cupy,
    newest_architecture,
    program_of,
)
from rawguard.runtime.launch.signature import USUAL_ARCHITECTURE, Signature, read_signature
from rawguard.watch.kernel.mistakes import bytes_sent, overlapping_pointers, race_message, wrong_arguments
from rawguard.watch.kernel.ptx import Body, parse_body
from rawguard.watch.kernel.races import Launch, find_race

# A search takes milliseconds, and a kernel that works in place may get a new step number at every launch.
_SEARCHES_A_LINE = 64

Fault = tuple[str, str, str]  # its kind, the parameter, the message


class Observer:
    def __init__(self, program: Program | None, name: str) -> None:
        self._program = program
        self._signature: Signature | None = None
        self._obstacle: str | None = "it was loaded from a cubin or from PTX, which hold no types"
        self._searched: dict[int, set[object]] = collections.defaultdict(set)
        if program is not None:
            try:
                self._signature = read_signature(program, name)
            except RawguardError as error:
                self._obstacle = " ".join(str(error).splitlines()[:2])

    def faults(self, grid: Any, block: Any, arguments: Sequence[object], line: int) -> Iterator[Fault]:
        if self._signature is None:
            raise RawguardError(self._obstacle)
        mistakes = list(wrong_arguments(self._signature, arguments))
        for parameter, message in mistakes:
            yield "kernel-signature", parameter, message
        if not mistakes and isinstance(grid, tuple) and isinstance(block, tuple):
            extents = tuple(max(int(size), 1) for sizes in (block, grid) for size in (*sizes, 1, 1, 1)[:3])
            yield from self._races(self._signature, extents, arguments, self._searched[line])

    def _races(
        self,
        signature: Signature,
        extents: tuple[int, ...],
        arguments: Sequence[object],
        searched: set[object],
    ) -> Iterator[Fault]:
        views = overlapping_pointers(signature, arguments)
        if not views or len(searched) >= _SEARCHES_A_LINE:
            return
        types = [parameter.type for parameter in signature.parameters]
        sent = [bytes_sent(*pair) for pair in zip(types, arguments, strict=True)]
        lowest = min(view.pointer for view in views.values())
        # Addresses depend on where the arrays lie from each other and on the integers, never on a float.
        case = (
            extents,
            tuple((position, view.pointer - lowest) for position, view in views.items()),
            tuple(
                data
                for data, each in zip(sent, types, strict=True)
                if each.kind not in (Kind.POINTER, Kind.FLOAT)
            ),
        )
        if case in searched:
            return
        searched.add(case)
        if body := _body(self._program, signature, _architecture()):
            restricted = {position for position in views if signature.parameters[position].restrict}
            if race := find_race(Launch(body, extents, sent, set(views), restricted)):
                written = signature.parameters[race.write.parameter].name
                yield "overlapping-output", written, race_message(signature, race, views)


_observers = functools.lru_cache(1024)(Observer)


def observer_of(raw_kernel: Any) -> Observer:
    """One for all equal kernels, since programs often make a RawKernel anew for each launch."""
    return _observers(program_of(raw_kernel), raw_kernel.name)


def _architecture() -> int:
    cuda = import_cupy().cuda
    try:
        return min(int(cuda.Device().compute_capability), newest_architecture())
    except cuda.runtime.CUDARuntimeError:  # no GPU: the launch will say so
        return USUAL_ARCHITECTURE


@functools.lru_cache(256)
def _body(program: Program, signature: Signature, architecture: int) -> Body | None:
    return parse_body(compile_to_ptx(program, architecture).ptx, signature.symbol)
