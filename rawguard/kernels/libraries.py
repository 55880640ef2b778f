"""What a reduction needs from an array's library: its stream, new memory, and results of its own type."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.launch.streams import besides, torch_stream_getter
from rawguard.runtime.views import View, dense_strides


def stream_getter(view: View) -> Callable[[], int]:
    """The current stream: PyTorch's for its tensors, CuPy's for the rest. Call it under the guard."""
    if view.library == "torch":
        assert view.device is not None
        return torch_stream_getter(view.device)
    current = import_cupy().cuda.get_current_stream
    return lambda: int(current().ptr)


def other_streams(stream: int, views: tuple[View, ...]) -> set[int]:
    """The streams besides `stream` on which these arrays are in use."""
    return besides(
        stream,
        (stream_getter(view)() if view.library in ("torch", "cupy") else view.stream for view in views),
    )


def allocator(view: View, shape: tuple[int, ...], dtype: str) -> Callable[[], Any]:
    """Makes dense CUDA arrays: PyTorch's for its tensors, CuPy's for the rest. Call it under the guard."""
    if view.library != "torch":
        return functools.partial(import_cupy().ndarray, shape, numpy_dtype(dtype))
    torch = sys.modules["torch"]
    # What torch.compile's generated code allocates with: it skips the dispatcher.
    if direct := getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None):
        return functools.partial(direct, shape, dense_strides(shape, 1), getattr(torch, dtype))
    return functools.partial(torch.empty, shape, dtype=getattr(torch, dtype), device=f"cuda:{view.device}")


def address_getter(view: View) -> Callable[[Any], int]:
    """Reads the address of an array from `allocator`."""
    if view.library == "torch":
        return sys.modules["torch"].Tensor.data_ptr  # type: ignore[no-any-return]
    return lambda array: array.data.ptr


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
    if numba and hasattr(x, "gpu_data") and hasattr(x, "copy_to_host"):
        return numba.as_cuda_array(result, sync=False)
    if hasattr(x, "__array_namespace__"):
        return x.__array_namespace__().from_dlpack(result)
    return result
