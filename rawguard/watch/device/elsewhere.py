"""`--elsewhere`: in PyTorch a bare "cuda" means device 1, on a side stream, while device 0 stays current.

Only the functions that take a device are wrapped. A function mode would cost every call, and is off in new
threads, in `backward` and in custom operators.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils._device import DeviceContext, _device_constructors

from rawguard.runtime import driver
from rawguard.watch import session
from rawguard.watch.session import log, patches

THERE = 1
_BARE, _THERE = torch.device("cuda"), torch.device("cuda", THERE)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.chosen: list[int] = []  # the device of each open `with` of a device or a stream
        self.is_settled = False


_run = session.current()
_thread = _Thread()
_side_streams: list[Any] = []


def install() -> None:
    _move_tensors()
    _move_bare_calls()
    _heed_blocks()
    torch.cuda._lazy_call(_make_side_streams)


def start_afresh() -> None:
    """Undo what an earlier test has left selected, which would hide the next one's faults."""
    if torch.cuda.is_initialized() and _side_streams:
        _settle()
        torch.cuda.set_device(0)


def _make_side_streams() -> None:
    # Unlike PyTorch's own, these wait for the default stream and it for them. So a thread or a library that
    # keeps to the default stream gets the order that it has in an ordinary run.
    previous = torch._C._cuda_getDevice()
    for device in (0, THERE):
        torch._C._cuda_setDevice(device)
        torch._C._cuda_synchronize()  # binds the device's context
        handle = ctypes.c_void_p()
        driver.call("cuStreamCreate", ctypes.byref(handle), 0)
        _side_streams.append(torch.cuda.ExternalStream(handle.value, device))
    torch._C._cuda_setDevice(previous)
    _settle()


def _settle() -> None:
    """Put this thread on the side streams, wherever it has not chosen a stream of its own."""
    _thread.is_settled = True
    previous = torch._C._cuda_getDevice()
    for device, stream in enumerate(_side_streams):
        if not torch._C._cuda_getCurrentRawStream(device):
            torch.cuda.set_stream(stream)
    torch._C._cuda_setDevice(previous)


def _meant_index() -> int:
    """Return the device that a bare "cuda" means. Where a `with` or autograd has chosen one, it is that."""
    if is_dynamo_compiling():
        return THERE
    if not _thread.is_settled and _side_streams and torch.cuda.is_initialized():
        _settle()
    if _thread.chosen:
        return _thread.chosen[-1]
    is_in_backward = torch._C._current_graph_task_id() != -1
    return int(torch._C._cuda_getDevice()) if is_in_backward and torch.cuda.is_initialized() else THERE


def _moved(value: Any) -> Any:
    kind = type(value)
    is_bare = (kind is str and value == "cuda") or (kind is torch.device and value == _BARE)
    if not is_bare or _meant_index() != THERE:
        return value
    if not is_dynamo_compiling():
        _log_a_move()
    return _THERE


@functools.cache
def _log_a_move() -> None:
    if _run is not None:
        _run.log.append(log.Record("confirmed", "elsewhere"))


def _move_tensors() -> None:
    makers = _device_constructors()  # This fills its cache with the originals, which a mode is given.
    for module in (torch, torch.fft, torch.nested):
        for name, function in list(vars(module).items()):
            is_like = (
                module is torch and name.endswith("_like") and hasattr(torch._C._VariableFunctions, name)
            )
            if is_like or name == "normal" or any(function is maker for maker in makers):
                _move_device_of(module, name, takes_a_tensor=is_like)
    for name in dir(torch.Tensor):
        if name.startswith("new_"):
            _move_device_of(torch.Tensor, name)
    patches.wrap(torch.Tensor, "to", _with_any_moved)
    patches.wrap(DeviceContext, "__init__", _with_any_moved)
    patches.wrap(torch.Tensor, "cuda", _to_meant_device)
    patches.wrap(torch.Tensor, "type", _to_meant_type)


