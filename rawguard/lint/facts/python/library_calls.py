"""The roles of one call of a library in Python, which may depend on its arguments."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rawguard.lint.api import python as api
from rawguard.lint.api.tables import spells
from rawguard.lint.model import IMPORTED, Event, Term, Use
from rawguard.lint.roles import Role
from rawguard.lint.values.arrays import is_gpu_device
from rawguard.lint.values.names import OWN, callee_name, names_of

_WORKS = Role.STARTS_CUDA | Role.NEEDS_CONTEXT
_WHICHEVER_IT_IS = Role.ANY_SELECTION | Role.LAUNCH | Role.COMPILES
_NVML_CHECK = re.compile(rb"""PYTORCH_NVML_BASED_CUDA_CHECK['"]\s*(?:\]\s*=|[,:])\s*['"]1['"]""")
_ONLY_TELLS = r"print\w*|\w*log\w*|info|debug|warn\w*|error|write|\w*Error"


def library_roles(call: Event, names: Sequence[str]) -> tuple[int, str]:
    """Return the roles of a call whose callee may have these names, and what a message calls it."""
    found = [(roles, name) for name in map(api.usual_name, names) if (roles := _roles_as(name, call))]
    if not found:
        return _roles_of_method(call), f".{call.name}()"
    roles, name = found[0]
    # With `except ImportError: import numpy as xp`, CuPy is used wherever it is installed.
    if len(found) < len(names) and not _is_imported(call.callee):
        roles &= _WHICHEVER_IT_IS
    return roles, name


def _root_of(term: Term) -> Term:
    while term.kind == "attribute" and not term.variable:
        term = term.parts[0]
    return term


def _is_imported(term: Term | None) -> bool:
    return term is not None and all(
        IMPORTED in each.traits and each.kind == "variable" for each in _root_of(term).possible()
    )


def _is_word(term: Term | None, *words: str) -> bool:
    return term is not None and term.sole.kind in ("text", "real") and term.sole.name in words


def _roles_as(name: str, call: Event) -> int:
    roles = api.CALLS.get(name, 0)
    if not roles and not (call.keywords and name.startswith("torch.")) and name != "torch.load":
        return 0
    first = call.argument(0, "device", "device_id", "obj", "index", "device_index")
    if not _applies(name, call, first):
        return 0
    if roles & (Role.GUARD | Role.SELECTS) and not name.endswith("().use"):
        if name == api.CUPY_DEVICE:
            roles |= _use_of_cupy_device(call, is_current=first is None or first.kind == "none")
        if call.is_empty or _selects_nothing(first, call, is_guard=bool(roles & Role.GUARD)):
            return roles & ~Role.ANY_SELECTION
        return roles | Role.DEVICE_ZERO if roles & Role.SELECTS and _is_zero(first) else roles
    if name in api.TAKE_A_DEVICE and not call.is_empty and not is_current(first):
        if not roles & Role.READS_PROPERTIES:
            return roles & Role.STARTS_CUDA
        return (
            Role.STARTS_CUDA
            | Role.QUERIES
            | (Role.DEVICE_ZERO if _is_zero(first) and not _is_only_shown(call) else 0)
        )
    if roles & Role.READS_STREAM:
        return roles | Role.ONLY_ORDERS if _only_orders(call) else roles
    if roles & Role.BARE_CUDA and call.argument(None, "device"):
        return roles & ~Role.BARE_CUDA
    if name == "torch.load":
        return _allocation(call.argument(1, "map_location")) & Role.STARTS_CUDA
    if name.removeprefix("torch.") in api.FACTORIES or spells(r"torch\.nn\.[A-Z]\w+", name):
        roles = _allocation(call.argument(None, "device"))
        if _is_word(call.argument(None, "pin_memory"), "True"):
            roles |= _WORKS
        is_moved_on = (
            call.holder is not None and call.holder.name == "to" and call.holder.receiver is call.term
        )
        return roles & ~Role.BARE_CUDA if is_moved_on else roles
    return roles


def _applies(name: str, call: Event, first: Term | None) -> bool:
    """Tell whether a call has its roles with these arguments. Some names have none with others."""
    if "amp." in name or "autocast" in name:
        kind = call.argument(0, "device_type", "device")
        is_for_cuda = _is_word(kind, "cuda") if kind else api.TAKE_A_DEVICE_TYPE.get(name) == "cuda"
        return (is_for_cuda or name not in api.TAKE_A_DEVICE_TYPE) and not _is_word(
            call.argument(None, "enabled"), "False"
        )
    if name == api.TORCH_PROBE:
        return _NVML_CHECK.search(call.function.file.source.data) is None
    if name == "torch.get_device_module":  # With no device, it asks which accelerator can be used.
        return call.is_empty
    if name == "torch.accelerator.current_accelerator":
        return _is_word(call.argument(0, "check_available"), "True")
    if name == "torch.Stream":
        return is_gpu_device(first) is True
    if name == "cupy.cuda.Stream":
        is_given = _is_word(call.argument(0, "null"), "True") or _is_word(call.argument(2, "ptds"), "True")
        return not is_given and not call.has_splat
    return True


def _roles_of_method(call: Event) -> int:
    receiver = call.receiver
    if receiver is None or call.name not in api.MOVES:
        return api.METHODS.get(call.name, 0)
    if call.name == "cuda":
        # It is no method of a tensor's if it belongs to a module or a class, as `tvm.cuda(0)` does.
        root, is_made = _root_of(receiver), any("()" in name for name in names_of(receiver))
        is_class = root.path.startswith(OWN) and not root.parameter
        if receiver.last_name in ("self", "cls") or (not is_made and (is_class or _is_imported(receiver))):
            return 0
        return _WORKS | _move(receiver) if call.is_empty else Role.STARTS_CUDA
    device = call.argument(0 if call.name == "to" else None, "device")
    roles = _allocation(device) if device and device.sole.kind != "number" else 0
    if not roles or call.name != "to":
        return roles
    return roles & _WORKS | (_move(receiver) if roles & Role.BARE_CUDA else Role.MOVES)


def _move(tensor: Term) -> int:
    """Return the role of a move to the current device. That of a new tensor is as good as making it there."""
    tensor = tensor.sole
    while tensor.kind == "operation" and len(tensor.parts) == 2:
        tensor = tensor.parts[0]
    maker = callee_name(tensor)
    return (
        Role.BARE_CUDA
        if maker.startswith("torch.") and maker.removeprefix("torch.") in api.FACTORIES
        else Role.MOVES
    )


def _allocation(device: Term | None) -> int:
    if device is None or is_gpu_device(device) is not True:
        return 0
    roles = Role.STARTS_CUDA | (Role.NEEDS_CONTEXT | Role.CREATES if is_current(device) else 0)
    if _is_word(_inside_torch_device(device), "cuda") and not device.is_named and device.kind != "attribute":
        roles |= Role.BARE_CUDA
    return roles | Role.DEVICE_ZERO if device.kind != "number" and _is_zero(device) else roles


def _use_of_cupy_device(call: Event, *, is_current: bool) -> int:
    members = (
        use.parent.name for use in call.function.uses_of(call.term) if use.parent and not use.term.is_named
    )
    if not api.DEVICE_QUERIES.isdisjoint(members):
        is_zero = _is_zero(call.argument(0)) and not _is_only_shown(call)
        return Role.STARTS_CUDA | (
            Role.READS_PROPERTIES if is_current else Role.DEVICE_ZERO if is_zero else 0
        )
    return Role.STARTS_CUDA if is_current or (call.holder and call.holder.kind == "enter") else 0


def _inside_torch_device(device: Term) -> Term:
    value = device.sole
    return value.parts[-1].sole if value.parts and callee_name(value) == "torch.device" else value


def _is_read_of_index(value: Term) -> bool:
    return bool(api.CALLS.get(callee_name(value), 0) & Role.READS_INDEX)


def is_current(device: Term | None) -> bool:
    if device is None:
        return False
    value = _inside_torch_device(device)
    return (
        _is_read_of_index(value)
        or value.kind == "none"
        or _is_word(value, "cuda")
        or (value.kind, value.number) == ("number", -1)
    )


def _selects_nothing(device: Term | None, call: Event, *, is_guard: bool) -> bool:
    """A variable that holds the current device's index may be there to restore it, or to pass it to
    a thread.
    """
    if device is None or (device.is_named and _is_read_of_index(_inside_torch_device(device))):
        return False
    return is_current(device) if is_guard else _is_read_of_index(device)


def _is_zero(device: Term | None) -> bool:
    if device is None or device.is_named or device.kind == "attribute":
        return False
    value = _inside_torch_device(device)
    return _is_word(value, "cuda:0") or (value.kind, value.number) == ("number", 0)


def _is_only_shown(call: Event) -> bool:
    """Tell whether the result goes into a message, or nowhere, as that of a probe for any GPU does."""
    if call.is_statement or any(
        holder.kind == "call" and spells(_ONLY_TELLS, holder.name) for holder in call.holders()
    ):
        return True
    texts = (use.term for use in call.function.uses if use.term.kind == "template" and not use.term.is_named)
    return any(text.span.holds(call.start) for text in texts)


def _only_orders(read: Event) -> bool:
    """Tell whether a stream is only waited on, given to an event or asked for its device."""
    holder = read.holder
    if holder and holder.kind == "store" and holder.value is read.term and not holder.term.variable:
        return True  # It is kept for later, for a purpose that is out of sight.
    uses = (use for function in read.function.family for use in function.uses_of(read.term))
    return all(
        _orders(use) for use in uses if use.event is not holder or use.event.kind != "store" or use.parent
    )


def _orders(use: Use) -> bool:
    if use.parent:
        return use.parent.kind == "comparison" or (
            use.parent.kind == "attribute" and spells(api.ASKS_FOR_DEVICE, use.parent.name)
        )
    return use.event.kind == "call" and spells(api.ORDERS_STREAMS, use.event.name)
