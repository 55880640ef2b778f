"""Sees a program's PyTorch calls through a function mode.

A dispatch mode would see more, but it is several times slower, and PyTorch picks other formulas under
one. A function mode hands each call on as it came. `torch_hooks` turns it on and off as PyTorch needs.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import DisableTorchFunction, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from rawguard.watch.overlap.stand_ins import hide_from, stand_in
from rawguard.watch.overlap.torch_calls import Check, check_for, requested_write_check
from rawguard.watch.overlap.verdict import excuse

_checks: dict[object, Check | None] = {}
_thread = threading.local()
_UNSEEN: Any = object()
_NO_KEYWORDS: dict[str, Any] = {}


class OverlapMode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        kwargs = kwargs or _NO_KEYWORDS
        try:
            result = stand_in(kwargs)(func, args, kwargs)
        except BaseException as error:
            hide_from(error)
            raise
        try:
            check = _checks.get(func, _UNSEEN)
            if check is _UNSEEN:
                check = _checks[func] = check_for(func)
            if not check and kwargs and (kwargs.get("out") is not None or kwargs.get("inplace") is True):
                check = requested_write_check(func)
            # A tracer would record our questions, or fix the sizes that we ask about.
            if check and not _is_tracing() and not (_len_torch_dispatch_stack() and _is_faking()):
                with DisableTorchFunction():  # Other modes and subclasses would see them.
                    check(args, kwargs, result)
        except Exception as error:
            excuse(getattr(func, "__name__", "a call"), error)
        return result


MODE = OverlapMode()


def is_on() -> bool:
    """Whether this thread's calls are seen. Not while PyTorch runs a call that it has handed to the mode."""
    return MODE in _get_current_function_mode_stack()


def put_under_others() -> None:
    """Turn the mode on for the rest of this thread's life, wherever the thread is among its own modes."""
    if not is_on():
        _set_stack([MODE, *_get_current_function_mode_stack()])
        if not hasattr(_thread, "ending"):
            _thread.ending = _Ending()


class _Ending:
    """This lifts the mode as its thread ends. PyTorch frees it too late, which aborts an exiting process."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __del__(self, this_thread: Callable[[], int] = threading.get_ident) -> None:
        if this_thread() == self._thread:  # A forked child frees the other threads' too.
            lift()


def lift() -> Callable[[], None]:
    """Takes the mode off this thread's stack, wherever it lies, and returns what puts it back."""
    stack = _get_current_function_mode_stack()
    if MODE not in stack:
        return lambda: None
    position = stack.index(MODE)
    _set_stack(stack[:position] + stack[position + 1 :])

    def put_back() -> None:
        later = _get_current_function_mode_stack()
        _set_stack([*later[:position], MODE, *later[position:]])

    return put_back


def _set_stack(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _is_faking() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
