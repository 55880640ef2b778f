"""Views of foreign arrays, read from the CUDA array, array, DLPack and buffer protocols."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_ssize_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

from rawguard.runtime.devices.counting import require_device
from rawguard.runtime.devices.selection import get_device
from rawguard.runtime.driver import library
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.views.view import LEGACY_STREAM, UNKNOWN_DEVICE, View, dense_strides


def describe_export(array: Any, name: str, for_use: bool) -> View:
    """With `for_use` the data will be read, so the view needs its device."""
    if not isinstance(array, type):
        if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
            view = _from_interface(array, interface, "cuda_array", name)
            view.device = _device_of(array, view, name) if for_use else UNKNOWN_DEVICE
            if view.stream is None and hasattr(array, "__cuda_ndarray__"):  # Numba's default stream
                view.stream = LEGACY_STREAM
            return view
        if (interface := getattr(array, "__array_interface__", None)) is not None:
            return _from_interface(array, interface, "array", name)
        if hasattr(array, "__dlpack__"):
            if not hasattr(array, "__dlpack_device__"):
                raise InvalidTypeError(
                    f"{name} is a {type(array).__name__}, which is on no device. "
                    "If it stands for an array in a trace, as under jax.jit, make this call outside the trace"
                )
            with _export_errors(name):
                return _from_dlpack(array, name)
    try:
        memory = memoryview(array)
    except TypeError:
        raise InvalidTypeError(
            f"{name} is of type {type(array).__name__}, not an array. Pass a PyTorch, CuPy or NumPy array, "
            "or an object with the array, CUDA array, buffer or DLPack interface"
        ) from None
    return _from_buffer(memory, name)


def make_ready(view: View, stream: int) -> bool:
    """Has a foreign CUDA array's library order its work before `stream`. False if it has no way to."""
    array = view.owner[0]  # type: ignore[index]
    if not hasattr(array, "__dlpack__"):
        return False
    with _export_errors(f"the {type(array).__name__}"):
        array.__dlpack__(stream=stream or LEGACY_STREAM)
    return True


@contextlib.contextmanager
def _export_errors(name: str) -> Iterator[None]:
    try:
        yield
    except BufferError as error:
        raise InvalidValueError(f"{name} cannot be exported through DLPack: {error}") from error


# The array and CUDA array interfaces

_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex", "V": "void"}
_SWAPPED = ">" if sys.byteorder == "little" else "<"


def _dtype_name(typestr: str, itemsize: int) -> str:
    if typestr[1] == "b":
        return "bool"
    if typestr[1] not in _KINDS or (typestr[0] == _SWAPPED and itemsize > 1):
        return typestr
    return f"{_KINDS[typestr[1]]}{8 * itemsize}"


def _from_interface(array: object, interface: Any, library: str, name: str) -> View:
    try:
        shape = tuple(map(int, interface["shape"]))
        typestr = interface["typestr"]
        itemsize = int(typestr[2:].partition("[")[0] or ctypes.sizeof(c_void_p))  # "|O" gives no size
        itemsize *= 4 if typestr[1] == "U" else 1
        strides = tuple(map(int, interface.get("strides") or dense_strides(shape, itemsize)))
        data = interface.get("data")
        if isinstance(data, tuple):
            pointer, readonly, owner = int(data[0] or 0), bool(data[1]), (array, interface)
        else:
            base = _from_buffer(memoryview(array if data is None else data), name)  # type: ignore[arg-type]
            pointer, readonly = base.pointer + interface.get("offset", 0), base.readonly
            owner = (array, base)
        if len(strides) != len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"shape {shape} with strides {strides}")
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{name} has a malformed array interface: {error!r}") from error
    dtype = _dtype_name(typestr, itemsize)
    stream, masked = interface.get("stream"), interface.get("mask") is not None
    return View(pointer, shape, strides, itemsize, dtype, None, library, readonly, stream, owner, masked)


def _device_of(array: Any, view: View, name: str) -> int:
    """The CUDA array interface does not say."""
    if hasattr(array, "__dlpack_device__"):
        return int(array.__dlpack_device__()[1])
    if 0 in view.shape:  # it has no memory, so any device will do
        return get_device()
    require_device()
    ordinal = c_int()
    if library().cuPointerGetAttribute(
        ctypes.byref(ordinal), _POINTER_DEVICE_ORDINAL, c_uint64(view.pointer)
    ):
        raise InvalidValueError(
            f"{name} points to {view.pointer:#x}, which the driver does not know as CUDA memory"
        )
    return ordinal.value