def _move_device_of(owner: Any, name: str, *, takes_a_tensor: bool = False) -> None:
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _moved(kwargs["device"])
        # A subclass looks the function up in a table, where it has put this wrapper.
        is_subclass = takes_a_tensor and args and type(args[0]) not in (torch.Tensor, torch.nn.Parameter)
        if is_subclass and not is_dynamo_compiling() and has_torch_function_unary(args[0]):
            return handle_torch_function(getattr(owner, name), args[:1], *args, **kwargs)
        return original(*args, **kwargs)

    operator = torch.jit._builtins._find_builtin(getattr(owner, name))
    patches.wrap(owner, name, call)
    if operator:
        torch.jit._builtins._register_builtin(getattr(owner, name), operator)


def _with_any_moved(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = _moved(kwargs["device"])
    return original(*[_moved(value) for value in args], **kwargs)


def _to_meant_device(
    original: Callable[..., Any], tensor: Any, device: Any = None, *args: Any, **kwargs: Any
) -> Any:
    moved = _moved(_BARE if device is None else device)
    return original(tensor, moved if moved is _THERE else device, *args, **kwargs)


def _to_meant_type(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """`x.type(torch.cuda.FloatTensor)` moves a tensor that is on the host to the current device."""
    wanted = args[0] if args else kwargs.get("dtype")
    if "cuda" in str(wanted) and not tensor.is_cuda:
        tensor = tensor.cuda()
    return original(tensor, *args, **kwargs)


def _move_bare_calls() -> None:
    """Make the functions of `torch.cuda` that are given no device follow, all but `current_device`."""

    def meant(original: Callable[[], int]) -> int:
        original()  # starts CUDA
        return _meant_index()

    def given_device(original: Callable[..., Any], device: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(_meant_index() if device is None else _moved(device), *args, **kwargs)

    def new_stream(original: Callable[..., Any], kind: type, *args: Any, **kwargs: Any) -> Any:
        if "stream_id" in kwargs or "stream_ptr" in kwargs:
            return original(kind, *args, **kwargs)
        return given_device(functools.partial(original, kind), *args, **kwargs)

    def on_both(original: Callable[..., Any], device: Any = None) -> None:
        is_bare = not _thread.chosen and (device is None or _moved(device) is _THERE)
        for each in (0, THERE) if is_bare else (device,):
            original(each)

    def seed_both(original: Callable[[int], None], seed: int) -> None:
        (original if _thread.chosen else torch.cuda.manual_seed_all)(seed)

    patches.wrap(torch._utils, "_get_current_device_index", meant)
    patches.wrap(torch.cuda.random, "current_device", meant)
    patches.wrap(torch.cuda, "mem_get_info", given_device)
    patches.wrap(torch.cuda, "manual_seed", seed_both)
    patches.wrap(torch.cuda, "synchronize", on_both)
    patches.wrap(torch.cuda.Stream, "__new__", new_stream)
    if hasattr(torch, "accelerator"):
        patches.wrap(torch.accelerator, "synchronize", on_both)
        patches.wrap(torch.accelerator, "current_stream", given_device)


def _heed_blocks() -> None:
    def enter_device(original: Callable[[Any], Any], block: Any) -> Any:
        result = original(block)
        _thread.chosen.append(_meant_index() if block.idx is None or block.idx < 0 else block.idx)
        return result

    def leave(original: Callable[..., Any], *args: Any) -> Any:
        del _thread.chosen[-1:]
        return original(*args)

    def enter_stream(original: Callable[[Any], Any], block: Any) -> Any:
        if block.stream is None:
            return original(block)
        block.device_before = torch.cuda.current_device()
        result = original(block)
        _thread.chosen.append(block.stream.device_index)
        return result

    def leave_stream(original: Callable[..., Any], block: Any, *args: Any) -> Any:
        if block.stream is None:
            return original(block, *args)
        # PyTorch goes back to the device of the bare `current_stream()`.
        result = leave(original, block, *args)
        torch.cuda.set_device(block.device_before)
        return result

    newer = getattr(getattr(torch, "accelerator", None), "device_index", None)
    for kind in filter(None, (torch.cuda.device, newer)):
        patches.wrap(kind, "__enter__", enter_device)
        patches.wrap(kind, "__exit__", leave)
    patches.wrap(torch.cuda.StreamContext, "__enter__", enter_stream)
    patches.wrap(torch.cuda.StreamContext, "__exit__", leave_stream)
