"""The way into every reduction: settle the arguments, then run it, or hand it to PyTorch's tracer."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from rawguard.kernels.problem import plain_axis, plain_correction
from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.views import is_being_compiled, outside_graph

Results = TypeVar("Results", bound=tuple[Any, ...])

_named = tuple.__new__  # fills a named tuple without a call into Python
_BY_TYPE: dict[type, Callable[..., Any]] = {}


def call(
    results: type[Results],
    operation: str,
    x: Any,
    axis: Any,
    keepdims: bool,
    out: Any,
    dim: Any,
    keepdim: bool | None,
    correction: Any = 0,
) -> Results:
    """PyTorch's compiler traces this function, so it is plain Python up to the choice."""
    if dim is not None:
        if axis is not None:
            raise InvalidTypeError(f"{operation} got both axis and dim, which mean the same; pass one")
        axis = dim
    if keepdim is not None:
        if keepdims and not keepdim:
            raise InvalidTypeError(f"{operation} got keepdims=True and keepdim=False; pass one")
        keepdims = keepdim
    if type(axis) is not int and axis is not None:
        axis = plain_axis(operation, axis)
    if type(correction) is not int:
        correction = plain_correction(correction)
    if out is not None and not (isinstance(out, (tuple, list)) and len(out) == 2):
        raise InvalidTypeError(f"out must be a pair of arrays, one for each result of {operation}")

    if _is_compiled(x):
        if not _are_tensors(x, *(out or ())):
            return outside_graph(call)(results, operation, x, axis, keepdims, out, None, None, correction)
        from rawguard.kernels import operators

        return results(*operators.reduce(operation, x, axis, bool(keepdims), out, correction))
    reduce = _BY_TYPE.get(type(x)) or _reducer_for(type(x))
    return _named(results, reduce(operation, x, axis, bool(keepdims), out, correction))


def _is_compiled(x: Any) -> bool:
    """Whether torch.compile is tracing this call."""
    if type(x).__name__ != "ndarray":
        try:
            x.requires_grad  # noqa: B018  # older compilers cannot trace hasattr
            import torch  # if it were looked up in sys.modules, the compiler would watch all of that

            return torch.compiler.is_dynamo_compiling()  # type: ignore[no-any-return]
        except (ImportError, AttributeError):  # another library's array, or PyTorch before 2.3
            pass
    return is_being_compiled()


def _are_tensors(*arrays: Any) -> bool:
    import torch

    return all(isinstance(each, torch.Tensor) for each in arrays)


def _reducer_for(kind: type) -> Callable[..., Any]:
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.Tensor):
        from rawguard.kernels.tensors import reduce
    elif torch and issubclass(kind, torch.fx.Proxy):
        from rawguard.kernels.operators import reduce
    else:
        from rawguard.kernels.reducers import reduce
    _BY_TYPE[kind] = reduce
    return reduce
