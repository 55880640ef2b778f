"""What varying does to arrays, in the words of PyTorch and of NumPy or CuPy. Arrays stay on their devices."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any

from rawguard.runtime import driver
from rawguard.runtime.views import View, library_of

Strides = tuple[int, ...]  # in bytes


def module_of(array: Any) -> Any:
    return sys.modules[library_of(array)]


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype or dtype.startswith((">f", ">c"))


def is_exact_array(value: Any) -> bool:
    return library_of(value) != "other" and not is_inexact(dtype_of(value))


def is_a(value: object, module: str, name: str) -> bool:
    """Tell whether a value is of a class, without importing the class's module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def integers(like: View, count: int, size: int, value: int) -> Any:
    """Return `count` integers of `size` bytes, of the same library and device as a view."""
    library, dtype = sys.modules[like.library], f"int{8 * size}"
    if like.library == "torch":
        device = "cpu" if like.device is None else f"cuda:{like.device}"
        return library.full((count,), value, dtype=getattr(library, dtype), device=device)
    return library.full(count, value, dtype)


def part_of(buffer: Any, start: int, end: int) -> Any:
    """Return a slice of a flat array, to lay arrays over."""
    if library_of(buffer) != "torch":
        return buffer[start:end]
    # Autograd takes a fresh tensor to start its storage, so the storage must leave the margins out.
    storage = buffer.untyped_storage()[start * buffer.itemsize : end * buffer.itemsize]
    return buffer.new_empty(0).set_(storage)


def laid_over(buffer: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: Strides) -> Any:
    """Return an array on the bytes of `buffer`, whose first element lies `offset` bytes into them."""
    name, library = library_of(buffer), module_of(buffer)
    if name == "numpy":
        return library.ndarray(shape, dtype, buffer, offset, strides)
    if name == "cupy":
        return library.ndarray(shape, dtype, buffer.data + offset, strides)
    steps = [stride // dtype.itemsize for stride in strides]
    tensor = library.empty(0, dtype=dtype, device=buffer.device)
    return tensor.set_(buffer.untyped_storage(), offset // dtype.itemsize, shape, steps)


def snapshot(array: Any) -> Any:
    """Return a contiguous copy of an array, outside autograd."""
    if library_of(array) == "torch":
        plain = array.detach().to_dense().resolve_conj().resolve_neg()
        return plain.clone(memory_format=module_of(array).contiguous_format)
    return array.copy("C") if library_of(array) == "cupy" else sys.modules["numpy"].array(array, order="C")


def overwrite(array: Any, values: Any) -> None:
    """Write into an array, unseen by autograd."""
    (array.data if library_of(array) == "torch" else array)[...] = values


def are_identical(a: Any, b: Any) -> bool:
    """Tell whether two contiguous arrays have the same type, shape and bits."""
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if 0 in a.shape:
        return True
    library = module_of(a)
    a, b = (array.reshape(-1).view(library.uint8) for array in (a, b))
    return bool(library.equal(a, b) if library_of(a) == "torch" else library.array_equal(a, b))


def cast(array: Any, dtype: Any) -> Any:
    return array.to(dtype) if library_of(array) == "torch" else array.astype(dtype)


def widened(array: Any) -> Any:
    """Return an array in at least single precision, since the narrow types lack arithmetic."""
    dtype = dtype_of(array)
    if "complex" in dtype or ">c" in dtype:
        return cast(array, module_of(array).complex128)
    is_narrow = is_inexact(dtype) and array.itemsize <= 4
    return cast(array, module_of(array).float32 if is_narrow else module_of(array).float64)


def random_normal(like: Any, seed: int) -> Any:
    """Return single-precision numbers in the shape of an array. No generator of the program's is touched."""
    library = module_of(like)
    if library_of(like) == "torch":
        generator = library.Generator(like.device).manual_seed(seed)
        return library.randn(like.shape, generator=generator, device=like.device, dtype=library.float32)
    numbers = sys.modules["numpy"].random.default_rng(seed).standard_normal(like.shape, "float32")
    return library.asarray(numbers)


def quiet_arithmetic() -> Any:
    """Return a block in which NumPy does not warn of infinities and NaN."""
    return sys.modules["numpy"].errstate(all="ignore") if "numpy" in sys.modules else contextlib.nullcontext()


def free_memory() -> int:
    """Return the bytes that are free on the current GPU."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def release_cached_memory() -> None:
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()


def current_stream(like: View) -> int:
    """Return the handle of the stream on which the array's library now works. Its device must be current."""
    cuda = sys.modules[like.library].cuda
    if like.library == "torch":
        return int(cuda.current_stream(like.device).cuda_stream)
    return int(cuda.get_current_stream().ptr)


@contextlib.contextmanager
def side_stream(libraries: Collection[str], device: int) -> Iterator[None]:
    """Make one stream current in each library. It does not wait for the default stream."""
    with contextlib.ExitStack() as stack:
        if "torch" in libraries:
            stack.enter_context(sys.modules["torch"].cuda.stream(_torch_stream(device)))
        if "cupy" in libraries:
            stack.enter_context(_cupy_stream(device, "torch" in libraries))
        yield


# Each stream gets its own cache of memory, so one is made for each device and kept.
@functools.cache
def _torch_stream(device: int) -> Any:
    return sys.modules["torch"].cuda.Stream(device)


@functools.cache
def _cupy_stream(device: int, is_pytorchs: bool) -> Any:
    cuda = sys.modules["cupy"].cuda
    if not is_pytorchs:
        return cuda.Stream(non_blocking=True)
    handle = _torch_stream(device).cuda_stream
    if not hasattr(cuda.Stream, "from_external"):  # It is new in CuPy 14.
        return cuda.ExternalStream(handle)
    return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
