"""One strided view type for every array library. Only it and its two helpers tell the libraries apart.

Nothing here imports them, reads an array's data or waits for a device. A view says nothing of work that is
still queued on the array: whoever launches on its memory does so within `streams.ordered`.
"""

from __future__ import annotations

import sys

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError

TYPE_CHECKING = False  # importing `typing` costs more than the rest of the device guard
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

UNKNOWN_DEVICE = -1  # CUDA memory whose device was not looked up; only `parts` returns it
LEGACY_STREAM = 1  # the stream that handle 0 stands for


class View:
    """Where an array's elements lie. Treat it as frozen: a frozen dataclass is five times slower to make.

    pointer   address of the element whose indices are all 0
    strides   in bytes; may be zero or negative
    dtype     NumPy's name ("float32", "bool"), or "bfloat16" and the like; ">f4" if bytes are swapped
    device    CUDA device index, or None for host memory
    library   "torch", "cupy", "numpy", or the protocol: "cuda_array", "array", "buffer", "dlpack"
    stream    the stream that a foreign array is in use on (1 legacy, 2 per-thread, or a handle), if it says
    owner     a foreign array with what keeps its export alive; hold the view while the pointer is used
    masked    whether the array has a mask, by which some of these elements are not values
    """

    __slots__ = (
        "device",
        "dtype",
        "itemsize",
        "library",
        "masked",
        "owner",
        "pointer",
        "readonly",
        "shape",
        "stream",
        "strides",
    )

    def __init__(
        self,
        pointer: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        itemsize: int,
        dtype: str,
        device: int | None,
        library: str,
        readonly: bool = False,
        stream: int | None = None,
        owner: object = None,
        masked: bool = False,
    ) -> None:
        self.pointer = pointer
        self.shape = shape
        self.strides = strides
        self.itemsize = itemsize
        self.dtype = dtype
        self.device = device
        self.library = library
        self.readonly = readonly
        self.stream = stream
        self.owner = owner
        self.masked = masked

    def __repr__(self) -> str:
        where = "host" if self.device is None else f"device {self.device}"
        return (
            f"<{self.library} {self.dtype} view at {self.pointer:#x} on {where}, "
            f"shape {self.shape}, byte strides {self.strides}>"
        )


def describe(array: object, name: str = "the argument") -> View:
    """The view of an array in host or CUDA memory. Anything else is an error that calls it `name`."""
    library = _LIBRARIES.get(type(array)) or library_of(array)
    if library == "torch":
        return _describe_tensor(array, name)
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
                    _QUICK_BOUNDS[kind] = _tensor_bounds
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
        return _tensor_parts(array, name)
    return [(name, _describe_export(array, name, for_use=False) if library == "other" else describe(array))]


def has_memory(view: View) -> bool:
    """False for the made-up addresses of `parts`."""
    return view.pointer < 1 << 64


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


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """The byte strides of a C-contiguous array."""
    strides: tuple[int, ...] = ()
    for size in shape[::-1]:
        strides = (itemsize, *strides)
        itemsize *= size or 1
    return strides


def _nested_reach(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int] | None:
    """The range of offsets of a layout whose every axis steps over all the smaller ones, as a slice's do."""
    key = (shape, strides, itemsize)
    try:
        return _NESTED_REACHES[key]
    except KeyError:
        if len(_NESTED_REACHES) > _MOST_LAYOUTS:
            _NESTED_REACHES.clear()
    low, high, nested = 0, itemsize, 0 not in shape
    for step, stride, size in sorted(zip(map(abs, strides), strides, shape, strict=True)):
        nested = nested and (size == 1 or step >= high - low)
        low, high = low + min(stride, 0) * (size - 1), high + max(stride, 0) * (size - 1)
    reach = _NESTED_REACHES[key] = (low, high) if nested else None
    return reach


_MOST_LAYOUTS = 4096  # in each cache
_NESTED_REACHES: dict[object, tuple[int, int] | None] = {}
_LIBRARIES: dict[type, str] = {}
_QUICK_BOUNDS: dict[type, Callable[[Any, bool], tuple[int, int] | None]] = {}
_NEVER_ARRAYS = frozenset({type(None), bool, int, float, complex, str, list, tuple, dict})


