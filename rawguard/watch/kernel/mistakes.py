"""What is certainly wrong in the arguments of an unchecked `cupy.RawKernel` launch.

CuPy converts nothing: the kernel gets the first bytes of each value, padded with zeros. So this is more
lenient than `Kernel`, which may refuse whatever is doubtful.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from rawguard.runtime.aliasing.relations import collision
from rawguard.runtime.launch.arguments import (
    count_problem,
    element_problem,
    holds_elements,
    parameter_problem,
)
from rawguard.runtime.launch.cuda_types import INTEGER_KINDS, CudaType, Kind
from rawguard.runtime.launch.scalars import (
    RefusedError,
    describe_value,
    dtype_name,
    holds_lanes,
    integer_range,
    pack_value,
)
from rawguard.runtime.launch.signature import Signature
from rawguard.runtime.views import View, describe, library_of
from rawguard.watch.kernel.races import Race, Thread

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def wrong_arguments(signature: Signature, arguments: Sequence[object]) -> Iterator[tuple[str, str]]:
    """Each mistake: the name of its parameter, or "" for the count, and a message."""
    if problem := count_problem(signature, len(arguments)):
        yield "", problem
        return
    for parameter, argument in zip(signature.parameters, arguments, strict=True):
        if library_of(argument) == "cupy":
            problem = _array_problem(parameter.type, describe(argument))
        else:
            sent = _as_sent(argument)
            problem = None if sent is None else _value_problem(parameter.type, argument, sent)
        if problem:
            yield parameter.name, parameter_problem(signature, parameter, problem)


def overlapping_pointers(signature: Signature, arguments: Sequence[object]) -> dict[int, View]:
    """By position, the arrays that share memory with another, where one of the two can be written."""
    views = {
        position: describe(argument)
        for position, argument in enumerate(arguments)
        if signature.parameters[position].type.target and library_of(argument) == "cupy"
    }
    return {
        position: views[position]
        for pair in itertools.combinations(views, 2)
        if any(signature.parameters[each].writable for each in pair)
        and collision(views[pair[0]], views[pair[1]])
        for position in pair
    }


def bytes_sent(declared: CudaType, argument: Any) -> bytes:
    """What the kernel receives, or nothing where that is not known."""
    if library_of(argument) == "cupy":
        return describe(argument).pointer.to_bytes(8, "little")
    sent = numpy.uint64(0) if argument is None else _as_sent(argument)
    return b"" if sent is None else sent.tobytes().ljust(declared.size, b"\0")[: declared.size]


def race_message(signature: Signature, race: Race, views: dict[int, View]) -> str:
    written, other = (signature.parameters[access.parameter] for access in (race.write, race.other))
    write_at, other_at = (
        f"{parameter.name}[{(access.address - views[access.parameter].pointer) // (target.size or 1)}]"
        for parameter, access in ((written, race.write), (other, race.other))
        if (target := parameter.type.target)
    )
    who = "and" if race.other_thread == race.writer else f"and {_thread_name(race.other_thread)}"
    restricted = [parameter.name for parameter in (written, other) if parameter.restrict]
    why = f"although {restricted[0]} is __restrict__" if restricted else "and nothing orders the two"
    return (
        f"in kernel {signature.name!r}, {written.name} overlaps {other.name}: "
        f"{_thread_name(race.writer)} writes {write_at} {who} {'writes' if race.other.writes else 'reads'} "
        f"{other_at}, which is the same memory, {why}.\n"
        f"Pass a copy of {other.name}, or give {written.name} its own memory."
    )


def _thread_name(thread: Thread) -> str:
    in_block, block = (part[0] if part[1:] == (0, 0) else part for part in (thread[:3], thread[3:]))
    return f"thread {in_block} of block {block}"


def _as_sent(argument: Any) -> Any:
    """The NumPy scalar whose bytes CuPy sends. None for anything else, and for what CuPy itself refuses."""
    if isinstance(argument, numpy.ndarray):
        return argument.reshape(())[()] if argument.size == 1 and not argument.dtype.hasobject else None
    if isinstance(argument, numpy.generic):
        return argument
    if type(argument) is int and not -(2**63) <= argument < 2**63:
        return numpy.uint64(argument) if 0 < argument < 2**64 else None
    dtype = _PYTHON_DTYPES.get(type(argument))
    return None if dtype is None else numpy.dtype(dtype).type(argument)


def _array_problem(declared: CudaType, view: View) -> str | None:
    target = declared.target
    if target is None:
        takes_address = declared.kind is Kind.STRUCT or (
            declared.kind in INTEGER_KINDS and declared.size == 8
        )
        return None if takes_address else f"got an array of {view.dtype}, and so receives its address."
    if 0 in view.shape or holds_elements(target, view) or target.kind is Kind.VECTOR:
        return None
    if view.dtype.startswith("void"):
        smaller, larger = sorted((target.size, view.itemsize))
        out_of_step = target.kind is Kind.STRUCT and larger % smaller and math.prod(view.shape) > 1
        return element_problem(target, view) if out_of_step else None
    # Bytes serve as a workspace of any type, and a complex array is often read as its parts.
    as_parts = "complex" in view.dtype + target.dtype and holds_lanes(_lane_of(target), view.dtype)
    if view.dtype in ("int8", "uint8") or as_parts or _is_bit_pattern(target, view.dtype):
        return None
    return element_problem(target, view)


def _lane_of(declared: CudaType) -> CudaType:
    size = declared.size // 2
    return (
        CudaType("", Kind.FLOAT, size, size, f"float{size * 8}")
        if declared.kind is Kind.COMPLEX
        else declared
    )


def _is_bit_pattern(declared: CudaType, dtype: str) -> bool:
    """16-bit floats often travel as shorts, since C++ has no such type and NumPy has only one."""
    return {declared.dtype.removeprefix("u"), dtype.removeprefix("u")} in (
        {"int16", "float16"},
        {"int16", "bfloat16"},
    )


def _value_problem(declared: CudaType, argument: Any, sent: Any) -> str | None:
    if declared.kind in (Kind.STRUCT, Kind.VECTOR):
        needed = declared.unpadded_size or declared.size  # nobody reads the padding at the end
        if isinstance(sent, numpy.void) and not needed <= sent.nbytes <= declared.size:
            return f"that type has {declared.size} bytes and the argument has {sent.nbytes}."
        return None
    if isinstance(sent, numpy.flexible) or _arrives_intact(declared, sent):
        return None
    given = describe_value(argument)
    if declared.kind is Kind.POINTER:
        if isinstance(argument, numpy.ndarray):
            return f"got {given}, which is in host memory and is passed by value. Use cupy.asarray()."
        return f"got {given}, which is no address." if sent else None
    if (
        declared.kind in INTEGER_KINDS
        and sent.dtype.kind in "iu"
        and int(sent) not in integer_range(declared)
    ):
        cure = "It does not fit."
    elif hasattr(numpy, declared.dtype):
        cure = f"Pass a numpy.{declared.dtype}."
    else:
        cure = "Pass a value of that type."
    return f"got {given}, which arrives as {_read_as(declared, bytes_sent(declared, sent))}. {cure}"


def _arrives_intact(declared: CudaType, sent: Any) -> bool:
    if declared.kind is Kind.POINTER:
        return bool(sent.dtype.kind in "iu" and sent.nbytes == 8)
    if declared.kind in INTEGER_KINDS and sent.dtype.kind in "biu":
        number = int(sent)
        # C++ too wraps a small negative number around, and the same width keeps a bit pattern.
        fits = number in integer_range(declared) or (
            declared.kind is not Kind.SIGNED and -128 <= number < 256
        )
        return bool(sent.nbytes == declared.size or (fits and (number >= 0 or sent.nbytes > declared.size)))
    dtype = dtype_name(sent.dtype)
    if dtype == declared.dtype or sent == 0 or _is_bit_pattern(declared, dtype):
        return True
    try:
        return pack_value(declared, sent) == bytes_sent(declared, sent)
    except RefusedError:
        return bool(declared.size == sent.nbytes == 1)  # an 8-bit float, as its byte


def _read_as(declared: CudaType, received: bytes) -> str:
    if not hasattr(numpy, declared.dtype):
        return f"the bits 0x{received[::-1].hex()}"
    return str(numpy.frombuffer(received, declared.dtype)[0])
