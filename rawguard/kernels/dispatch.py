"""The way into every reduction: settle the arguments, then run it, or hand it to PyTorch's tracer."""

from __future__ import annotations

from typing import Any, TypeVar

from rawguard.kernels.problem import plain_axis, plain_correction
from rawguard.kernels.reducers import reduce
from rawguard.runtime.errors import InvalidTypeError

Results = TypeVar("Results", bound=tuple[Any, ...])

_named = tuple.__new__  # fills a named tuple without a call into Python


def call(
    results: type[Results],
    operation: str,
    x: Any,
    axis: Any,
    keepdims: bool,
    out: Any,
    dim: Any,
    keepdim: bool | None,
    correction: float = 0,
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

    if type(x).__name__ != "ndarray" and _is_traced(x, out):
        from rawguard.kernels.operators import traced

        return results(*traced(operation, x, axis, bool(keepdims), out, correction))
    return _named(results, reduce(operation, x, axis, bool(keepdims), out, correction))


def _is_traced(x: Any, out: Any) -> bool:
    try:
        x.requires_grad  # noqa: B018  # older compilers cannot trace hasattr
        import torch  # if it were looked up in sys.modules, the compiler would watch all of that for changes

        return torch.compiler.is_compiling() and all(
            isinstance(each, torch.Tensor) for each in (x, *(out or ()))
        )
    except (ImportError, AttributeError):  # another library's array, or PyTorch before 2.3
        return False
