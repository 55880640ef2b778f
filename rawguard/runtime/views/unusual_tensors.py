"""Views of the PyTorch tensors that are not one strided piece of real memory."""

from __future__ import annotations

import sys

from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.views.tensors import describe_tensor, lacks_memory
from rawguard.runtime.views.view import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SPARSE_COMPONENTS = {
    "torch.sparse_coo": ("_values", "_indices"),
    "torch.sparse_csr": ("values", "crow_indices", "col_indices"),
    "torch.sparse_bsr": ("values", "crow_indices", "col_indices"),
    "torch.sparse_csc": ("values", "ccol_indices", "row_indices"),
    "torch.sparse_bsc": ("values", "ccol_indices", "row_indices"),
}


def parts_of(tensor: Any, name: str) -> list[tuple[str, View]]:
    """What `views.parts` returns for any tensor. Raises InvalidTypeError if its data cannot be reached."""
    try:
        return [(name, describe_tensor(tensor, name))]
    except InvalidTypeError:
        if (components := _components(tensor)) is None:
            if lacks_memory(tensor):
                return _made_up(tensor, name)
            raise
    found = [part for label, inner in components for part in parts_of(inner, name + label)]
    functorch = sys.modules["torch"]._C._functorch
    if functorch.is_batchedtensor(tensor):
        for _, view in found:
            first = len(view.shape) - tensor.dim() - 1  # after the axes of outer maps
            _move_axis(view, first + functorch.maybe_get_bdim(tensor), first)
    return found


def _components(tensor: Any) -> list[tuple[str, Any]] | None:
    """The tensors that hold this one's data, each with the expression that reaches it."""
    functorch = sys.modules["torch"]._C._functorch
    if tensor.is_nested:
        return [(".values()", tensor.values())]  # ragged tensors share their offsets by design
    if hasattr(tensor, "__tensor_flatten__"):
        inner = ((f".{label}", getattr(tensor, label)) for label in tensor.__tensor_flatten__()[0])
        return [(label, value) for label, value in inner if isinstance(value, sys.modules["torch"].Tensor)]
    if functorch.is_functorch_wrapped_tensor(tensor):
        # What a functional view wraps goes stale with each write. Its own layout stays true, if it has one.
        is_view = functorch.is_functionaltensor(tensor) and _functionalize_keeps_views(functorch)
        return None if is_view else [("", functorch.get_unwrapped(tensor))]
    if getters := _SPARSE_COMPONENTS.get(str(tensor.layout)):
        return [(f".{getter}()", getattr(tensor, getter)()) for getter in getters]
    return None


def _functionalize_keeps_views(functorch: Any) -> bool:
    return all(
        functorch.CFunctionalizeInterpreterPtr(transform).functionalizeAddBackViews()
        for transform in functorch.get_interpreter_stack() or ()
        if transform.key() == functorch.TransformType.Functionalize
    )


def _move_axis(view: View, source: int, target: int) -> None:
    order = list(range(len(view.shape)))
    order.insert(target, order.pop(source))
    view.shape = tuple(view.shape[axis] for axis in order)
    view.strides = tuple(view.strides[axis] for axis in order)


def _made_up(tensor: Any, name: str) -> list[tuple[str, View]]:
    # `int` would fix a symbolic size for good, so the example's is taken. One that data decides has none.
    numbers = [
        number if isinstance(number, int) else number.node.hint
        for number in (tensor.storage_offset(), *tensor.shape, *tensor.stride())
    ]
    if None in numbers:
        return []
    itemsize, rank = tensor.element_size(), tensor.dim()
    offset, *sizes = map(int, numbers)
    # Above every real address, and a whole address space apart for each storage.
    pointer = (tensor.untyped_storage()._cdata << 64) + offset * itemsize
    strides = tuple(stride * itemsize for stride in sizes[rank:])
    dtype = str(tensor.dtype).removeprefix("torch.")
    return [(name, View(pointer, tuple(sizes[:rank]), strides, itemsize, dtype, None, "torch"))]
