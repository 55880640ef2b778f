"""Turns a value into the bytes of a parameter that is passed by value, or says why it cannot."""

from __future__ import annotations

import ctypes
import functools
import math
import numbers
import struct
from typing import Any

import numpy

from rawguard.runtime.launch.cuda_types import INTEGER_KINDS, CudaType, Kind
from rawguard.runtime.views import is_array, library_of

STRUCT_CODES = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}
_COMPLEX_FORMATS = {"complex64": "<ff", "complex128": "<dd"}
_RECORDS = (numpy.generic, numpy.ndarray, bytes, bytearray, ctypes.Structure, ctypes.Union, ctypes.Array)


class RefusedError(Exception):
    """What is wrong with an argument, to follow "but". The caller adds the kernel and the parameter."""


@functools.lru_cache(256)
def dtype_name(dtype: Any) -> str:
    return str(dtype.name)  # NumPy takes microseconds over it


def integer_range(declared: CudaType) -> range:
    bits = 8 * declared.size
    if declared.kind is Kind.BOOL:
        return range(2)
    # The compiler does not say whether an enumeration is signed.
    lowest = 0 if declared.kind is Kind.UNSIGNED else -(1 << (bits - 1))
    return range(lowest, 1 << (bits - 1 if declared.kind is Kind.SIGNED else bits))


def describe_value(value: object) -> str:
    """The value in a few words. It never reads an array's data."""
    if isinstance(value, numpy.generic) and not isinstance(value, numpy.void):
        return f"the {value.dtype} {value}"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    if isinstance(value, (int, float, complex)):
        return f"the Python {type(value).__name__} {value}"
    if library_of(value) != "other":
        array: Any = value
        dtype = str(array.dtype).removeprefix("torch.")
        return f"a {library_of(value)} array of {dtype}, shape {tuple(array.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def pack_value(declared: CudaType, value: Any) -> bytes:
    if declared.kind in (Kind.STRUCT, Kind.VECTOR):
        return _pack_record(declared, value)
    if isinstance(value, numpy.ndarray) and value.size == 1:
        value = value.reshape(())[()]
    if isinstance(value, numpy.generic):
        if dtype_name(value.dtype) == declared.dtype:
            return value.tobytes()
        number = value.item() if value.dtype.kind in "biufc" or "float" in value.dtype.name else None
    else:
        number = value
    if not isinstance(number, numbers.Complex):
        hint = " Pass a number: .item() gives one, and waits for the GPU." if is_array(value) else ""
        raise RefusedError(f"got {describe_value(value)}.{hint}")
    if declared.kind in INTEGER_KINDS:
        return _pack_integer(declared, number, value)
    if declared.kind is not Kind.COMPLEX and not isinstance(number, numbers.Real):
        raise RefusedError(f"got {describe_value(value)}, whose imaginary part would be lost.")
    try:
        return _pack_floating(declared, number)
    except OverflowError:
        raise RefusedError(f"got {describe_value(value)}, which is too large for it.") from None


def _pack_integer(declared: CudaType, number: numbers.Complex, value: object) -> bytes:
    if not isinstance(number, numbers.Integral):
        raise RefusedError(f"got {describe_value(value)}, which is no integer.")
    allowed = integer_range(declared)
    if int(number) not in allowed:
        raise RefusedError(
            f"got {describe_value(value)}, which does not fit ({allowed[0]} to {allowed[-1]})."
        )
    return int(number).to_bytes(declared.size, "little", signed=int(number) < 0)


def _pack_floating(declared: CudaType, number: Any) -> bytes:
    if declared.dtype in _COMPLEX_FORMATS:
        return struct.pack(_COMPLEX_FORMATS[declared.dtype], complex(number).real, complex(number).imag)
    if declared.dtype in STRUCT_CODES:
        return struct.pack("<" + STRUCT_CODES[declared.dtype], float(number))
    if declared.dtype != "bfloat16":
        raise RefusedError(f"only a NumPy scalar of dtype {declared.dtype} can be passed for that type.")
    real = float(number)
    if math.isfinite(real) and real:
        # Rounded once, to 8 significant bits. Going through a float would round twice.
        step = 2.0 ** (max(math.frexp(real)[1], -125) - 8)
        real = math.copysign(round(real / step) * step, real)
    return struct.pack("<f", real)[2:]


def _pack_record(declared: CudaType, value: Any) -> bytes:
    if not issubclass(type(value), _RECORDS):
        if isinstance(value, complex) and declared.spelling in ("float2", "double2"):  # cuComplex.h's types
            return _pack_record(declared, numpy.array(value, f"complex{declared.size * 8}"))
        raise RefusedError(
            f"got {describe_value(value)}. Pass its {declared.size} bytes as a NumPy structured scalar, "
            "a ctypes structure or bytes."
        )
    dtype = value.dtype if isinstance(value, (numpy.generic, numpy.ndarray)) else None
    if dtype is not None and (dtype.hasobject or not dtype.isnative):
        raise RefusedError(f"got dtype {dtype}, whose bytes a kernel cannot read.")
    data = bytes(value) if dtype is None else value.tobytes()
    if len(data) != declared.size:
        raise RefusedError(
            f"that type has {declared.size} bytes and the argument has {len(data)}. "
            "A NumPy dtype has C's padding only with align=True."
        )
    if declared.kind is Kind.VECTOR and dtype is not None and not holds_lanes(declared, dtype.name):
        raise RefusedError(f"got {describe_value(value)}, and its lanes are {declared.dtype}.")
    return data


def holds_lanes(vector: CudaType, dtype: str) -> bool:
    """Whether elements of `dtype` can make up a vector. Records are judged by their size alone."""
    lane = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
    return dtype.startswith("void") or lane.removeprefix("u") == vector.dtype.removeprefix("u")
