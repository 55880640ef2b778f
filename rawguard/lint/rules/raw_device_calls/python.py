"""The Python spellings of the raw calls, and their fixes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import CUPY_CALLS, CUPY_DEVICE, CUPY_SELECT, RAW_CALLS, RAWGUARD
from rawguard.lint.facts.python import cupy_devices
from rawguard.lint.finding import Edit, Finding, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.fixes.calls import rewrite_call
from rawguard.lint.rules.embedded import check_embedded
from rawguard.lint.rules.raw_device_calls import cpp, verdicts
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
from rawguard.lint.syntax.trees import descendants, operands, span_of
from rawguard.lint.workspace.project import Context

_RULES = {**CUPY_CALLS, **RAW_CALLS, CUPY_SELECT: "raw-set-device"}
_WRAPPERS = {
    "raw-set-device": "set_device",
    "raw-get-device": "get_device",
    "raw-device-count": "device_count",
}

# The kind of each owner of such a call. CuPy often arrives through another module or as `xp`, so
# the tail `.cuda.runtime` is enough to report, though not for a safe fix.
_OWNERS = (
    ("cupy", r"cupy\.cuda\.runtime", CUPY_CALLS),
    ("cupy tail", r".*\.cuda\.runtime", CUPY_CALLS),
    ("device", re.escape(cupy_devices.DEVICE), (CUPY_SELECT,)),
    ("device tail", re.escape(f"{cupy_devices.DEVICE}.__enter__()"), (CUPY_SELECT,)),
    ("bindings", r"cuda\.bindings\.runtime|hip\.hip", RAW_CALLS),
    ("handle", r"ctypes\.((C|Py|Win)DLL\(\)|(c|py|win)dll\.(LoadLibrary\(\)|\w+))", RAW_CALLS),
    ("handle", r".*\.dlopen\(\)|torch\.cuda\.cudart\(\)|numpy\.ctypeslib\.load_library\(\)", RAW_CALLS),
)
_WRAPPED_READS = (
    "rawguard.runtime.get_device",
    "rawguard.runtime.exchange_device",
    "torch.cuda.current_device",
)
_FIXED_SWITCHES = (
    "cupy.cuda.runtime.setDevice",
    "rawguard.runtime.set_device",
    CUPY_DEVICE,
    f"{cupy_devices.DEVICE}.{CUPY_SELECT}",
)
_SWITCH = re.compile(rb"(?:[Ss]et_?[Dd]evice|exchange_device|\.\s*use)\s*\(")
_WORK = re.compile(rb"[\w)\]]\s*\(|\byield\b")
_UNDOES = re.compile(r"(?i)exit|restore|reset|clean|close|tear_?down|__del__")
_THREAD_KEYWORDS = ("target", "initializer")
_STARTS_THREAD = (
    "submit",
    "map",
    "apply_async",
    "run_in_executor",
    "to_thread",
    "start_new_thread",
    "Thread",
)


class _Save(NamedTuple):
    name: Node
    is_certain: bool  # a switch of device is in sight after it


class _Use(NamedTuple):
    reference: Node
    kind: str
    name: str


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    findings = [
        _finding(file, use, is_chosen=context.config.wrappers is RAWGUARD)
        for reference in file.references(*_RULES)
        if (use := _raw_use(file, reference)) and _is_called_or_passed(reference)
    ]
    yield from verdicts.fixed_together(findings, file.source, context.config)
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
    """Tell a use from `lib.cudaSetDevice.restype`, and from making an alias, whose calls are reported."""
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
    fix = fix and fix._replace(safe=fix.safe and is_chosen)
    span, name = (
        span_of(last_name(use.reference)),
        f"Device.{use.name}" if use.name == CUPY_SELECT else use.name,
    )
    if save is None:
        return verdicts.raw_call(rule, span, name, f"{advice}.", fix)
    if fix and fix.safe and call:
        between = Span(save.name.end_byte, call.start_byte)
        is_plain = file.function_around(save.name) == file.function_around(call) and save.is_certain
        fix = fix._replace(safe=is_plain and cupy_devices.calls_only(file, between, *_FIXED_SWITCHES))
    return verdicts.restore(span, name, f"{advice}.", fix, span_of(save.name), is_certain=save.is_certain)


def _saved_by(file: PythonFile, use: _Use, call: Node) -> _Save | None:
    """Return the read of the current device whose result this call selects again, after other calls."""
    if use.name == CUPY_SELECT:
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
    code, saver, user = file.text.code, file.function_around(read), file.function_around(call)
    end = call.start_byte if saver == user else (saver or file.root).end_byte
    is_certain = name.endswith("exchange_device") or _switches(file, Span(read.end_byte, end), but=call)
    if saver == user:
        # With nothing between, the point of the pair is to create the context.
        is_restore = is_certain or _WORK.search(code, read.end_byte, end) is not None
    else:
        # A thread that takes its creator's device restores nothing, nor does an object that keeps to its own.
        user_name = text(field(user, "name"))
        is_restore = not _is_thread_body(file, user) and (is_certain or bool(_UNDOES.search(user_name)))
    return _Save(last_name(callee), is_certain) if is_restore else None


def _switches(file: PythonFile, within: Span, *, but: Node) -> bool:
    """Tell whether a call there selects a device, other than the call given."""
    return any(not span_of(but).holds(match.start()) for match in _SWITCH.finditer(file.text.code, *within))


def _is_thread_body(file: PythonFile, function: Node | None) -> bool:
    """Tell whether the function is a thread's `run`, or is handed to a thread or a pool."""
    if function is None:
        return False
    name = text(field(function, "name"))
    for reference in file.references(name) if name else [function]:
        holder = reference.parent
        if holder and holder.type == "keyword_argument" and text(field(holder, "name")) in _THREAD_KEYWORDS:
            return True
        callee = field(holder.parent, "function") if holder and holder.type == "argument_list" else None
        if callee and text(last_name(callee)) in _STARTS_THREAD:
            return True
    return name == "run"


