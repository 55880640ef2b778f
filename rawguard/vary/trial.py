"""One call of the function, in one way, forward and backward."""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import itertools
import time
from collections.abc import Iterable, Sequence
from typing import Any

from rawguard.runtime import driver
from rawguard.runtime.devices import DeviceGuard, get_device
from rawguard.runtime.errors import CudaCallError, RawguardError
from rawguard.runtime.views import describe, library_of
from rawguard.vary import autograd, errors, libraries
from rawguard.vary.call import Array, Call
from rawguard.vary.interception import Interception
from rawguard.vary.memory import Arena, Place
from rawguard.vary.objects import Walk
from rawguard.vary.ways import Fill, Way

_MOST_YIELDED = 10_000
# How far a nudge moves a number, as a share of it. A GPU may compute float32 with ten bits.
_NUDGES = {"bfloat16": 2.0**-7, "float64": 2.0**-20, "complex128": 2.0**-20}
_USUAL_NUDGE = 2.0**-10


class Trial:
    """`delay` is the seconds by which late inputs arrive. `run` fills in the attributes."""

    def __init__(
        self, call: Call, way: Way, *, delay: float = 0.0, most_operations: int | None = None
    ) -> None:
        self.call, self.way = call, way
        self.results: dict[str, Any] = {}  # copies of what was returned, and of the gradients
        self.written: dict[Array, Any] = {}  # copies of the arguments that the forward pass changed
        self.gradients: set[str] = set()  # the results that the backward pass gave
        self.views: dict[str, Array] = {}  # the results that lie in an argument's memory
        self.addresses: dict[str, range] = {}  # the buffers of the arguments and the results
        self.unreadable: dict[str, Any] = {}
        self.stray_write: tuple[range, str] | None = None
        self.device_left: int | None = None  # if the call has made another device current for good
        self.error: Exception | None = None
        self.is_random = False  # It is known only of a plain trial.
        self.seconds = 0.0  # of the forward pass, on the host
        self._delay = delay
        self._arena = Arena(way)
        self.seen = Interception(self._arena.adopt, way, most_operations)

    def run(self) -> None:
        """Raise CudaLostError if CUDA cannot be used afterwards."""
        with DeviceGuard(self.call.home):
            try:
                self._run()
            except Exception as error:
                self.error = error
            finally:
                self._arena.release()
            if self.error and (ending := errors.ending_of_cuda(self.error)):
                raise errors.CudaLostError from ending
            try:
                self._synchronize()
            except CudaCallError as error:
                raise errors.CudaLostError from error

    @property
    def runs_own_kernels(self) -> bool:
        """Tell of a plain trial whether any code but PyTorch's may have touched its arrays' memory."""
        is_pytorchs = all(array.view.library == "torch" for array in self.call.arrays)
        return bool(self.seen.launches) or self.seen.has_taken_address or not is_pytorchs

    def input_of(self, array: Array) -> Any:
        """Return what an array held before the call."""
        values = self.way.values.get(array, array.values)
        if not self.way.nudge or not array.is_inexact or array.view.itemsize < 2:
            return values
        library, size = libraries.module_of(values), _NUDGES.get(array.view.dtype, _USUAL_NUDGE)
        signs = library.sign(libraries.random_normal(values, self.way.nudge + sum(array.name.encode())))
        with libraries.quiet_arithmetic():
            nudged = libraries.cast(libraries.widened(values) * (1 + size * signs), values.dtype)
        # A limit of the type often stands for "masked", and must not become infinite.
        return library.where(library.isfinite(libraries.widened(nudged)), nudged, values)

    def _run(self) -> None:
        call, way = self.call, self.way
        self._synchronize()
        places = self._arena.places_for(call)
        inputs = {place.array: self.input_of(place.array) for place in places}
        with contextlib.ExitStack() as stack:
            if way.side_stream and call.home is not None:
                at_home = {array.view.library for array in call.arrays if array.view.device == call.home}
                stack.enter_context(libraries.side_stream(at_home, call.home))
            self._write(places, inputs.values())
            dressed = {place.array: autograd.dressed(place.array, place.view()) for place in places}
            make_call = stack.enter_context(
                call.with_arrays({each: pair[0] for each, pair in dressed.items()})
            )
            started = time.perf_counter()
            with DeviceGuard(way.current_device), self.seen.active():
                returned = make_call()
                if inspect.isgenerator(returned):
                    returned = list(itertools.islice(returned, _MOST_YIELDED))
                if way.current_device is not None and (device := get_device()) != way.current_device:
                    self.device_left = device
            self.seconds = time.perf_counter() - started
            self._synchronize()
            results = self._keep_results(returned, places)
            for place in places:
                self._keep_if_written(place, inputs[place.array])
            self._go_backward(
                results, {each: leaf for each, (_, leaf) in dressed.items() if leaf is not None}
            )
            self.is_random = not way.rule and call.random_states.have_changed()
        # Adding 0 to a neighbour, as atomics on pairs of halves do, is harmless but changes a NaN's bits.
        is_guarded = way.fresh is Fill.ZERO and way.margins is not Fill.NAN and not way.nudge
        if is_guarded and (found := self._arena.stray_write()):
            self.stray_write = found[0].addresses, found[1]

    def _write(self, places: Sequence[Place], values: Iterable[Any]) -> None:
        pairs = list(zip(places, values, strict=True))
        late = [
            each for each in pairs if self.way.has_late_inputs and each[0].array.view.device == self.call.home
        ]
        for place, each in pairs:
            if not any(place is other for other, _ in late):
                place.write(each)
        if late:
            self._synchronize()
            _hold_up({libraries.current_stream(place.array.view) for place, _ in late}, self._delay)
            for place, each in late:
                place.write(each)
        self.addresses |= {place.array.name: place.buffer.addresses for place in places}

    def _keep_results(self, returned: Any, places: Sequence[Place]) -> dict[str, Any]:
        taken = any(array.name.startswith("result") for array in self.call.arrays)
        walk = Walk({"the result" if taken else "result": returned})
        arrays = {name: each for name, each in walk.arrays.items() if library_of(each) != "other"}
        self.unreadable = walk.unreadable | {name: walk.arrays[name] for name in walk.arrays.keys() - arrays}
        for name, each in walk.scalars.items():
            self.results[name] = libraries.snapshot(each) if hasattr(each, "dtype") else each
        for name, each in arrays.items():
            self._keep(name, each)
            for place in places:
                if place.buffer.addresses == self.addresses.get(name):
                    self.views[name] = place.array
        return arrays

    def _keep(self, name: str, array: Any) -> None:
        self.results[name] = self._copy_of(array)
        with contextlib.suppress(RawguardError):  # A sparse result has no one address.
            pointer = describe(array).pointer
            for buffer in self._arena.buffers:
                if pointer in buffer.addresses:
                    self.addresses[name] = buffer.addresses

    def _keep_if_written(self, place: Place, before: Any) -> None:
        after = self._copy_of(place.view())
        if after.shape != before.shape:
            times = -(-len(after) // len(before))
            before = libraries.module_of(before).concatenate([before] * times)[: len(after)]
        if not libraries.are_identical(after, libraries.snapshot(before) if self.way.nudge else before):
            self.written[place.array] = after

    def _go_backward(self, results: dict[str, Any], leaves: dict[Array, Any]) -> None:
        outputs = autograd.differentiable(results)
        wanted = [leaf for leaf in leaves.values() if leaf.requires_grad]
        if self.way.backward and outputs and wanted:
            self.seen.is_backward = True
            gradients = {name: autograd.gradient_for(self.call, name, each) for name, each in outputs.items()}
            places = [
                self._arena.place(each, len(outputs[name]) if each.view.shape else None)
                for name, each in gradients.items()
            ]
            self._write(places, map(self.input_of, gradients.values()))
            incoming = [place.view() for place in places]
            with self.seen.active():
                autograd.backward(list(outputs.values()), incoming, wanted)
            self._synchronize()
        for array, leaf in leaves.items():
            if leaf.grad is not None:
                self.gradients.add(f"{array.name}.grad")
                self._keep(f"{array.name}.grad", leaf.grad)

    def _copy_of(self, array: Any) -> Any:
        """Return a copy of an array. Of a large batch's, only the first and the last repeat are kept."""
        batch = self.way.batch
        if not batch or not batch.room or not array.shape:
            return libraries.snapshot(array)
        rows, rest = divmod(len(array), batch.rows // batch.length)
        if rest or not rows:
            return libraries.snapshot(array[:0] if array.nbytes > batch.room // 64 else array)
        return libraries.module_of(array).concatenate(
            [libraries.snapshot(array[:rows]), libraries.snapshot(array[-rows:])]
        )

    def _synchronize(self) -> None:
        for device in {self.way.current_device, *(array.view.device for array in self.call.arrays)} - {None}:
            with DeviceGuard(device):
                driver.call("cuCtxSynchronize")


def _hold_up(streams: set[int], seconds: float) -> None:
    """Make the streams wait, by having the driver call the C library's sleep in each."""
    for stream in streams:
        sleep, microseconds = ctypes.CDLL(None).usleep, ctypes.c_void_p(int(seconds * 1e6))
        driver.call("cuLaunchHostFunc", ctypes.c_void_p(stream), sleep, microseconds)
