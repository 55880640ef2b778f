"""One strided view type for every array library. Only this package tells the libraries apart.

Nothing here imports them, reads an array's data or waits for a device. A view says nothing of work that is
still queued on the array: whoever launches on its memory does so within `streams.ordered`.
"""

from __future__ import annotations

import sys

from rawguard.runtime.views.tensors import PLAIN_TYPES, describe_tensor, tensor_bounds
from rawguard.runtime.views.unusual_tensors import parts_of
from rawguard.runtime.views.view import (
    LEGACY_STREAM,
    UNKNOWN_DEVICE,
    View,
    dense_strides,
    has_memory,
    nested_reach,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

__all__ = [
    "LEGACY_STREAM",
    "UNKNOWN_DEVICE",
    "View",
    "dense_strides",
    "describe",
    "has_memory",
    "is_array",
    "is_being_compiled",
    "library_of",
    "outside_graph",
    "parts",
    "quick_bounds",
]


def describe(array: object, name: str = "the argument") -> View:
    """The view of an array in host or CUDA memory. Anything else is an error that calls it `name`."""
    library = _LIBRARIES.get(type(array)) or library_of(array)
    if library == "torch":
        return describe_tensor(array, name)
    if library == "cupy":
        return _describe_cupy(array)
    if library == "numpy":
        return _describe_numpy(array)
    return _describe_export(array, name, for_use=True)


def library_of(array: object) -> str:
    """One of "torch", "cupy" and "numpy" for their arrays and subclasses, and "other" for the rest."""
    kind = type(array)
    library = _LIBRARIES.get(kind)
    if library is None:
        library = "other"
        for module, attribute in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
            base = getattr(sys.modules.get(module), attribute, None)
            if isinstance(base, type) and issubclass(kind, base):
                library = module
                if module == "cupy":
                    _QUICK_BOUNDS[kind] = _cupy_bounds
                elif module == "torch" and kind in (base, sys.modules[module].nn.Parameter):
                    _QUICK_BOUNDS[kind] = tensor_bounds
                    PLAIN_TYPES.add(kind)
        _LIBRARIES[kind] = library
    return library


def is_array(value: object) -> bool:
    """Whether a value is of a supported library or offers one of the protocols."""
    if type(value) in _NEVER_ARRAYS or isinstance(value, type):
        return False
    if library_of(value) != "other":
        return True
    if any(
        hasattr(value, name) for name in ("__dlpack__", "__cuda_array_interface__", "__array_interface__")
    ):
        return True
    try:
        memoryview(value).release()  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def parts(array: object, name: str) -> list[tuple[str, View]]:
    """The named views that make up an array, good for comparing addresses and nothing else.

    Unlike `describe`, it takes every tensor. Sparse, nested and wrapper tensors give their components.
    Meta, fake and functional ones get made-up addresses that keep their offsets within each storage.
    The axes that `vmap` hides come first.
    """
    library = library_of(array)
    if library == "torch":
        return parts_of(array, name)
    return [(name, _describe_export(array, name, for_use=False) if library == "other" else describe(array))]


def quick_bounds(array: object, written: bool) -> tuple[int, int] | None:
    """A range of addresses that holds the array, if one can be had for less than its view.

    For a `written` array it also vouches that no two elements share memory.
    """
    bounds = _QUICK_BOUNDS.get(type(array))
    return bounds(array, written) if bounds else None


def is_being_compiled() -> bool:
    """Whether torch.compile is tracing the caller, in which case tensors have no addresses."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def outside_graph(function: Function) -> Function:
    """For use while being compiled: breaks the graph, and runs the function on the real tensors."""
    return sys.modules["torch"].compiler.disable(function)  # type: ignore[no-any-return]


_LIBRARIES: dict[type, str] = {}
_QUICK_BOUNDS: dict[type, Callable[[Any, bool], tuple[int, int] | None]] = {}
_NEVER_ARRAYS = frozenset({type(None), bool, int, float, complex, str, list, tuple, dict})


# CuPy and NumPy

_DTYPE_NAMES: dict[object, str] = {}  # `dtype.name` takes microseconds


def _name_dtype(dtype: Any) -> str:
    name = _DTYPE_NAMES[dtype] = str(dtype.name if dtype.isnative else dtype.str)
    return name


def _describe_cupy(array: Any) -> View:
    data, dtype = array.data, array.dtype
    name = _DTYPE_NAMES.get(dtype) or _name_dtype(dtype)
    return View(data.ptr, array.shape, array.strides, dtype.itemsize, name, data.device_id, "cupy")


def _cupy_bounds(array: Any, written: bool) -> tuple[int, int] | None:
    start = array.data.ptr
    if array._c_contiguous:
        return start, start + array.nbytes
    reach = nested_reach(array.shape, array.strides, array.itemsize)
    return reach and (start + reach[0], start + reach[1])


def _describe_numpy(array: Any) -> View:
    pointer, readonly = array.__array_interface__["data"]
    dtype = array.dtype
    name = _DTYPE_NAMES.get(dtype) or _name_dtype(dtype)
    view = View(pointer, array.shape, array.strides, dtype.itemsize, name, None, "numpy", readonly)
    view.masked = hasattr(array, "mask")  # numpy.ma and its kin leave it out of the interface
    return view


# Everything else


def _describe_export(array: object, name: str, for_use: bool) -> View:
    from rawguard.runtime.views.protocols import describe_export  # it needs ctypes

    return describe_export(array, name, for_use)