def _read_behind(file: PythonFile, node: Node) -> Node | None:
    """Return the call behind `x`, `x.id`, `result[1]`, or the `x` of `status, x = ...`."""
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
    is_count, is_setter = wrapper == "device_count", _RULES[use.name] == "raw-set-device"
    if use.kind.startswith(("cupy", "device")) and not is_count and cupy_devices.names_cupys_error(file):
        return None
    name, needs = imports.spell(file, cupy_devices.RUNTIME_MODULE, wrapper, call.start_byte)
    arguments = arguments_of(call)
    is_exact = len(file.names_of(use.reference)) == 1 and cupy_devices.wrappers_behave_alike(file, call)
    if use.kind.startswith("device"):
        device = field(use.reference, "object")
        # `use()` returns the Device.
        index = cupy_devices.index_in_place(device) if device and is_statement(call) else None
        if device is None or index is None:
            return None
        is_safe = is_exact and cupy_devices.is_surely_an_index(file, device)
        return Fix(rewrite_call(file, call, f"{name}(", *index), is_safe, needs)
    if arguments.has_splat or len(arguments.positional) + len(arguments.keywords) != is_setter:
        return None
    if any(descendants(use.reference, "call")) and use.kind != "handle":
        return None  # Dropping the callee would drop a call.
    head = f"{name}({'index=' * len(arguments.keywords)}"
    edits = rewrite_call(file, call, head, arguments.get(0, *arguments.keywords))
    if use.kind.startswith("cupy"):
        # Code detects a missing GPU by getDeviceCount() raising.
        return Fix(edits, is_exact and use.kind == "cupy" and not is_count, needs)
    # The others return a status, where the wrappers raise.
    if is_setter and is_statement(call) and file.text.code.find(b"c_int", *span_of(call)) < 0:
        return Fix(edits, False, needs)
    if use.kind == "bindings" and not is_setter and (status := _unused_status(call)):
        return Fix((Edit(status, ""), *edits), False, needs)
    return None


def _unused_status(call: Node) -> Span | None:
    """Return the `_, ` of `_, value = call()`."""
    targets = field(call.parent, "left") if call.parent and call.parent.type == "assignment" else None
    names = operands(targets) if targets and targets.type == "pattern_list" else []
    return (
        Span(names[0].start_byte, names[1].start_byte) if len(names) == 2 and text(names[0]) == "_" else None
    )
