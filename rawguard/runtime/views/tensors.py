"""Views of the PyTorch tensors that are one strided piece of real memory."""

from __future__ import annotations

import sys

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.views.view import MOST_LAYOUTS, View, nested_reach

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PLAIN_TYPES: set[type] = set()  # Tensor and Parameter, once they have been met
_TORCH_DTYPES: dict[object, tuple[str, int]] = {}
_BYTE_STRIDES: dict[tuple[tuple[int, ...], int], tuple[int, ...]] = {}


def describe_tensor(tensor: Any, name: str) -> View:
    if type(tensor) in PLAIN_TYPES or not _lacks_data(tensor):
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
        if len(_BYTE_STRIDES) > MOST_LAYOUTS:
            _BYTE_STRIDES.clear()
        strides = _BYTE_STRIDES[key] = tuple([stride * itemsize for stride in key[0]])
    return View(pointer, tuple(tensor.shape), strides, itemsize, dtype_name, device, "torch")


def lacks_memory(tensor: Any) -> bool:
    return tensor.is_meta or _is_fake(tensor) or _is_functional(tensor)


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


def tensor_bounds(tensor: Any, written: bool) -> tuple[int, int] | None:
    try:
        start = tensor.data_ptr()  # a meta tensor gives its offset, so ranges that are apart still are
        if tensor.is_contiguous():
            return start, start + tensor.nbytes
        if written:
            reach = nested_reach(tensor.shape, tensor.stride(), 1)
            return reach and (start, start + reach[1] * tensor.itemsize)
        storage = tensor.untyped_storage()
        return start, storage.data_ptr() + storage.nbytes()
    except RuntimeError:
        return None
