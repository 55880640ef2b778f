"""Sees a program's PyTorch calls through a function mode.

A dispatch mode would see more, but it is several times slower, and PyTorch picks other formulas under
one. A function mode hands each call on as it came. It is lifted while a compiled function runs, since
torch.compile would trace through it and make other graphs.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import DisableTorchFunction, _is_tracing
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from rawguard.watch import faults, frames, imports
from rawguard.watch.overlap.torch_calls import Check, check_for, check_requested_write
from rawguard.watch.overlap.verdict import excuse

_checks: dict[object, Check | None] = {}
_UNSEEN: Any = object()


class OverlapMode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs) if kwargs else func(*args)
        if is_dynamo_compiling():
            return result
        try:
            check = _checks.get(func, _UNSEEN)
            if check is _UNSEEN:
                check = _checks[func] = check_for(func)
            if not check and kwargs and (kwargs.get("out") is not None or kwargs.get("inplace") is True):
                check = functools.partial(check_requested_write, func)
            if check and not _is_tracing():  # torch.jit.trace would record our questions
                with DisableTorchFunction():  # and other modes and subclasses would see them
                    check(args, kwargs or {})
        except Exception as error:
            excuse(getattr(func, "__name__", "a call"), error)
        return result


_MODE = OverlapMode()


def install() -> None:
    _never_compile(OverlapMode.__torch_function__)
    # Modes are per thread, and PyTorch suspends one for the length of each call that it hands to it.
    threading.Thread._bootstrap_inner = _watched(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    torch.autograd._engine_run_backward = _watched(torch.autograd._engine_run_backward)
    _watch_custom_kernels()
    _keep_fast_paths()
    imports.when_imported("torch._dynamo", lambda dynamo: _step_aside_for(dynamo.eval_frame.OptimizeContext))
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


def _step_aside_for(compile_context: Any) -> None:
    initialise = compile_context.__init__

    @functools.wraps(initialise)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.enter_exit_hooks.append(_lift_mode)

    compile_context.__init__ = __init__


def _lift_mode() -> Callable[[], None]:
    """Takes our mode off the stack, wherever it lies, and returns what puts it back."""
    stack = _get_current_function_mode_stack()
    if _MODE not in stack:
        return lambda: None
    _note_compilation()
    position = stack.index(_MODE)
    _set_stack(stack[:position] + stack[position + 1 :])

    def put_back() -> None:
        later = _get_current_function_mode_stack()
        _set_stack([*later[:position], _MODE, *later[position:]])

    return put_back


def _set_stack(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


@functools.cache
def _note_compilation() -> None:
    faults.note("note: what runs under torch.compile is not checked for overlap", frames.user_frame())


def _never_compile(function: Any) -> None:
    """A backward pass started by a compiled function has the mode on. Its handler is not for compiling."""
    evaluation = torch._C._dynamo.eval_frame
    skip = evaluation._FrameAction.SKIP
    evaluation.set_code_exec_strategy(function.__code__, evaluation._FrameExecStrategy(skip, skip))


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

    def show_original(dynamo: Any) -> None:
        """torch.compile looks this function up once, and has a rule only for what it found then."""
        torch.overrides.has_torch_function = original
        try:
            dynamo.variables.TorchInGraphFunctionVariable._get_handlers()
        finally:
            torch.overrides.has_torch_function = has_torch_function

    torch.jit._builtins._register_builtin(has_torch_function, "aten::has_torch_function")
    torch.overrides.has_torch_function = has_torch_function
    imports.when_imported("torch._dynamo", show_original)
