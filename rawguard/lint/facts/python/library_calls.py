"""The roles of one call of a library in Python, which may depend on its arguments."""

from __future__ import annotations

import re

from tree_sitter import Node

from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.python.arrays import is_gpu_device
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    arguments_of,
    field,
    last_name,
    literal,
    outermost,
    text,
    unwrapped,
)
from rawguard.lint.syntax.trees import ancestors

_WORKS = Role.STARTS_CUDA | Role.NEEDS_CONTEXT
_WHICHEVER_IT_IS = Role.ANY_SELECTION | Role.LAUNCH | Role.COMPILES
_NVML_CHECK = re.compile(rb"""PYTORCH_NVML_BASED_CUDA_CHECK['"]\s*(?:\]\s*=|[,:])\s*['"]1['"]""")
_ONLY_TELLS = re.compile(r"print\w*|\w*log\w*|info|debug|warn\w*|error|write|\w*Error")


def library_roles(file: PythonFile, call: Node, callee: Node, names: list[str]) -> tuple[int, str]:
    """Return the roles of a call whose callee may have these names, and what a message calls it."""
    found = [(roles, name) for name in names if (roles := _roles_as(file, api.usual_name(name), call))]
    if not found:
        return _roles_of_method(file, call, callee), f".{text(last_name(callee))}()"
    roles, name = found[0]
    # With `except ImportError: import numpy as xp`, CuPy is used wherever it is installed.
    if len(found) < len(names) and any(each.kind != "import" for each in file.bindings(_root_of(callee))):
        roles &= _WHICHEVER_IT_IS
    return roles, api.usual_name(name)


def _roles_as(file: PythonFile, name: str, call: Node) -> int:
    roles = api.CALLS.get(name, 0)
    if not roles and not (name.startswith("torch.") and re.search(rb"device|cuda|map_loc", call.text or b"")):
        return 0
    arguments = arguments_of(call)
    first = arguments.get(0, "device", "device_id", "obj", "index", "device_index")
    if name in api.TAKE_A_DEVICE_TYPE:
        kind = arguments.get(0, "device_type", "device")
        roles *= (literal(file.value_of(kind)) if kind else api.TAKE_A_DEVICE_TYPE[name]) == "cuda"
    if "amp" in name or "autocast" in name:
        return roles * (literal(arguments.get(None, "enabled")) is not False)
    if name == api.TORCH_PROBE:
        return roles * (not _NVML_CHECK.search(file.source.data))
    if name == "cupy.cuda.Stream":
        is_given = literal(arguments.get(0, "null")) is True or literal(arguments.get(2, "ptds")) is True
        return roles * (not is_given and not arguments.has_splat)
    if roles & (Role.GUARD | Role.SELECTS) and not name.endswith("().use"):
        if name == "cupy.cuda.Device":
            roles |= _use_of_cupy_device(call, is_current=arguments.is_empty or literal(first) is None)
        selects_nothing = arguments.is_empty or (roles & Role.GUARD and _is_current(file, first))
        is_zero = roles & Role.SELECTS and _is_zero(file, first)
        return roles & ~Role.ANY_SELECTION if selects_nothing else roles | Role.DEVICE_ZERO * bool(is_zero)
    if name in api.TAKE_A_DEVICE and not arguments.is_empty and not _is_current(file, first):
        is_query = bool(roles & Role.READS_PROPERTIES)
        is_zero = is_query and _is_zero(file, first) and not _is_only_shown(call)
        return roles & Role.STARTS_CUDA | Role.QUERIES * is_query | Role.DEVICE_ZERO * is_zero
    if roles & Role.READS_STREAM:
        return roles | Role.ONLY_ORDERS * _only_orders(file, call)
    if name == "torch.load":
        return _allocation(file, arguments.get(1, "map_location")) & Role.STARTS_CUDA
    if name.removeprefix("torch.") in api.FACTORIES or re.fullmatch(r"torch\.nn\.[A-Z]\w+", name):
        is_moved_on = text(field(outermost(call).parent, "attribute")) == "to"
        return _allocation(file, arguments.get(None, "device")) & ~(Role.BARE_CUDA * is_moved_on)
    return roles


def _roles_of_method(file: PythonFile, call: Node, callee: Node) -> int:
    receiver, method = field(callee, "object"), text(last_name(callee))
    if receiver is None or method not in api.MOVES:
        return api.METHODS.get(method, 0)
    arguments = arguments_of(call)
    if method == "cuda":
        # Not a function of a module or a class, such as `tvm.cuda(0)`.
        is_made = any("()" in name for name in file.names_of(receiver))
        kinds = {binding.kind for binding in file.bindings(_root_of(receiver))}
        is_tensor = is_made or not (text(receiver) in ("self", "cls") or kinds & {"import", "class"})
        return (_WORKS | _move(file, receiver) if arguments.is_empty else Role.STARTS_CUDA) * is_tensor
    device = arguments.get(0 if method == "to" else None, "device")
    roles = _allocation(file, device) if device and file.value_of(device).type != "integer" else 0
    if not roles or method != "to":
        return roles
    return roles & _WORKS | (_move(file, receiver) if roles & Role.BARE_CUDA else Role.MOVES)


