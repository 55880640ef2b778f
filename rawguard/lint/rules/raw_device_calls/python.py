"""The Python spellings of the raw calls, and their fixes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import RAW_CALLS, RAWGUARD
from rawguard.lint.facts.python import cupy_devices
from rawguard.lint.finding import Edit, Finding, Fix, Label
from rawguard.lint.fixes import imports
from rawguard.lint.rules.embedded import check_embedded
from rawguard.lint.rules.raw_device_calls import cpp, messages
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    arguments_of,
    call_of,
    field,
    is_statement,
    last_name,
    outermost,
    text,
)
from rawguard.lint.syntax.trees import operands, span_of
from rawguard.lint.workspace.project import Context

_CUPY_CALLS = {
    "setDevice": "raw-set-device",
    "getDevice": "raw-get-device",
    "getDeviceCount": "raw-device-count",
}
_RULES = {**_CUPY_CALLS, **RAW_CALLS, "use": "raw-set-device"}
_WRAPPERS = {
    "raw-set-device": "set_device",
    "raw-get-device": "get_device",
    "raw-device-count": "device_count",
}

# The kind of each owner of such a call. CuPy often arrives through another module or as `xp`, so
# the tail `.cuda.runtime` is enough to report, though not for a safe fix.
_OWNERS = (
    ("cupy", r"cupy\.cuda\.runtime", _CUPY_CALLS),
    ("cupy tail", r".*\.cuda\.runtime", _CUPY_CALLS),
    ("device", re.escape(cupy_devices.DEVICE), ("use",)),
    ("device tail", re.escape(f"{cupy_devices.DEVICE}.__enter__()"), ("use",)),
    ("bindings", r"cuda\.bindings\.runtime|hip\.hip", RAW_CALLS),
    ("handle", r"ctypes\.((C|Py|Win)DLL\(\)|(c|py|win)dll\.(LoadLibrary\(\)|\w+))", RAW_CALLS),
    ("handle", r".*\.dlopen\(\)|torch\.cuda\.cudart\(\)|numpy\.ctypeslib\.load_library\(\)", RAW_CALLS),
)
_WRAPPED_READS = (
    "rawguard.runtime.get_device",
    "rawguard.runtime.exchange_device",
    "torch.cuda.current_device",
)


class _Use(NamedTuple):
    reference: Node
    kind: str
    name: str


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    for reference in file.references(*_RULES):
        if (use := _raw_use(file, reference)) and _is_called_or_passed(reference):
            yield _finding(file, use, is_chosen=context.config.wrappers is RAWGUARD)
    if any(name.encode() in file.source.data for name in RAW_CALLS):
        yield from check_embedded(file, context, cpp.check)


def _raw_use(file: PythonFile, reference: Node | None) -> _Use | None:
    for dotted in sorted(file.names_of(reference)):
        owner, _, name = dotted.rpartition(".")
        for kind, pattern, names in _OWNERS:
            if reference and name in names and re.fullmatch(pattern, owner):
                is_doubtful = kind == "cupy tail" and _hides_an_import(file, reference)
                return None if is_doubtful else _Use(reference, kind, name)
    return None


def _hides_an_import(file: PythonFile, reference: Node) -> bool:
    while base := field(reference, "object"):
        reference = base
    outer = file.scopes.module.bindings.get(text(reference), [])
    return any(binding.kind == "import" for binding in outer) and not set(outer) & set(
        file.bindings(reference)
    )


def _is_called_or_passed(reference: Node) -> bool:
    """Not `lib.cudaSetDevice.restype`, and not the making of an alias, whose calls are reported."""
    if call_of(reference):
        return True
    parent = outermost(reference).parent
    holder = parent.parent if parent and parent.type == "keyword_argument" else parent
    if holder is None or holder.type != "argument_list":
        return False
    callee = field(holder.parent, "function")
    return not re.search(r"(?i)assert|^(callable|print|cast|.etattr)$", text(callee and last_name(callee)))


def _finding(file: PythonFile, use: _Use, *, is_chosen: bool) -> Finding:
    rule, call = _RULES[use.name], call_of(use.reference)
    save = _saved_by(file, use, call) if call and rule == "raw-set-device" else None
    wrapper = "restore_device" if save else _WRAPPERS[rule]
    advice = f"Use `rawguard.runtime.{wrapper}`" + (
        ", or `with DeviceGuard(...)` for a block" * (rule == "raw-set-device")
    )
    if use.name.startswith("hip"):
        advice = f"Call `{use.name}` in one wrapper of your own, with an ignore comment"
    fix = _fix(file, use, call, wrapper) if call else None
    return Finding(
        rule,
        span_of(last_name(use.reference)),
        messages.message(rule, "Device.use" if use.name == "use" else use.name, is_restore=save is not None),
        f"{advice}.",
        fix and fix._replace(safe=fix.safe and is_chosen),
        labels=(Label(span_of(save), messages.SAVED_HERE),) if save else (),
        caption=messages.RESTORED_HERE if save else "",
    )


def _saved_by(file: PythonFile, use: _Use, call: Node) -> Node | None:
    """The read of the current device whose result this call selects again, after other calls."""
    if use.name == "use":
        device = field(use.reference, "object")
        saved = device and (cupy_devices.index_given(file, device) or device)
    else:
        saved = arguments_of(call).get(0, "device")
    read = saved and _read_behind(file, saved)
    callee = field(read, "function")
    if (
        read is None
        or callee is None
        or (read.start_byte >= call.start_byte and read.end_byte <= call.end_byte)
    ):
        return None
    raw = _raw_use(file, callee)
    name = file.name_of(callee)
    is_read = _RULES[raw.name] == "raw-get-device" if raw else name in _WRAPPED_READS
    if not is_read and not (f"{name}()" == cupy_devices.DEVICE and arguments_of(read).is_empty):
        return None
    # With nothing between, the point of the pair is to create the context.
    between = file.source.data[read.end_byte : call.start_byte]
    is_elsewhere = file.function_around(read) != file.function_around(call)
    return (
        last_name(callee)
        if is_elsewhere or name.endswith("exchange_device") or re.search(rb"\(|yield", between)
        else None
    )


def _read_behind(file: PythonFile, node: Node) -> Node | None:
    """The call behind `x`, `x.id`, `result[1]`, or the `x` of `status, x = ...`."""
    node = file.value_of(node)
    if node.type == "subscript" or text(field(node, "attribute")) == "id":
        node = file.value_of(node.named_children[0])
    # `self.saved = None` in a constructor does not hide the later save.
    values = [
        binding.value or field(binding.statement, "right")
        for binding in file.bindings(node)
        if binding.kind == "assignment" and text(binding.value) not in ("None", "-1")
    ]
    value = values[0] if len(values) == 1 else node
    return value if value and value.type == "call" else None


def _fix(file: PythonFile, use: _Use, call: Node, wrapper: str) -> Fix | None:
    if use.name.startswith("hip") or call.has_error:
        return None
    name, needs = imports.spell(file, cupy_devices.RUNTIME_MODULE, wrapper, call.start_byte)
    arguments, is_setter = arguments_of(call), wrapper.endswith(("set_device", "restore_device"))
    is_exact = len(file.names_of(use.reference)) == 1 and not cupy_devices.error_is_handled(call)
    if use.kind.startswith("device"):
        device = field(use.reference, "object")
        # `use()` returns the Device.
        index = cupy_devices.index_text(device) if device and is_statement(call) else None
        if device is None or index is None:
            return None
        is_safe = is_exact and cupy_devices.is_surely_an_index(file, device)
        return Fix((Edit(span_of(call), f"{name}({index})"),), is_safe, needs)
    if arguments.has_splat or len(arguments.positional) + len(arguments.keywords) != is_setter:
        return None
    if "(" in text(use.reference) and use.kind != "handle":
        return None  # Dropping the callee would drop a call.
    edits = [Edit(span_of(use.reference), name)]
    if keyword := next(iter(arguments.keywords.values()), None):
        edits.append(Edit(span_of(field(outermost(keyword).parent, "name") or keyword), "index"))
    if use.kind.startswith("cupy"):
        # Code detects a missing GPU by getDeviceCount() raising.
        return Fix(tuple(edits), is_exact and use.kind == "cupy" and wrapper != "device_count", needs)
    # The others return a status, where the wrappers raise.
    if is_setter and is_statement(call) and "c_int" not in text(call):
        return Fix(tuple(edits), False, needs)
    if use.kind == "bindings" and not is_setter and (status := _unused_status(call)):
        return Fix((Edit(status, ""), *edits), False, needs)
    return None


def _unused_status(call: Node) -> Span | None:
    """The `_, ` of `_, value = call()`."""
    targets = field(call.parent, "left") if call.parent and call.parent.type == "assignment" else None
    names = operands(targets) if targets and targets.type == "pattern_list" else []
    return (
        Span(names[0].start_byte, names[1].start_byte) if len(names) == 2 and text(names[0]) == "_" else None
    )