_POINTER_DEVICE_ORDINAL = 9


# The buffer protocol


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("unused", c_void_p * 5),
    )


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A prototype of our own, since the attributes of `ctypes.pythonapi` are shared with other packages."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_get_buffer = _python_api("PyObject_GetBuffer", c_int, py_object, POINTER(_Buffer), c_int)
_release_buffer = _python_api("PyBuffer_Release", None, POINTER(_Buffer))
_STRIDED_READ_ONLY = 0x1C
_FORMAT_KINDS = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQNc", "u"),
    **dict.fromkeys("efdg", "f"),
    **dict.fromkeys(("Zf", "Zd", "Zg"), "c"),
    "?": "b",
}


def _from_buffer(memory: memoryview, name: str) -> View:
    if memory.suboffsets:
        raise InvalidValueError(f"{name} is a buffer of pointers (it has suboffsets), not a strided array")
    buffer = _Buffer()
    _get_buffer(memory, buffer, _STRIDED_READ_ONLY)
    pointer = buffer.buf or 0
    _release_buffer(buffer)
    order = {"!": ">", ">": ">", "<": "<"}.get(memory.format[0], "=")
    kind = _FORMAT_KINDS.get(memory.format.lstrip("@=<>!"), "V")
    dtype = _dtype_name(f"{order}{kind}{memory.itemsize}", memory.itemsize)
    shape, strides = memory.shape or (), memory.strides or ()
    return View(
        pointer, shape, strides, memory.itemsize, dtype, None, "buffer", memory.readonly, None, memory
    )


# DLPack


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_is = _python_api("PyCapsule_IsValid", c_int, py_object, c_char_p)
_capsule_pointer = _python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_HOST_DEVICES = (1, 3)  # plain and pinned
_CUDA_DEVICES = (2, 13)  # plain and managed
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_BOOL = 6
_DLPACK_MAJOR = 1
_NO_STREAM = -1


def _from_dlpack(array: Any, name: str) -> View:
    device_type, device_id = array.__dlpack_device__()
    if device_type not in _HOST_DEVICES + _CUDA_DEVICES:
        raise InvalidValueError(
            f"{name} is on DLPack device type {device_type}, which is neither host nor CUDA"
        )
    on_gpu = device_type in _CUDA_DEVICES
    # JAX takes any number for a stream's handle, and its capsule does not say that its arrays are immutable.
    is_jax = type(array).__module__.partition(".")[0] in ("jax", "jaxlib")
    stream = (LEGACY_STREAM if is_jax else _NO_STREAM) if on_gpu else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(_DLPACK_MAJOR, 0), copy=False)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)

    # The capsule is left unconsumed, so it frees the export when the view lets go of it.
    if _capsule_is(capsule, b"dltensor_versioned"):
        managed = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        major, minor = managed.version
        if major != _DLPACK_MAJOR:  # only the version and the deleter keep their places
            raise InvalidValueError(
                f"{name} was exported as DLPack {major}.{minor}, but only {_DLPACK_MAJOR}.x can be read"
            )
        tensor, readonly = managed.tensor, bool(managed.flags & 1)
    elif _capsule_is(capsule, b"dltensor"):
        tensor, readonly = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), is_jax
    else:
        raise InvalidValueError(f"the __dlpack__ method of {name} returned no DLPack capsule")

    bits = tensor.bits * tensor.lanes
    if bits % 8:
        raise InvalidValueError(f"{name} has {bits}-bit elements, which have no byte addresses")
    itemsize, shape = bits // 8, tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.strides:
        strides = tuple(stride * itemsize for stride in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(shape, itemsize)
    kind = _DLPACK_KINDS.get(tensor.code, "void") if tensor.lanes == 1 else "void"
    dtype = "bool" if (tensor.code, bits) == (_DLPACK_BOOL, 8) else f"{kind}{bits}"
    pointer = (tensor.data or 0) + tensor.byte_offset
    device = int(device_id) if on_gpu else None
    return View(pointer, shape, strides, itemsize, dtype, device, "dlpack", readonly, None, (array, capsule))
