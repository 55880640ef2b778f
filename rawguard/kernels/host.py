"""The same reductions of host arrays, through NumPy."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rawguard.kernels.libraries import numpy_dtype
from rawguard.kernels.problem import MOMENTS, WITH_INDEX, Problem
from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.views import View, describe

try:
    import numpy as np
except ImportError as error:
    raise InvalidTypeError("rawguard.kernels needs NumPy for host arrays: pip install numpy") from error


def prepare(problem: Problem) -> Callable[[View, tuple[View, ...]], Any]:
    def reduce(x: View, outputs: tuple[View, ...]) -> Any:
        results = None
        if not outputs:
            results = tuple(_new(x, problem.result_shape, dtype) for dtype in problem.result_dtypes)
            outputs = tuple(map(describe, results))
        if 0 not in problem.shape:
            with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
                answers = _solve(problem, _from_bfloat16(_array(x)) if x.dtype == "bfloat16" else _array(x))
                for view, answer in zip(outputs, answers, strict=True):
                    stored = _to_bfloat16(answer) if view.dtype == "bfloat16" else answer
                    _array(view)[...] = np.reshape(stored, view.shape)
        return results

    return reduce


def _solve(problem: Problem, x: Any) -> tuple[Any, Any]:
    axes = problem.axes
    if problem.operation in WITH_INDEX:
        find = np.argmin if problem.operation == "min" else np.argmax
        if len(axes) == 1:
            indices = find(x, axes[0], keepdims=True)
            return np.take_along_axis(x, indices, axes[0]), indices
        index = find(x)
        return x[np.unravel_index(index, x.shape)], index
    if problem.operation not in MOMENTS:
        return x.min(axes), x.max(axes)

    # About one of the elements first, so that equal elements have a variance of exactly 0.
    corner = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    pivot = np.where(np.isfinite(corner), corner, 0).astype(np.float64)
    deviations = np.asarray(x - pivot)
    rest = deviations.mean(axes, keepdims=True)
    deviations -= rest
    squares = np.square(deviations, out=deviations).sum(axes, keepdims=True)
    variance = squares / np.float64(max(problem.count - problem.correction, 0))
    return np.sqrt(variance) if problem.operation == "std_mean" else variance, pivot + rest


def _array(view: View) -> Any:
    """The view's own memory. bfloat16, which NumPy lacks, comes as its bits."""
    dtype = np.dtype("uint16" if view.dtype == "bfloat16" else view.dtype)
    interface = {"data": (view.pointer, False), "shape": view.shape, "strides": view.strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "typestr": dtype.str}))


def _new(x: View, shape: tuple[int, ...], dtype: str) -> Any:
    if x.library == "torch":
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    return np.empty(shape, numpy_dtype(dtype))


def _from_bfloat16(bits: Any) -> Any:
    return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def _to_bfloat16(values: Any) -> Any:
    """To nearest, ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), _BFLOAT16_NAN, rounded).astype(np.uint16)


_BFLOAT16_NAN = np.float32(math.nan).view(np.uint32) >> 16
