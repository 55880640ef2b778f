"""Sees a program's PyTorch calls through a function mode.

A dispatch mode would see more, but it is several times slower, and PyTorch picks other formulas under
one. A function mode hands each call on as it came, and torch.compile traces through it.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from rawguard.runtime.run.overlap.torch_calls import Check, check_for, check_requested_write

_checks: dict[object, Check | None] = {}


class OverlapMode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs) if kwargs else func(*args)
        if is_dynamo_compiling():
            return result
        try:
            check = _checks[func]
        except KeyError:
            check = _checks[func] = check_for(func)
        except TypeError:  # any callable can arrive here, hashable or not
            return result
        if check:
            with DisableTorchFunction():  # other modes and subclasses must not see our questions
                check(args, kwargs or {})
        elif kwargs and (kwargs.get("out") is not None or kwargs.get("inplace") is True):
            with DisableTorchFunction():
                check_requested_write(func, args, kwargs)
        return result


_MODE = OverlapMode()


def install() -> None:
    _never_compile(OverlapMode.__torch_function__)
    # Modes are per thread, and PyTorch suspends one for the length of each call that it hands to it.
    threading.Thread._bootstrap_inner = _watched(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    torch.autograd._engine_run_backward = _watched(torch.autograd._engine_run_backward)
    _watch_custom_kernels()
    _keep_fast_paths()
    _MODE.__enter__()


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the mode on while it runs."""

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or _MODE in _get_current_function_mode_stack():
            return function(*args, **kwargs)
        with _MODE:
            return function(*args, **kwargs)

    return watched


def _never_compile(function: Any) -> None:
    """After a graph break, torch.compile would take the handler for the program's code and compile it."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _watch_custom_kernels() -> None:
    """Looks inside the operators that a program implements in Python."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        is_kernel = (dispatch_key or self.dispatch_key) in ("CPU", "CUDA", "CompositeExplicitAutograd")
        if (
            is_kernel
            and self.ns not in ("aten", "prims")
            and callable(fn)
            and fn is not torch.library.fallthrough_kernel
        ):
            fn = _watched(fn)
        return register(self, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl


def _keep_fast_paths() -> None:
    """nn.Transformer's layers leave their fused kernels under any mode, which changes their results."""
    original = torch.overrides.has_torch_function

    def has_torch_function(values: Any) -> Any:
        if is_dynamo_compiling() or _get_current_function_mode_stack() != [_MODE]:
            return original(values)
        with torch.overrides._pop_mode_temporarily():
            return original(values)

    torch.jit._builtins._register_builtin(has_torch_function, "aten::has_torch_function")
    torch.overrides.has_torch_function = has_torch_function
