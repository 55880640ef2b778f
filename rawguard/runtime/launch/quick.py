"""Checks and packs the usual launch in a function generated for one signature.

A launch takes a few microseconds in all, less than describing its arrays would. So this is the one place
besides views.py that reads CuPy's and PyTorch's attributes itself. It decides nothing on its own: it accepts
only the types and dtypes that arguments.py has accepted before, and declines whatever else it meets, for
arguments.py to judge.
"""

from __future__ import annotations

import itertools
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy

from rawguard.runtime.launch.cuda_types import Kind
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.launch.scalars import STRUCT_CODES, RefusedError, pack_value
from rawguard.runtime.launch.signature import Parameter, Signature
from rawguard.runtime.launch.streams import CUPY, TORCH
from rawguard.runtime.unseen_work import is_recorded, mark_written, would_lose_gradient
from rawguard.runtime.views import library_of

_INTEGERS = frozenset({int, bool, *(numpy.dtype(code).type for code in "bhilqBHILQ")})
_REALS = _INTEGERS | {float, numpy.float16, numpy.float32, numpy.float64}

_POINTER = """
        if type(a{i}) is ndarray:
            data = a{i}.data
            if a{i}.dtype not in dtypes{i} or data.device_id != device{cupy_layout}:
                return None
            p{i} = data.ptr
            end{i} = p{i} + a{i}.{cupy_bytes}
            arrays = {cupy}
        elif type(a{i}) in tensor_types:
            if a{i}.dtype not in dtypes{i} or a{i}.get_device() != device{torch_layout}:
                return None
            p{i}, size = a{i}.data_ptr(), a{i}.nbytes
            end{i} = p{i} + size
            if not p{i} or ({may_be_negated} and a{i}.is_neg()):
                return None
            tensors = {torch}{when_written}
        elif a{i} is None:
            p{i} = end{i} = 0
        else:
            return None
        if p{i} % {alignment}:
            return None"""
_WRITTEN = """
            if a{i}.requires_grad and would_lose_gradient(a{i}):
                return None
            written += (a{i},)"""
_NUMBER = """
        if type(a{i}) not in {types}:
            return None"""
_OTHER_VALUE = """
        a{i} = pack_value(type{i}, a{i})"""
_APART = """
        if p{i} < end{j} and p{j} < end{i}{unless_identical}:
            return None"""
_IDENTICAL = " and (p{i} != p{j} or end{i} != end{j} or a{i}.itemsize != a{j}.itemsize)"
_FUNCTION = """
def pack(arguments, device, buffer):
    if type(arguments) is not tuple and type(arguments) is not list:
        return None
    try:
        [{names}] = arguments
        arrays = tensors = 0
        written = (){checks}
        pack_into(buffer, 0, {values})
        if tensors:
            if is_recorded():
                return None
            mark_written(written)
    except declined:
        return None
    return arrays + tensors"""


@dataclass(frozen=True)
class QuickPacker:
    """`pack(arguments, device, buffer)` fills the buffer and returns the arrays' libraries, or None."""

    pack: Callable[[Any, int, Any], int | None]
    offsets: tuple[int, ...]  # of each parameter in the buffer
    size: int
    namespace: dict[str, Any] = field(repr=False)

    def learn(self, accepted: Sequence[Any]) -> None:
        """Takes the array types and dtypes of a launch that has passed the full checks."""
        for position, argument in enumerate(accepted):
            dtypes, library = self.namespace.get(f"dtypes{position}"), library_of(argument)
            if dtypes is not None and _is_plain_array(argument, library):
                dtypes.add(argument.dtype)
                if library == "torch":
                    self.namespace["tensor_types"].add(type(argument))


def make_packer(signature: Signature, unchecked: frozenset[str]) -> QuickPacker:
    namespace: dict[str, Any] = {
        "ndarray": import_cupy().ndarray,
        "tensor_types": set(),
        "integers": _INTEGERS,
        "reals": _REALS,
        **{each.__name__: each for each in (pack_value, is_recorded, mark_written, would_lose_gradient)},
        # struct.error and OverflowError mean a number out of range; PyTorch's odd tensors raise RuntimeError.
        "declined": (ValueError, OverflowError, RuntimeError, struct.error, RefusedError),
    }
    checks, codes, values = [], [], []
    for i, parameter in enumerate(signature.parameters):
        check, code = _step(i, parameter, parameter.name in unchecked, namespace)
        checks.append(check)
        codes.append(code + "x" * (-parameter.type.size % 16))  # keeps every value aligned
        values.append(f"p{i}" if parameter.type.target else f"a{i}")
    pointers = [
        (i, p) for i, p in enumerate(signature.parameters) if p.type.target and p.name not in unchecked
    ]
    for (i, first), (j, second) in itertools.combinations(pointers, 2):
        if first.writable or second.writable:
            elementwise = first.restrict is False and second.restrict is False
            identical = _IDENTICAL.format(i=i, j=j) if elementwise else ""
            checks.append(_APART.format(i=i, j=j, unless_identical=identical))
    *offsets, size = itertools.accumulate((struct.calcsize("<" + code) for code in codes), initial=0)
    namespace["pack_into"] = struct.Struct("<" + "".join(codes)).pack_into
    names = ", ".join(f"a{i}" for i in range(len(values)))
    source = _FUNCTION.format(names=names, checks="".join(checks), values=", ".join(values))
    exec(compile(source, f"<rawguard packer of {signature.name}>", "exec"), namespace)
    return QuickPacker(namespace["pack"], tuple(offsets), size, namespace)


def _step(i: int, parameter: Parameter, unchecked: bool, namespace: dict[str, Any]) -> tuple[str, str]:
    """The code that checks one argument, and the `struct` code that packs it."""
    declared = parameter.type
    if declared.target is not None:
        namespace[f"dtypes{i}"] = set()
        # Every dtype that such a pointer takes has its size, and `size` is quicker to read than `nbytes`.
        one_size = (
            declared.target.kind in (Kind.FLOAT, Kind.SIGNED, Kind.UNSIGNED) and declared.target.size > 1
        )
        check = _POINTER.format(
            i=i,
            cupy=CUPY,
            torch=TORCH,
            cupy_layout="" if unchecked else f" or not a{i}._c_contiguous",
            torch_layout="" if unchecked else f" or not a{i}.is_contiguous()",
            cupy_bytes=f"size * {declared.target.size}" if one_size else "nbytes",
            # The tensors that PyTorch negates lazily are imaginary parts, contiguous only with one element.
            may_be_negated="True" if unchecked else "size <= 8",
            when_written=_WRITTEN.format(i=i) if parameter.writable else "",
            alignment=declared.target.alignment,
        )
        return check, "Q"
    if declared.kind in (Kind.SIGNED, Kind.UNSIGNED, Kind.FLOAT) and declared.dtype in STRUCT_CODES:
        types = "reals" if declared.kind is Kind.FLOAT else "integers"
        return _NUMBER.format(i=i, types=types), STRUCT_CODES[declared.dtype]
    namespace[f"type{i}"] = declared
    return _OTHER_VALUE.format(i=i), f"{declared.size}s"


def _is_plain_array(argument: Any, library: str) -> bool:
    """A subclass may override anything, and a complex tensor may have a conjugation pending."""
    if library == "torch":
        torch = sys.modules["torch"]
        return type(argument) in (torch.Tensor, torch.nn.Parameter) and not argument.dtype.is_complex
    return library == "cupy" and type(argument) is import_cupy().ndarray
