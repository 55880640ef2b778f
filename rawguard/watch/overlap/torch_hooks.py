"""Turns the function mode on where PyTorch leaves it off, and off where it would change or slow a program."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack

from rawguard.watch import session
from rawguard.watch.overlap.torch_mode import MODE, is_on, lift, put_under_others
from rawguard.watch.overlap.verdict import RULES
from rawguard.watch.session import faults, imports, patches, threads


class _Thread(threading.local):
    unwatched_blocks = 0  # how many compiled functions and varied calls it is inside


_thread = _Thread()
_is_watching = False
_noted_in: list[session.Session | None] = []


def resume() -> None:
    global _is_watching
    _install()
    _is_watching = True
    if not is_on():
        MODE.__enter__()
    threads.on_each_other(put_under_others)


def pause() -> None:
    global _is_watching
    _is_watching = False
    lift()


@functools.cache
def _install() -> None:
    # Modes are per thread, and PyTorch suspends one for the length of each call that it hands to it.
    threading.Thread._bootstrap_inner = _watched(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    torch.autograd._engine_run_backward = _watched(torch.autograd._engine_run_backward)
    patches.wrap(torch.library.Library, "impl", _register_watched)
    patches.wrap(torch.Tensor, "__setattr__", _set_attribute)
    _keep_fast_paths()
    _spare_optimizers()
    imports.when_imported("torch._dynamo", _step_aside_for)


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the mode on while it runs."""

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not _is_watching or _thread.unwatched_blocks or is_on():
            return function(*args, **kwargs)
        with MODE:
            return function(*args, **kwargs)

    return watched


def _set_attribute(original: Callable[..., None], tensor: Any, name: str, value: Any) -> None:
    """PyTorch shows no mode an assignment to `real` or `imag`, so it is made as one to their elements."""
    if name in ("real", "imag") and isinstance(value, torch.Tensor) and is_on():
        getattr(tensor, name).copy_(value)
    else:
        original(tensor, name, value)


def _register_watched(
    register: Any, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> Any:
    """Looks inside the operators that a program implements in Python."""
    is_kernel = (dispatch_key or library.dispatch_key) in ("CPU", "CUDA", "CompositeExplicitAutograd")
    is_programs = library.ns not in ("aten", "prims") and fn is not torch.library.fallthrough_kernel
    fn = _watched(fn) if is_kernel and is_programs and callable(fn) else fn
    return register(library, op_name, fn, dispatch_key, **options)


# torch.compile would trace through the mode, and make other graphs.


def _step_aside_for(dynamo: Any) -> None:
    def initialise(original: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        context.enter_exit_hooks.append(_enter_compiled)

    patches.wrap(dynamo.eval_frame.OptimizeContext, "__init__", initialise)


def _enter_compiled() -> Callable[[], None]:
    if is_on():
        _note_compilation()
    return _step_aside()


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    leave = _step_aside()
    try:
        yield
    finally:
        leave()


def _step_aside() -> Callable[[], None]:
    put_back = lift()
    _thread.unwatched_blocks += 1

    def leave() -> None:
        _thread.unwatched_blocks -= 1
        put_back()

    return leave


def _note_compilation() -> None:
    run = session.current()
    if run not in _noted_in:
        _noted_in.append(run)
        cure = "Set TORCHDYNAMO_DISABLE=1 to check it."
        faults.miss(RULES, f"what runs under torch.compile is not checked for overlap\n{cure}")


def _keep_fast_paths() -> None:
    """nn.Transformer's layers leave their fused kernels under any mode, which changes their results."""
    original = torch.overrides.has_torch_function

    def has_torch_function(values: Any) -> Any:
        if is_dynamo_compiling() or _get_current_function_mode_stack() != [MODE]:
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


# Most calls of a small model's step are its optimizer's, which makes the same writes each time.

_watched_at: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()


def _spare_optimizers() -> None:
    base = torch.optim.Optimizer
    for optimizer in vars(torch.optim).values():
        if isinstance(optimizer, type) and issubclass(optimizer, base) and optimizer is not base:
            optimizer.step = _spared(optimizer.step, _repeats_a_watched_step)  # type: ignore[attr-defined]
    base.zero_grad = _spared(base.zero_grad, lambda *_, **__: True)


def _spared(method: Callable[..., Any], is_spared: Callable[..., bool]) -> Callable[..., Any]:
    @functools.wraps(method)
    def spared(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not is_on() or not is_spared(*args, **kwargs):
            return method(*args, **kwargs)
        put_back = lift()
        try:
            return method(*args, **kwargs)
        finally:
            put_back()

    return spared


def _repeats_a_watched_step(optimizer: Any, closure: object = None, *_: Any, **__: Any) -> bool:
    """Whether a step will run only PyTorch's code, on the parameters of the last, at the same addresses."""
    try:
        with torch._C.DisableTorchFunction():
            addresses = [
                parameter.data_ptr() if type(parameter) is torch.nn.Parameter else id(parameter)
                for group in optimizer.param_groups
                for parameter in group["params"]
                if parameter.grad is not None
            ]
    except RuntimeError:  # a sparse parameter has no address
        return False
    before, _watched_at[optimizer] = _watched_at.get(optimizer), addresses
    return closure is None and addresses == before
