"""The process's one CUPTI subscription, which serves the watch on contexts and the checks of launches."""

from __future__ import annotations

import ctypes
import signal
from collections.abc import Callable
from typing import Any

from rawguard.runtime import cupti, driver
from rawguard.runtime.devices import active_contexts, counting
from rawguard.runtime.errors import CudaCallError
from rawguard.watch.device import build, launches
from rawguard.watch.session import faults, frames, imports, patches

_CURE = f"To run without these checks, add --ignore {','.join(sorted(launches.RULES))}."
_PROFILER = "CUPTI is taken by PyTorch's profiler"


class Subscription:
    def __init__(self, before_ending: Callable[[], object]) -> None:
        self.why_not = ""  # why contexts have no lines, and launches no checks
        self._unbuilt = ""  # why the checks of launches could not be loaded
        self._before_ending = before_ending
        try:
            cupti.find()
            self._callback = self._load_callback()
            self._end = cupti.subscribe(*self._callback)
        except CudaCallError as error:
            self.why_not = str(error)
        imports.when_imported("torch.autograd.profiler", self._give_way_to)

    def account_for_launches(self) -> None:
        """Tell the run how far launches are checked. It is for a process that has used CUDA."""
        if reason := self.why_not or self._unbuilt:
            faults.cannot_check(launches.RULES, f"launches are not checked: {reason}\n{_CURE}")
        elif counting.running_count() > 1 and not hasattr(driver.library(), "cuFuncGetParamInfo"):
            faults.cannot_check(
                ["wrong-device"],
                "the arguments of launches are not checked: that needs a driver for CUDA 12.4\n"
                "Upgrade the driver, or add --ignore wrong-device.",
            )
        if launches.has_seen_any():
            faults.confirm("launches")

    def _load_callback(self) -> tuple[object, int, list[tuple[int, int]]]:
        try:
            function, events = launches.start()
        except (build.BuildError, OSError) as error:
            self._unbuilt = str(error)
            return ctypes.CDLL(None)["raise"], signal.SIGURG, [cupti.NEW_CONTEXT]
        return function, signal.SIGURG, [cupti.NEW_CONTEXT, *events]

    def _give_way_to(self, profiler: Any) -> None:
        """PyTorch's profiler records no kernels unless it can subscribe as it starts."""
        if hasattr(profiler, "_prepare_profiler"):
            patches.wrap(profiler, "_prepare_profiler", self._prepare_profiler)
            patches.wrap(profiler, "_disable_profiler", self._disable_profiler)

    def _prepare_profiler(self, prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.why_not:
            self._before_ending()
            self._end()
            self.why_not, self._profiled_at = _PROFILER, frames.line_of(frames.user_frame())
        return prepare(*args, **kwargs)

    def _disable_profiler(self, disable: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return disable(*args, **kwargs)
        finally:
            if self.why_not == _PROFILER:
                self._take_back()

    def _take_back(self) -> None:
        try:
            self._end = cupti.subscribe(*self._callback, evicts=True)
        except CudaCallError as error:
            self.why_not = f"after PyTorch's profiler, {error}"
            return
        self._before_ending()  # The contexts that were made meanwhile have no lines.
        self.why_not = ""
        if active_contexts():
            message = "launches were not checked while PyTorch's profiler ran"
            if faults.miss(launches.RULES, message, self._profiled_at):
                faults.expect("launches", f"no launch was checked: all ran under PyTorch's profiler\n{_CURE}")
