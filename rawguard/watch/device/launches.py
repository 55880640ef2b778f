"""Start the native checks of each launch, and turn what they find into reports.

The report is made inside the launch, where the stack is at hand. It waits for the GIL, which is safe there:
the driver takes its locks only after this callback.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from types import FrameType
from typing import Any

from rawguard.runtime import driver
from rawguard.watch import session
from rawguard.watch.device import build
from rawguard.watch.session import faults, frames, imports, rules
from rawguard.watch.session.frames import Line

# By the kinds of launches.c: the rule, and what follows "kernel K is launched".
_KINDS = (
    ("wrong-device", "with device {device} current, on a stream of device {other}"),
    ("wrong-device", "on device {device}, but argument {position} points to device {other}"),
    ("wrong-device", "on device {device}, but all its pointers lead to device {other}"),
    ("default-stream", "on the default stream of device {device}, while another stream is current"),
    (
        "cached-device-state",
        "on device {device} with {detail} bytes of shared memory, which was allowed only on device {other}",
    ),
    (
        "cached-device-state",
        "on device {device} in clusters of {detail} blocks, which were allowed only on device {other}",
    ),
)
RULES = frozenset(rule for rule, _ in _KINDS)

# These packages launch what others tell them to.
_LAUNCHERS = sys.stdlib_module_names | {"torch", "triton", "cupy", "numba", "cuda", "rawguard"}
_BELOW_THE_LAUNCH = ("launches-", "second_gpu-", "libcupti.", "libcuda.", "libcudart")
# NVIDIA's libraries see one device under --second-gpu, so they are right to set an attribute once.
_NVIDIAS = ("libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse", "libcutensor", "libnccl")
_KERNEL_FREE = ("__triton", "cuda_utils", "libffi", "driver.", "cydriver.")  # not worth naming in a report
_LONGEST_NAME = 200


class _Fault(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("kind", "device", "other", "detail")),
        ("kernel", c_char_p),
        ("pointers", c_size_t * 32),
        ("callers", c_void_p * 24),
    )


class _Hooks(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("report", "interrupt", "current_stream")),
        *((name, c_int) for name in ("orders_faults", "has_seen_launch")),
    )


_messages: dict[tuple[int, bytes, Line | None], tuple[str, str] | None] = {}
_hooks: _Hooks | None = None


def start() -> tuple[object, list[tuple[int, int]]]:
    """Load the checks. Return their callback for CUPTI, and the events that it needs."""
    global _hooks
    library, run = ctypes.CDLL(build.library("launches")), session.current()
    _hooks = hooks = _Hooks.in_dll(library, "rawguardHooks")
    hooks.report = ctypes.cast(_ON_FAULT, c_void_p)
    hooks.interrupt = ctypes.cast(ctypes.pythonapi.PyErr_SetInterruptEx, c_void_p)
    hooks.orders_faults = run is not None and run.settings.elsewhere
    atexit.register(setattr, hooks, "report", None)

    def ask_torch_for_streams() -> None:
        torch_cuda = driver.already_loaded("libtorch_cuda.so")
        if function := getattr(torch_cuda, "aoti_torch_get_current_cuda_stream", None):
            hooks.current_stream = ctypes.cast(function, c_void_p)
        elif torch_cuda:
            faults.cannot_check(
                ["default-stream"],
                "default-stream is not checked: this PyTorch is too old to tell its stream\n"
                "Upgrade it, or add --ignore default-stream.",
            )

    imports.when_imported("torch.cuda", lambda cuda: _once_started(cuda, ask_torch_for_streams))
    events: list[tuple[int, int]] = []
    while library.rawguardEvent(c_size_t(len(events)), event := (c_int * 2)()):
        events.append((event[0], event[1]))
    return library.rawguardOnEvent, events


def has_seen_any() -> bool:
    """Tell whether a launch has been checked in this process."""
    return _hooks is not None and bool(_hooks.has_seen_launch)


def _once_started(cuda: Any, function: Any) -> None:
    if hasattr(cuda, "_lazy_call"):
        cuda._lazy_call(function)


def _on_fault(pointer: Any) -> bool:
    fault, run = pointer.contents, session.current()
    rule = _KINDS[fault.kind][0]
    if run is None or not run.wants(rule):
        return False
    place, related = _lines(list(_stack()))
    key = (fault.kind, fault.kernel, place)
    if key not in _messages:
        _messages[key] = _describe(fault)
    if (described := _messages[key]) is None:
        return False
    kernel, message = described
    return faults.raise_later(faults.report_fault_at(place, rule, message, key=kernel, related=related))


_ON_FAULT = ctypes.CFUNCTYPE(c_int, ctypes.POINTER(_Fault))(_on_fault)


def _describe(fault: _Fault) -> tuple[str, str] | None:
    """Return the kernel's name, free of template arguments, and the message; None if it is no fault."""
    from rawguard.runtime.launch.names import demangle, split_function

    rule, text = _KINDS[fault.kind]
    if rule == "default-stream" and not _touches_torch(fault.pointers[: fault.detail]):
        return None
    files = (os.path.basename(driver.file_at(address)) for address in fault.callers if address)
    library = next((name for name in files if not name.startswith(_BELOW_THE_LAUNCH)), "")
    if rule == "cached-device-state" and library.startswith(_NVIDIAS) and driver.shows_second_gpu():
        return None
    name = split_function(demangle((fault.kernel or b"?").decode(errors="replace")))[0]
    plain = name.partition("<")[0]
    subject = f"kernel {name if len(name) <= _LONGEST_NAME else f'{plain}<...>'}"
    if ".so" in library and not library.startswith(_KERNEL_FREE):
        subject += f" of {library}"
    what = text.format(device=fault.device, other=fault.other, detail=fault.detail, position=fault.detail + 1)
    return plain, f"{subject} is launched {what}\n{rules.TEXTS[rule][1]}"


def _touches_torch(pointers: list[int]) -> bool:
    """Tell whether a launch has to do with PyTorch's stream: not if all its memory is another library's."""
    try:
        segments = sys.modules["torch.cuda"].memory_snapshot()
    except RuntimeError:  # Only the native allocator keeps a list.
        return True
    return not pointers or any(
        0 <= pointer - each["address"] < each["total_size"] for each in segments for pointer in pointers
    )


def _stack() -> Iterator[FrameType]:
    """Yield the frames behind a launch, innermost first. Autograd's threads work for the main thread."""
    frame, is_pythons = frames.calling_frame(), False
    while frame is not None:
        yield frame
        is_pythons, frame = frame.f_code.co_filename == threading.__file__, frame.f_back
    main = threading.main_thread().ident or 0
    if not is_pythons and threading.get_ident() != main:
        frame = sys._current_frames().get(main)
        while frame is not None:
            yield frame
            frame = frame.f_back


def _lines(stack: list[FrameType]) -> tuple[Line | None, list[tuple[Line, str]]]:
    """Return the program's own line, with the line that launched and the test's line where they differ."""
    own = [frame for frame in stack if frames.is_own_code(frame)]
    launchers = (
        frame
        for frame in stack
        if frame in own or str(frame.f_globals.get("__name__")).partition(".")[0] not in _LAUNCHERS
    )
    launch = frames.line_of(next(launchers, stack[0] if stack else None))
    place = frames.line_of(own[0]) if own else launch
    test = frames.line_of(next((each for each in own if each.f_globals is own[-1].f_globals), None))
    others = ((launch, "launched at"), (test, "called from"))
    return place, [(line, caption) for line, caption in others if line and line != place]
