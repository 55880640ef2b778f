"""What a reduction needs from an array's library: its stream, new memory, and results of its own type."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.launch.streams import torch_stream_getter
from rawguard.runtime.views import View


def stream_getter(view: View) -> Callable[[], int]:
    """The current stream: PyTorch's for its tensors, CuPy's for the rest. Call it under the guard."""
    if view.library == "torch":
        assert view.device is not None
        return torch_stream_getter(view.device)
    current = import_cupy().cuda.get_current_stream
    return lambda: int(current().ptr)


def current_streams(views: tuple[View, ...]) -> list[int]:
    """The streams on which the PyTorch and CuPy arrays among these are in use."""
    return [stream_getter(view)() for view in views if view.library in ("torch", "cupy")]


@dataclass(slots=True)
class Memory:
    new: Callable[[Any, Any, Any], Any]  # of a shape, its dense strides and a dtype, on the current device
    address: Callable[[Any], int]
    dtype: Callable[[str], Any]
    knows_graphs: bool  # whether its pool sets aside what a CUDA graph uses


@functools.cache
def memory_of(library: str) -> Memory:
    """How to make CUDA arrays: PyTorch's for its tensors, and CuPy's for the rest."""
    if library != "torch":
        ndarray = import_cupy().ndarray
        return Memory(
            lambda shape, _, dtype: ndarray(shape, dtype), lambda array: array.data.ptr, numpy_dtype, False
        )
    torch = sys.modules["torch"]
    # What torch.compile's generated code allocates with: it skips the dispatcher.
    new = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None) or (
        lambda shape, _, dtype: torch.empty(shape, dtype=dtype, device="cuda")
    )
    return Memory(new, torch.Tensor.data_ptr, vars(torch).__getitem__, True)


@functools.cache
def numpy_dtype(name: str) -> Any:
    import numpy

    if name != "bfloat16":
        return numpy.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise InvalidTypeError(
            "NumPy and CuPy need the ml_dtypes package for bfloat16 results; install it, or pass out="
        ) from None
    return numpy.dtype(ml_dtypes.bfloat16)


def adopt(x: Any, result: Any) -> Any:
    """A NumPy or CuPy result as an array of the foreign library that `x` is from, if there is a way."""
    numba = sys.modules.get("numba.cuda")
    if numba and hasattr(x, "__cuda_ndarray__"):
        # The input's stream is ordered after the reduction, and CuPy's may be gone when the result is used.
        adopted = numba.from_cuda_array_interface(result.__cuda_array_interface__ | {"stream": None}, result)
        adopted.stream = x.stream
        return adopted
    if not hasattr(x, "__array_namespace__"):
        return result
    adopted = x.__array_namespace__().from_dlpack(result)
    if result.dtype == "int64" and adopted.dtype == "int32" and x.size > 2**31 * max(result.size, 1):
        raise InvalidValueError("the indices need 64 bits, which x's library has turned off; enable them")
    return adopted
