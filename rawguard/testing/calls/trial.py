"""One call of the function, in one way."""

from __future__ import annotations

import contextlib
import ctypes
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rawguard.runtime import driver
from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.errors import CudaCallError
from rawguard.testing.calls import libraries
from rawguard.testing.calls.arguments import Array, Call
from rawguard.testing.calls.copies import Place, places_for
from rawguard.testing.calls.outcomes import Outcome, outcome_of
from rawguard.testing.calls.ways import Way, home_device

# How PyTorch, Triton, CuPy and NVIDIA's libraries word a failure of CUDA itself.
_CUDA_ERROR = re.compile(
    r"CUDA (\w+ )?error|\[CUDA\]|cudaError[A-Z]|CUDA_ERROR_|\bCU[A-Z]+_STATUS_|cuFFT error|illegal memory"
)


class Trial(NamedTuple):
    outcome: Outcome
    error: Exception | None  # what the function raised, or CUDA reported after it
    seconds: float = 0.0


def attempt(
    call: Call, way: Way, *, delay: float = 0.0, values: Mapping[Array, Any] = {}, hidden: Array | None = None
) -> Trial:
    """Call the function on copies, with `values` in place of some arrays' own.

    Late inputs arrive `delay` seconds after the call. The outcome leaves out the array `hidden`.
    """
    home = home_device(call.arrays)
    devices = {array.view.device for array in call.arrays} | {way.current_device}
    with DeviceGuard(home), contextlib.ExitStack() as stack:
        _synchronize(devices)
        places = places_for(call.arrays, way)
        _synchronize(devices)
        if way.side_stream and home is not None:
            at_home = {array.view.library for array in call.arrays if array.view.device == home}
            stack.enter_context(libraries.side_stream(at_home, home))
        late = [place for place in places if way.late_inputs and place.array.view.device == home]
        _write([place for place in places if not any(place is other for other in late)], values)
        _hold_up({libraries.current_stream(place.array.view) for place in late}, delay)
        _write(late, values)
        copies = {place.array: libraries.dressed_as(place.array.value, place.view()) for place in places}
        arguments = call.arguments_with(copies)

        started = time.perf_counter()
        try:
            try:
                with DeviceGuard(way.current_device):
                    result = call.make(arguments)
                seconds = time.perf_counter() - started
            finally:
                _synchronize(devices)
        except Exception as error:
            return Trial({}, error)
        label = "the result" if "result" in arguments else "result"
        return Trial(outcome_of(arguments | {label: result}, hidden and copies[hidden]), None, seconds)


def values_as_laid_out(call: Call, way: Way) -> dict[Array, Any]:
    """What the arrays hold once they are in their places, where one may have been written over another."""
    places = places_for(call.arrays, way)
    _write(places, {})
    return {place.array: place.view() for place in places}


def is_cuda_error(error: BaseException | None) -> bool:
    """Whether CUDA's own failure is this error or lies behind it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, CudaCallError) or _CUDA_ERROR.search(str(error)):
            return True
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return False


def _write(places: list[Place], values: Mapping[Array, Any]) -> None:
    for place in places:
        place.write(values.get(place.array, place.array.value))


def _synchronize(devices: set[int | None]) -> None:
    for device in devices - {None}:
        with DeviceGuard(device):
            driver.call("cuCtxSynchronize")


def _hold_up(streams: set[int], seconds: float) -> None:
    """Make the streams wait, by having the driver call the C library's sleep in each."""
    for stream in streams:
        sleep, microseconds = ctypes.CDLL(None).usleep, ctypes.c_void_p(int(seconds * 1e6))
        driver.call("cuLaunchHostFunc", ctypes.c_void_p(stream), sleep, microseconds)
