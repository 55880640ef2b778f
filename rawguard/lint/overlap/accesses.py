"""Reads what a kernel, in CUDA, Triton or Numba, reads and writes through its parameters."""

from __future__ import annotations

from rawguard.lint.api.tables import holds, spells
from rawguard.lint.model import Event, Function, Term, Use, operation
from rawguard.lint.overlap.kernels import Access, Kernel, base_parameter
from rawguard.lint.values.cpp_types import is_pointer_type, plain_type

_BARRIER = r"__sync|^sync(?:threads|warp)?$|shfl|barrier|[rR]educe|BlockLoad|BlockScan"
_LOADS = r"__ld(?:g|c[agsv]|lu)|\w*_LDG"
_TRITON_ACCESSES = {"load": "reads", "store": "writes"}
# These hand a pointer on, and what is done with it then is seen.
_KEEP_A_POINTER = ("make_block_ptr", "advance", "multiple_of", "max_contiguous", "len", "to")
_LANGUAGES = ("tl", "math", "libdevice")
_TAKES_A_POINTER = r"atomic|descriptor|inline_asm"


def read_kernel(function: Function, is_triton: bool) -> Kernel:
    parameters, uses = function.parameters, [use for each in function.family for use in each.uses]
    calls = [call for each in function.family for call in each.calls]
    if function.is_python:
        pointers = scalars = {each.name for each in parameters if "constexpr" not in each.type}
    else:
        pointers = {each.name for each in parameters if holds(r"\*|Accessor", each.type)}
        scalars = {each.name for each in parameters} - pointers
    bounds = (
        use.term.parts[-1]
        for use in uses
        if use.term.kind == "comparison" and use.term.name in ("<", ">=") and not use.term.is_named
    )
    limits = {bound.last_name for bound in bounds if bound.is_named} & scalars
    kernel = Kernel(
        constant=frozenset(each.name for each in parameters if holds(r"\bconst\b[^*]*\*", each.type)),
        restricted=frozenset(each.name for each in parameters if "restrict" in each.type.lower()),
        # A call or a macro may hide the thread's index.
        is_serial=not function.is_python
        and not calls
        and not any("Idx" in use.term.last_name for use in uses),
        has_barrier=not is_triton and any(holds(_BARRIER, call.name) for call in calls),
        limit=limits.pop() if len(limits) == 1 else None,
    )
    for call in calls:
        _note_call(kernel, call, pointers)
    for use in () if is_triton else uses:
        _note_element(kernel, use, pointers)
    mentioned = {use.term.variable.name for use in uses if use.term.variable}
    kernel.escaping.update(mentioned & pointers - kernel.reads.keys() - kernel.writes.keys())
    return kernel


def _note_call(kernel: Kernel, call: Event, pointers: set[str]) -> None:
    given = [*call.arguments, *(value for _, value in call.keywords)]
    if not call.function.is_python:
        for pointer in given if spells(_LOADS, call.name) else ():
            kernel.record(pointer, Access(pointer, _is_sure(call), _unit(pointer)), pointers, "reads")
        escapes = not spells(_LOADS, call.name)
    elif call.name in _TRITON_ACCESSES and (address := call.argument(0, "pointer")):
        pointer, escapes = _plain_pointer(address), False
        kernel.record(pointer, Access(pointer, _is_sure(call)), pointers, _TRITON_ACCESSES[call.name])
    else:
        module = next((each.last_name for each in (call.callee or call.term).written() if each.is_named), "")
        escapes = holds(_TAKES_A_POINTER, call.name) or not (
            call.name in _KEEP_A_POINTER or module in _LANGUAGES
        )
    if escapes:
        kernel.escaping.update(filter(None, (base_parameter(each, pointers) for each in given)))


def _note_element(kernel: Kernel, use: Use, pointers: set[str]) -> None:
    """Note a `p[i]`, a `*p` or a `p->x`."""
    term, parent, event = use
    is_inner = parent is not None and (
        parent.kind == "address" or (parent.kind == "index" and parent.parts[0] is term)
    )
    if term.is_named or is_inner or not (term.kind == "index" or (term.kind == "attribute" and term.number)):
        return
    pointer, indices = term.parts[0], list(term.parts[1:])
    while (
        pointer.kind == "index"
        and term.kind == "index"
        and (event.function.is_python or not pointer.is_named)
    ):
        pointer, *indices = (*pointer.parts, *indices)
    if pointer.kind == "attribute" and event.function.is_python:  # `x.shape[0]`
        return
    if any(index.kind == "slice" for index in indices):
        kernel.escaping.update(filter(None, [base_parameter(pointer, pointers)]))
        return
    offset = indices[0] if len(indices) == 1 else Term("list", "", tuple(indices))
    address = operation("+", pointer, offset) if indices else pointer
    target = event.term
    while target is not term and target.kind == "attribute" and not target.is_named:
        target = target.parts[0]
    is_stored = event.kind == "store" and target is term
    how = ["reads"] if not is_stored else ["writes"] if event.name == "=" else ["reads", "writes"]
    kernel.record(pointer, Access(address, _is_sure(event), _unit(pointer)), pointers, *how)


def _plain_pointer(pointer: Term) -> Term:
    """Return a block pointer as its base plus an offset."""
    if pointer.parts and (pointer.kind == "carried" or pointer.name == "advance"):
        return pointer.changed(parts=(_plain_pointer(pointer.parts[0]), *pointer.parts[1:]))
    base, offsets = pointer.argument(0, "base"), pointer.argument(3, "offsets")
    return operation("+", base, offsets) if pointer.name == "make_block_ptr" and base and offsets else pointer


def _unit(pointer: Term) -> str:
    """Return the type that a pointer was cast to, if that is not the parameter's own."""
    types = []
    term: Term | None = pointer
    while term:
        if is_pointer_type(term.type):
            types.append(plain_type(term.type))
        term = term.source or (term.parts[0] if term.parts else None)
    return types[0] if len(set(types)) > 1 else ""


def _is_sure(event: Event) -> bool:
    branches = (block for block in event.block.outward() if block.kind in ("arm", "side", "case"))
    return not any(block.test and _is_flag(block.test) for block in branches)


def _is_flag(test: Term) -> bool:
    """Tell whether a condition is likely the same for a whole launch, as `bias != nullptr` is."""
    written = [each for each in test.written() if not each.is_named]
    operators = {each.name for each in written if each.kind == "comparison"}
    if any("<" in each or ">" in each for each in operators):
        return False
    is_fixed = any(each.kind == "none" or spells("[A-Z_]{2,}", each.last_name) for each in test.written())
    return is_fixed or operators.isdisjoint(("==", "!="))
