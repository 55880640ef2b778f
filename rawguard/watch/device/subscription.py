"""The process's one CUPTI subscription, which serves the watch on contexts and the checks of launches."""

from __future__ import annotations

import ctypes
import signal
from collections.abc import Callable
from typing import Any

from rawguard.runtime import cupti, driver
from rawguard.runtime.errors import CudaCallError
from rawguard.watch import faults, imports, patches, session
from rawguard.watch.device import build, launches


class Subscription:
    def __init__(self, before_ending: Callable[[], object]) -> None:
        self.why_not = ""  # why contexts have no lines
        self._unchecked = ""  # what of launches is not checked, and why
        self._before_ending = before_ending
        try:
            cupti.find()
            self._end = cupti.subscribe(*self._callback())
        except CudaCallError as error:
            self._lose(str(error))
        run = session.current()
        if self._unchecked and run is not None and run.settings.elsewhere:
            faults.fail(self._unchecked)
            self._unchecked = ""
        imports.when_imported("torch.autograd.profiler", self._give_way_to)

    def note_what_is_unchecked(self) -> None:
        """Say so once the process uses CUDA, if the run has asked for a rule that needs it."""
        run = session.current()
        if self._unchecked and run is not None and not launches.RULES.isdisjoint(run.settings.rules):
            faults.note(f"note: {self._unchecked}")

    def _callback(self) -> tuple[object, int, list[tuple[int, int]]]:
        try:
            function, events = launches.start()
        except (build.BuildError, OSError) as error:
            self._unchecked = f"launches are not checked: {error}"
            return ctypes.CDLL(None)["raise"], signal.SIGURG, [cupti.NEW_CONTEXT]
        if not hasattr(driver.library(), "cuFuncGetParamInfo"):
            self._unchecked = "the arguments of launches are not checked: that needs a driver for CUDA 12.4"
        return function, signal.SIGURG, [cupti.NEW_CONTEXT, *events]

    def _lose(self, reason: str) -> None:
        self.why_not, self._unchecked = reason, f"launches are not checked: {reason}"

    def _give_way_to(self, profiler: Any) -> None:
        def prepare(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if not self.why_not:
                self._before_ending()
                self._end()
                self._lose("CUPTI is taken by PyTorch's profiler")
                self.note_what_is_unchecked()
            return original(*args, **kwargs)

        if hasattr(profiler, "_prepare_profiler"):
            patches.wrap(profiler, "_prepare_profiler", prepare)
