"""Finds CuPy's Device blocks, and replaces them with guards."""

from __future__ import annotations

from collections.abc import Iterator

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import RAWGUARD
from rawguard.lint.facts.python import cupy_devices
from rawguard.lint.finding import Finding, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.fixes.calls import rewrite_call
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import WithItem, arguments_of, literal
from rawguard.lint.syntax.text import find_words
from rawguard.lint.syntax.trees import span_of
from rawguard.lint.workspace.project import Context

_MESSAGE = (
    "leaving this block calls `cudaSetDevice` on the previous device, which can create a context on GPU 0"
)
_HELP = "Use `with rawguard.runtime.DeviceGuard(...)`, which puts the device back without creating one."


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    for item in file.with_items():
        if cupy_devices.DEVICE in file.names_of(item.value) and _may_switch(file, item.value):
            fix = _fix(file, item, is_chosen=context.config.wrappers is RAWGUARD)
            yield Finding("eager-restore", span_of(item.value), _MESSAGE, _HELP, fix)


def _may_switch(file: PythonFile, device: Node) -> bool:
    """Tell whether the block can leave a stray context.

    `Device()` switches nothing, and before `Device(0)` no other device can be current without a context.
    A device that is kept in a name is reported whatever it is.
    """
    value = file.value_of(device)
    if value.type != "call" or file.callee_of(value) + "()" != cupy_devices.DEVICE:
        return True
    arguments = arguments_of(value)
    index = arguments.get(0, "device")
    if index is None:
        return arguments.has_splat
    return value != device or literal(index) not in (0, None)


def _fix(file: PythonFile, item: WithItem, *, is_chosen: bool) -> Fix | None:
    index = cupy_devices.index_in_place(item.value)
    is_plain = not item.target and len(file.names_of(item.value)) == 1
    if index is None or not is_plain or cupy_devices.names_cupys_error(file):
        return None
    name, needs = imports.spell(file, cupy_devices.RUNTIME_MODULE, "DeviceGuard", item.value.start_byte)
    # A guard refuses to be left out of order, which a suspended block may cause.
    may_suspend = any(find_words(file.text.code, "yield", "await", "async", within=span_of(item.statement)))
    is_safe = (
        is_chosen
        and cupy_devices.is_surely_an_index(file, item.value)
        and cupy_devices.wrappers_behave_alike(file, item.value)
        and cupy_devices.calls_only(file, Span(item.value.end_byte, item.statement.end_byte))
        and not may_suspend
    )
    head, (kept, tail) = f"{name}(", index
    if not tail and cupy_devices.looks_like_an_array(file, kept):
        head, tail = (
            f"{head}int(",
            ")",
        )  # `Device` takes an array's value, and a guard the device that it is on.
    return Fix(rewrite_call(file, item.value, head, kept, tail), is_safe, needs)
