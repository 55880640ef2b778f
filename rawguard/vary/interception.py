"""See into one trial: the arrays that the function allocates, and the kernels that it launches."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from rawguard.runtime import driver
from rawguard.runtime.errors import RawguardError
from rawguard.runtime.views import dense_strides, describe, library_of
from rawguard.vary.ways import LARGE, Way

# The frames of these packages only pass on what the program asks for.
_LIBRARIES = (sys.stdlib_module_names - {"test"}) | {"torch", "triton", "numpy", "cupy", "cupyx"}
_RAWGUARD = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PASSING_ON = ("rawguard.runtime.", "torch._tensor")  # These take an address for their callers.
_FACTORIES = [f"{name}{form}" for name in ("empty", "zeros", "ones", "full") for form in ("", "_like")]


class Launch(NamedTuple):
    """A Triton kernel, a custom operator or a compiled function that was called."""

    name: str
    line: tuple[str, int] | None
    addresses: tuple[int, ...]  # of its arrays
    is_strided: bool  # One of those is not contiguous.
    is_triton: bool
    is_backward: bool


class TooLongError(Exception):
    """A trial has run more library operations than it was allowed, and no kernel of its own."""


class Interception:
    """`adopt(made, is_written=...)` gives the array that stands for each fresh one."""

    def __init__(self, adopt: Callable[..., Any], way: Way, most_operations: int | None) -> None:
        self.adopt = adopt
        self.launches: list[Launch] = []
        self.operations = 0
        self.is_backward = False
        self.has_taken_address = False  # of a tensor, as for a kernel that cannot be seen
        self.has_library_failed = False  # A large batch has ended CUDA inside an operation of PyTorch's.
        self._way, self._most_operations = way, most_operations

    def count_operation(self) -> None:
        self.operations += 1
        if self._most_operations and self.operations > self._most_operations and not self.launches:
            raise TooLongError

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_replaced(sys.modules[__name__], "_active", self))
            if "torch" in sys.modules:
                from rawguard.vary.torch_mode import seeing_into

                run = self._run_alone if self._way.risk == LARGE else operator.call
                stack.enter_context(seeing_into(self.adopt, self.count_operation, run))
                for name in () if self._way.rule else ("data_ptr", "numpy", "as_strided", "__dlpack__"):
                    tensor = sys.modules["torch"].Tensor
                    stack.enter_context(_replaced(tensor, name, self._noting_address(getattr(tensor, name))))
            for module, owner, name, wrapper in _wrappers():
                if module in sys.modules:
                    target = getattr(sys.modules[module], owner) if owner else sys.modules[module]
                    stack.enter_context(_replaced(target, name, wrapper(getattr(target, name))))
            if generators := sys.modules.get("cupy.random._generator"):  # Their states cannot be saved.
                stack.enter_context(_replaced(generators, "_random_states", {}))
            yield

    def _run_alone(self, operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run an operation of PyTorch's with nothing else on the GPU, so that its own overflow is known."""
        driver.call("cuCtxSynchronize")
        self.has_library_failed = True
        try:
            return operation(*args, **kwargs)
        finally:
            driver.call("cuCtxSynchronize")
            self.has_library_failed = False

    def _noting_address(self, take: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PASSING_ON):
                frame = frame.f_back
            self.has_taken_address |= not frame.f_globals.get("__name__", "").startswith(
                ("rawguard.", "torch.")
            )
            return take(*args, **kwargs)

        return noting


_active: Interception | None = None


def note_launch(name: str, arguments: Iterable[Any], *, is_triton: bool = False) -> None:
    """Record a launch, if a trial is running."""
    if _active is None:
        return
    views = []
    for value in arguments:
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if library_of(item) != "other":
                with contextlib.suppress(RawguardError):
                    views.append(describe(item))
    is_strided = any(view.strides != dense_strides(view.shape, view.itemsize) for view in views)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _is_a_librarys(frame):
        frame = frame.f_back
    line = frame and (frame.f_code.co_filename, frame.f_lineno)
    addresses = tuple(view.pointer for view in views)
    _active.launches.append(Launch(name, line, addresses, is_strided, is_triton, _active.is_backward))
    _active.operations += 1


def _is_a_librarys(frame: FrameType) -> bool:
    is_ours = frame.f_code.co_filename.startswith(_RAWGUARD)  # A wrapper may have another module's globals.
    return is_ours or str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES


def _wrappers() -> Iterator[tuple[str, str, str, Callable[[Any], Any]]]:
    """Yield what to wrap: a module, perhaps a class in it, a function's name, and what wraps the function."""
    for module in ("numpy", "cupy"):
        for name in _FACTORIES:
            yield module, "", name, functools.partial(_adopting, is_written=not name.startswith("empty"))
    yield "triton.runtime.jit", "JITFunction", "run", _noting
    yield "triton.runtime.interpreter", "GridExecutor", "__call__", _noting
    yield "triton.runtime.autotuner", "Autotuner", "run", _untuned


def _adopting(factory: Callable[..., Any], *, is_written: bool) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        made = factory(*args, **kwargs)
        is_plain = type(made).__name__ == "ndarray" and made.size and made.dtype.kind in "biufc"
        if _active is None or not is_plain or _is_a_librarys(sys._getframe(1)):
            return made
        _active.count_operation()
        return _active.adopt(made, is_written=is_written)

    return make


def _noting(run: Callable[..., Any]) -> Callable[..., Any]:
    def noting(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup"):
            note_launch(kernel.fn.__name__, [*args, *kwargs.values()], is_triton=True)
        return run(kernel, *args, **kwargs)

    return noting


def _untuned(run: Callable[..., Any]) -> Callable[..., Any]:
    """Launch with one configuration, the last winner if it is valid. Tuning would be slow, and be kept."""

    def untuned(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        saved, best = dict(vars(tuner)), getattr(tuner, "best_config", None)
        try:
            tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
            valid = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
            *earlier, last = sorted(valid, key=lambda config: config is not best)
            for config in earlier:
                tuner.configs = [config]
                with contextlib.suppress(sys.modules["triton.runtime.autotuner"].OutOfResources):
                    return run(tuner, *args, **kwargs)
            tuner.configs = [last]
            return run(tuner, *args, **kwargs)
        finally:
            vars(tuner).clear()
            vars(tuner).update(saved)

    return untuned


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = {name: vars(owner)[name]} if name in vars(owner) else {}
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, own[name]) if own else delattr(owner, name)