def _move(file: PythonFile, tensor: Node) -> int:
    """Return the role of a move to the current device. That of a new tensor is as good as making it there."""
    tensor = file.value_of(tensor)
    while tensor.type == "binary_operator" and (left := field(tensor, "left")):
        tensor = unwrapped(left)
    maker = file.callee_of(tensor)
    return (
        Role.BARE_CUDA
        if maker.startswith("torch.") and maker.removeprefix("torch.") in api.FACTORIES
        else Role.MOVES
    )


def _allocation(file: PythonFile, device: Node | None) -> int:
    if device is None or is_gpu_device(file, device) is not True:
        return 0
    is_bare = literal(_inside_torch_device(file, device)) == "cuda" and device.type in ("string", "call")
    here = Role.NEEDS_CONTEXT | Role.CREATES if _is_current(file, device) else 0
    is_zero = device.type != "integer" and _is_zero(file, device)
    return Role.STARTS_CUDA | here | Role.BARE_CUDA * is_bare | Role.DEVICE_ZERO * is_zero


def _use_of_cupy_device(call: Node, *, is_current: bool) -> int:
    holder = outermost(call).parent
    if text(field(holder, "attribute")) in api.DEVICE_QUERIES:
        is_zero = literal(arguments_of(call).get(0)) == 0 and not _is_only_shown(call)
        return Role.STARTS_CUDA | (Role.READS_PROPERTIES if is_current else Role.DEVICE_ZERO * is_zero)
    return Role.STARTS_CUDA * (
        is_current or (holder is not None and holder.type in ("with_item", "as_pattern"))
    )


def _inside_torch_device(file: PythonFile, device: Node) -> Node:
    value = file.value_of(device)
    is_wrapped = file.callee_of(value) == "torch.device"
    return arguments_of(value).positional[-1] if is_wrapped and arguments_of(value).positional else value


def _is_current(file: PythonFile, device: Node | None) -> bool:
    value = device and _inside_torch_device(file, device)
    is_asked = value is not None and file.callee_of(value) in api.CURRENT_DEVICE
    # A variable that holds the current device's index may be there to restore it.
    is_saved = is_asked and device is not None and device.type == "identifier" and _is_selection(device)
    return value is not None and ((is_asked and not is_saved) or literal(value) in (None, -1, "cuda"))


def _is_selection(argument: Node) -> bool:
    callee = field(argument.parent and argument.parent.parent, "function")
    return callee is not None and text(last_name(callee)) in (*api.GUARD_METHODS, "Device", "DeviceGuard")


def _is_zero(file: PythonFile, device: Node | None) -> bool:
    is_written_out = device is not None and device.type in ("integer", "string", "call")
    value = literal(_inside_torch_device(file, device)) if device and is_written_out else None
    return value == "cuda:0" or (value == 0 and value is not False)


def _is_only_shown(call: Node) -> bool:
    """Tell whether the result goes into a message, or nowhere, as that of a probe for any GPU does."""
    for up in ancestors(call):
        callee = field(up, "function")
        if up.type == "interpolation" or (callee and _ONLY_TELLS.fullmatch(text(last_name(callee)))):
            return True
        if up.type.endswith(("statement", "assignment")):
            return up.type == "expression_statement" and up == outermost(call).parent
    return False


def _only_orders(file: PythonFile, read: Node) -> bool:
    """Tell whether a stream is only waited on, given to an event or asked for its device."""
    holder = outermost(read).parent
    target = field(holder, "left") if holder and holder.type == "assignment" else None
    function = file.function_around(read)
    if target is None or function is None:
        return _orders(read)
    if target.type != "identifier":
        return True  # kept for later, for a purpose that is out of sight
    uses = (
        use for use in file.identifiers_in(function).get(text(target), ()) if use.start_byte > read.end_byte
    )
    return all(
        _orders(use) for use in uses if use not in (field(use.parent, "attribute"), field(use.parent, "name"))
    )


def _orders(stream: Node) -> bool:
    parent = outermost(stream).parent
    if parent and parent.type == "attribute":
        return api.ASKS_FOR_DEVICE.fullmatch(text(field(parent, "attribute"))) is not None
    if parent and parent.type == "keyword_argument":
        parent = parent.parent
    if parent is None or parent.type != "argument_list":
        return parent is not None and parent.type == "comparison_operator"
    callee = field(parent.parent, "function")
    return api.ORDERS_STREAMS.fullmatch(text(callee and last_name(callee))) is not None


def _root_of(node: Node) -> Node:
    while inner := field(node, "object"):
        node = inner
    return node
