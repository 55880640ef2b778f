"""Report a child that was forked after CUDA had started and then tries to use it.

The fork itself is no fault: data-loader workers never touch CUDA. In such a child the driver refuses every
call before any callback, so each library is watched where it learns of the refusal, and only in that child.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

from rawguard.runtime import driver
from rawguard.runtime.devices import is_fork_safe
from rawguard.watch.session import faults, frames, imports, patches, rules

# Errors that mean a CUDA call has failed.
_ERROR_CLASSES = (
    ("rawguard.runtime.errors", "CudaUnavailableError"),
    ("torch", "AcceleratorError"),
    ("cupy_backends.cuda.api.runtime", "CUDARuntimeError"),
    ("cupy_backends.cuda.api.driver", "CUDADriverError"),
    ("numba.cuda.cudadrv.error", "CudaDriverError"),
    ("numba.cuda.cudadrv.error", "CudaSupportError"),
)
# Modules whose functions return a tuple that starts with the status.
_STATUS_MODULES = ("cuda.bindings.driver", "cuda.bindings.runtime")
_CUDA_FUNCTION = re.compile(r"cu(da)?[A-Z]")


class ForkWatcher:
    def __init__(self) -> None:
        self._forked_at: frames.Line | None = None
        self._doomed = False
        self._reported = False
        self._c_functions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._track_ctypes()
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._reported = False
        if self._doomed or is_fork_safe():
            return
        self._doomed = True
        self._forked_at = frames.line_of(frames.user_frame())
        for function in list(self._c_functions.values()):
            self._watch_c_function(function)
        for module, name in _ERROR_CLASSES:
            imports.when_imported(module, functools.partial(self._watch_error_class, name))
        for module in _STATUS_MODULES:
            imports.when_imported(module, self._watch_statuses)
        imports.when_imported("torch.cuda", self._watch_torch_start)

    def _report(self) -> None:
        if self._reported:  # One failure may pass through several watched layers.
            return
        self._reported = True
        fork = " at {}:{}".format(*self._forked_at) if self._forked_at else ""
        faults.report_fault(
            "cuda-after-fork",
            f"CUDA cannot work in this process, which was forked{fork} after CUDA had started\n"
            + rules.TEXTS["cuda-after-fork"][1],
        )

    def _watch_error_class(self, name: str, module: Any) -> None:
        error_class = getattr(module, name, None)
        if error_class is None:
            return
        initialize = error_class.__init__

        def report_and_initialize(*args: Any, **kwargs: Any) -> None:
            self._report()
            initialize(*args, **kwargs)

        error_class.__init__ = report_and_initialize

    def _watch_torch_start(self, cuda: Any) -> None:
        """PyTorch refuses here with a plain RuntimeError, without calling CUDA."""

        def watched_start(start: Callable[[], None]) -> None:
            try:
                start()
            except RuntimeError:
                self._report()
                raise

        patches.wrap(cuda, "_lazy_init", watched_start)

    def _watch_statuses(self, module: Any) -> None:
        def watched(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if isinstance(result, tuple) and result[:1] == (driver.NOT_INITIALIZED,):
                self._report()
            return result

        for name, function in list(vars(module).items()):
            if _CUDA_FUNCTION.match(name) and callable(function) and not isinstance(function, type):
                patches.wrap(module, name, watched)

    def _track_ctypes(self) -> None:
        look_up = ctypes.CDLL.__getitem__

        def look_up_and_track(library: ctypes.CDLL, name: str) -> Any:
            function = look_up(library, name)
            if isinstance(name, str) and _CUDA_FUNCTION.match(name):
                self._c_functions[id(function)] = function
                if self._doomed:
                    self._watch_c_function(function)
            return function

        ctypes.CDLL.__getitem__ = look_up_and_track  # type: ignore[method-assign]

    def _watch_c_function(self, function: Any) -> None:
        earlier_check = function.errcheck

        def check(status: object, called: Any, arguments: tuple[Any, ...]) -> Any:
            caller = sys._getframe(1).f_code.co_filename  # rawguard's own probes expect this status.
            if status == driver.NOT_INITIALIZED and not frames.is_rawguard_file(caller):
                self._report()
            return earlier_check(status, called, arguments) if earlier_check else arguments

        function.errcheck = check
