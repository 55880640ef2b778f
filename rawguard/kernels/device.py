"""A reduction of CUDA arrays, from checked arguments to queued kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rawguard.kernels import launcher, libraries
from rawguard.kernels.geometry import Placement
from rawguard.kernels.plan import make_plan
from rawguard.kernels.problem import ITEMSIZES, Problem
from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.launch.streams import is_capturing, ordered
from rawguard.runtime.views import View, dense_strides

# Takes the input's view, and the outputs' if they were given. Returns new results if they were not.
Reducer = Callable[[View, tuple[View, ...]], Any]


def prepare(problem: Problem, x: View, outputs: tuple[View, ...]) -> Reducer:
    """A function that solves the problem for any arrays laid out like these."""
    import_cupy("reductions of CUDA arrays")
    assert x.device is not None
    guard = DeviceGuard(x.device)
    placements = [Placement(view.strides, view.pointer % 16) for view in (x, *outputs)]
    if not outputs:
        shape = problem.result_shape
        placements += [Placement(dense_strides(shape, ITEMSIZES[dtype])) for dtype in problem.result_dtypes]
        new_first, new_second = (libraries.allocator(x, shape, dtype) for dtype in problem.result_dtypes)
    with guard:
        device = launcher.device_properties(x.device)
        plan = make_plan(problem, placements[0], placements[1], placements[2], device)
        run = launcher.make_runner(plan, x.device, device.overlaps_launches)
    if plan.scratch_bytes:
        run = _with_scratch(run, x, plan.scratch_bytes)
    current_stream, address = libraries.stream_getter(x), libraries.address_getter(x)
    one_library = x.library in ("torch", "cupy") and all(view.library == x.library for view in outputs)

    def reduce(x: View, outputs: tuple[View, ...]) -> Any:
        with guard:
            if outputs:
                results, first, second = None, outputs[0].pointer, outputs[1].pointer
            else:
                results = new_first(), new_second()
                first, second = address(results[0]), address(results[1])
            stream = current_stream()
            if one_library:
                run(stream, x.pointer, first, second, 0)
            else:
                views = (x, *outputs)
                with ordered(stream, views, libraries.current_streams(views)):
                    run(stream, x.pointer, first, second, 0)
        return results

    return reduce


def _with_scratch(run: launcher.Runner, view: View, size: int) -> launcher.Runner:
    """Each call gets its own, from the library's pool, which reuses memory only on the same stream."""
    new_scratch, address = libraries.allocator(view, (size,), "uint8"), libraries.address_getter(view)
    # PyTorch's pool sets aside what a graph uses. CuPy's would hand it out again while the graph lives.
    pool_knows_graphs = view.library == "torch"

    def run_with_scratch(stream: int, x: int, first: int, second: int, _: int) -> None:
        if pool_knows_graphs or not is_capturing(stream):
            scratch = new_scratch()
            run(stream, x, first, second, address(scratch))
        else:
            with launcher.graph_memory(size, stream) as scratch:
                run(stream, x, first, second, scratch)

    return run_with_scratch
