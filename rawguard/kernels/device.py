"""A reduction of CUDA arrays, from checked arguments to queued kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rawguard.kernels import launcher, libraries
from rawguard.kernels.geometry import Placement
from rawguard.kernels.parameters import POINTERS
from rawguard.kernels.plan import make_plan
from rawguard.kernels.problem import WITH_TIES, Problem
from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.launch.streams import is_capturing, ordered
from rawguard.runtime.views import View, dense_strides

# Takes the input's view, and the outputs' if they were given. Returns new results if they were not.
Reducer = Callable[[View, tuple[View, ...]], Any]

_pack_pointers, _queue = POINTERS.pack, launcher.queue


def prepare(problem: Problem, x: View, outputs: tuple[View, ...]) -> Reducer:
    """A function that solves the problem for any arrays laid out like these."""
    import_cupy("reductions of CUDA arrays")
    guard = DeviceGuard(x.device)
    with guard:
        assert x.device is not None
        solver = Solver(
            problem, [(view.strides, view.pointer % 16) for view in (x, *outputs)], x.library, x.device
        )
    solve: Callable[..., Any] = solver.write if outputs else solver.make
    current_stream = libraries.stream_getter(x)
    one_library = x.library in ("torch", "cupy") and all(view.library == x.library for view in outputs)

    def reduce(x: View, outputs: tuple[View, ...]) -> Any:
        addresses = (x.pointer, outputs[0].pointer, outputs[1].pointer) if outputs else (x.pointer,)
        with guard:
            stream = current_stream()
            if one_library:
                return solve(stream, *addresses)
            with ordered(stream, (x, *outputs), libraries.current_streams((x, *outputs))):
                return solve(stream, *addresses)

    return reduce


class Solver:
    """The launches for one layout. Its device must be current when they are queued.

    Thousands are kept where shapes change, so it is one object and no closure: those wake the collector.
    """

    __slots__ = (
        "first_dtype",
        "memory",
        "scratch_bytes",
        "second_dtype",
        "shape",
        "shifts",
        "steps",
        "strides",
        "ties_dtype",
    )

    def __init__(self, problem: Problem, placements: Sequence[Placement], library: str, index: int) -> None:
        """See `simplify` for the placements."""
        plan = make_plan(problem, placements, launcher.device_properties(index))
        self.shifts, self.scratch_bytes = plan.shifts if any(plan.shifts) else None, plan.scratch_bytes
        self.steps: tuple[launcher.Step, ...] = ()
        for launch in plan.launches:
            self.steps += (launcher.load(launch, index),)
        self.memory = memory = libraries.memory_of(library)
        if len(placements) == 1:
            self.shape, (first, second) = problem.result_shape, problem.result_dtypes
            self.strides = dense_strides(self.shape, 1)
            self.first_dtype, self.second_dtype = memory.dtype(first), memory.dtype(second)
            self.ties_dtype = memory.dtype(problem.ties_dtype) if problem.operation in WITH_TIES else None

    def make(self, stream: int, x: int) -> Any:
        """New results, for the input at this address."""
        new, address = self.memory.new, self.memory.address
        first, second = (
            new(self.shape, self.strides, self.first_dtype),
            new(self.shape, self.strides, self.second_dtype),
        )
        if self.ties_dtype is None:
            self.write(stream, x, address(first), address(second))
            return first, second
        ties = new((*self.shape, 2), dense_strides((*self.shape, 2), 1), self.ties_dtype)
        self.write(stream, x, address(first), address(second), address(ties))
        return first, second, ties

    def write(self, stream: int, x: int, first: int, second: int, ties: int = 0, scratch: int = 0) -> None:
        if self.scratch_bytes and not scratch:
            return self._write_through_scratch(stream, x, first, second, ties)
        if shifts := self.shifts:
            x, first, second = x + shifts[0], first + shifts[1], second + shifts[2]
        pointers = _pack_pointers(x, first, second, ties, scratch)
        for step in self.steps:
            _queue(step, stream, pointers)
        return None

    def _write_through_scratch(self, stream: int, x: int, first: int, second: int, ties: int) -> None:
        """Each call gets its own, from the library's pool, which reuses memory only on the same stream."""
        memory = self.memory
        if memory.knows_graphs or not is_capturing(stream):
            scratch = memory.new((self.scratch_bytes,), (1,), memory.dtype("uint8"))
            self.write(stream, x, first, second, ties, memory.address(scratch))
        else:
            with launcher.graph_memory(self.scratch_bytes, stream) as address:
                self.write(stream, x, first, second, ties, address)
