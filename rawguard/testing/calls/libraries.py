"""What `check_call` does to arrays, in the words of PyTorch and of NumPy or CuPy."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from rawguard.runtime.views import View, library_of

Strides = tuple[int, ...]  # in bytes


def allocate(like: View, size: int) -> Any:
    """`size` bytes of the same library and device. That device must be current."""
    library = sys.modules[like.library]
    if like.library == "torch":
        return library.empty(size, dtype=library.uint8, device=_torch_device(like))
    return library.empty(size, "uint8")


def _torch_device(view: View) -> str:
    return "cpu" if view.device is None else f"cuda:{view.device}"


def laid_over(buffer: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: Strides) -> Any:
    """An array on the bytes of `buffer`."""
    name = library_of(buffer)
    library = sys.modules[name]
    if name == "numpy":
        return library.ndarray(shape, dtype, buffer, offset, strides)
    if name == "cupy":
        return library.ndarray(shape, dtype, buffer.data + offset, strides)
    # Unlike `as_strided`, this gives a tensor that autograd does not take for a view.
    steps = [stride // dtype.itemsize for stride in strides]
    tensor = library.empty(0, dtype=dtype, device=buffer.device)
    return tensor.set_(buffer.untyped_storage(), offset // dtype.itemsize, shape, steps)


def fill(array: Any, number: int) -> None:
    if library_of(array) == "torch":  # whose older releases cannot fill 8-bit floats
        array.copy_(sys.modules["torch"].tensor(number, device="cpu").to(array.dtype).to(array.device))
    else:
        array[...] = number


def values_of(array: Any) -> Any:
    """The array, outside autograd."""
    return array.detach() if library_of(array) == "torch" else array


def dressed_as(original: Any, copy: Any) -> Any:
    """`copy`, needing a gradient or refusing writes if the original does."""
    name = library_of(original)
    if name == "numpy":
        copy.flags.writeable = original.flags.writeable
    elif name == "torch":
        parameter = sys.modules["torch"].nn.Parameter
        if isinstance(original, parameter):
            return parameter(copy, original.requires_grad)
        if original.requires_grad and not original.is_leaf and 0 not in copy.stride():
            return copy.copy_(copy.clone().requires_grad_())  # a leaf may not be written
        copy.requires_grad_(original.requires_grad)
    return copy


def gradient_of(array: Any) -> Any:
    return array.grad if library_of(array) == "torch" and array.is_leaf else None


def on_host(array: Any) -> Any:
    """A dense copy in host memory: a tensor of a tensor, and a NumPy array of anything else."""
    name = library_of(array)
    if name == "torch":
        return array.detach().to_dense().to("cpu", copy=True).resolve_conj()
    return array.get() if name == "cupy" else sys.modules["numpy"].array(array)


def widened(array: Any) -> Any:
    """A host array in double precision, since the narrow types lack arithmetic."""
    dtype = "complex128" if "complex" in str(array.dtype) else "float64"
    if library_of(array) == "torch":
        return array.to(getattr(sys.modules["torch"], dtype))
    return array.astype(dtype)


def quiet_arithmetic() -> Any:
    """A block in which NumPy does not warn of infinities and NaN."""
    return sys.modules["numpy"].errstate(all="ignore") if "numpy" in sys.modules else contextlib.nullcontext()


def current_stream(like: View) -> int:
    """The handle of the stream on which the array's library now works. Its device must be current."""
    cuda = sys.modules[like.library].cuda
    if like.library == "torch":
        return int(cuda.current_stream(like.device).cuda_stream)
    return int(cuda.get_current_stream().ptr)


@contextlib.contextmanager
def side_stream(libraries: Iterable[str], device: int) -> Iterator[None]:
    """Make one new stream current in each library. It does not wait for the default stream."""
    with contextlib.ExitStack() as stack:
        handle = None
        if "torch" in libraries:
            cuda = sys.modules["torch"].cuda
            stream = cuda.Stream(device)
            stack.enter_context(cuda.stream(stream))
            handle = stream.cuda_stream
        if "cupy" in libraries:
            streams = sys.modules["cupy"].cuda.Stream
            shared = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
            stack.enter_context(streams.from_external(shared) if handle else streams(non_blocking=True))
        yield