# PyTorch

_TORCH_DTYPES: dict[object, tuple[str, int]] = {}
_BYTE_STRIDES: dict[tuple[tuple[int, ...], int], tuple[int, ...]] = {}


def _describe_tensor(tensor: Any, name: str) -> View:
    if type(tensor) in _QUICK_BOUNDS or not _lacks_data(tensor):
        try:
            if tensor.is_cuda or tensor.is_cpu:
                pointer = tensor.data_ptr()
                # A functional tensor gives its offset, which only a low address can be.
                if pointer >> 40 or (not _is_functional(tensor) and (pointer or not tensor.numel())):
                    return _tensor_view(tensor, pointer, tensor.get_device() if tensor.is_cuda else None)
            elif not tensor.is_meta:
                raise InvalidValueError(
                    f"{name} is on {tensor.device}; only CPU and CUDA tensors are supported"
                )
        except RuntimeError:  # no storage or no strides
            pass
    raise InvalidTypeError(f"{name} is {_unusual_kind(tensor)}; pass a dense tensor that holds real data")


def _tensor_view(tensor: Any, pointer: int, device: int | None) -> View:
    dtype = tensor.dtype
    known = _TORCH_DTYPES.get(dtype)
    if known is None:
        known = _TORCH_DTYPES[dtype] = (str(dtype).removeprefix("torch."), tensor.element_size())
    dtype_name, itemsize = known
    key = (tensor.stride(), itemsize)
    strides = _BYTE_STRIDES.get(key)
    if strides is None:
        if len(_BYTE_STRIDES) > _MOST_LAYOUTS:
            _BYTE_STRIDES.clear()
        strides = _BYTE_STRIDES[key] = tuple([stride * itemsize for stride in key[0]])
    return View(pointer, tuple(tensor.shape), strides, itemsize, dtype_name, device, "torch")


def _is_fake(tensor: Any) -> bool:
    return isinstance(tensor, sys.modules["torch"]._subclasses.FakeTensor)


def _is_functional(tensor: Any) -> bool:
    """Whether it stands for another under `functionalize`, or under the compiler's own version of that."""
    return sys.modules["torch"]._is_functional_tensor(tensor) or type(tensor).__name__ == "FunctionalTensor"


def _lacks_data(tensor: Any) -> bool:
    """For subclasses, on which `data_ptr` may warn or lie."""
    return _is_fake(tensor) or _is_functional(tensor) or hasattr(tensor, "__tensor_flatten__")


def _unusual_kind(tensor: Any) -> str:
    if _is_fake(tensor):
        return "a fake tensor, which has no memory"
    if tensor.is_meta:
        return "a meta tensor, which has no memory"
    if tensor.is_nested:
        return "a nested tensor, which has no single shape"
    if str(tensor.layout) != "torch.strided":
        return f"a {tensor.layout} tensor, which has no strides"
    return f"a {type(tensor).__name__} with no memory of its own"


def _tensor_parts(tensor: Any, name: str) -> list[tuple[str, View]]:
    try:
        return [(name, _describe_tensor(tensor, name))]
    except InvalidTypeError:
        from rawguard.runtime.unusual_tensors import parts_of

        found = parts_of(
            tensor, name, lacks_memory=tensor.is_meta or _is_fake(tensor) or _is_functional(tensor)
        )
        if found is None:
            raise
        return found


def _tensor_bounds(tensor: Any, written: bool) -> tuple[int, int] | None:
    try:
        start = tensor.data_ptr()  # a meta tensor gives its offset, so ranges that are apart still are
        if tensor.is_contiguous():
            return start, start + tensor.nbytes
        if written:
            reach = _nested_reach(tensor.shape, tensor.stride(), 1)
            return reach and (start, start + reach[1] * tensor.itemsize)
        storage = tensor.untyped_storage()
        return start, storage.data_ptr() + storage.nbytes()
    except RuntimeError:
        return None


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
    reach = _nested_reach(array.shape, array.strides, array.itemsize)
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
    from rawguard.runtime.protocols import describe_export  # it needs ctypes

    return describe_export(array, name, for_use)
