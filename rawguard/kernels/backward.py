"""The gradient of a reduction of a CUDA tensor, from its saved tensors to a queued kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from rawguard.kernels import launcher
from rawguard.kernels.gradients import OPERANDS, Strides, plan_gradient
from rawguard.kernels.problem import Problem
from rawguard.kernels.reducers import CACHE_ENTRIES
from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.launch.streams import torch_stream


def gradient(
    operation: str,
    shape: Sequence[int],
    axes: Sequence[int],
    correction: float,
    order: Sequence[int],
    saved: Sequence[Any],
    for_first: Any,
    for_second: Any,
) -> Any:
    """`saved` holds the indices, or else the input, both results, and the ties of `minmax`."""
    incoming = [each if each is None else each.resolve_neg() for each in (for_first, for_second)]
    result = empty_gradient(shape, order, for_first, for_second)
    if not result.numel():
        return result
    if len(saved) == 1:
        x, first, second, ties = result, None, saved[0].contiguous(), None  # `x` is not read
    else:
        x, first, second = saved[0].resolve_neg(), saved[1].contiguous(), saved[2].contiguous()
        ties = saved[3].contiguous() if len(saved) > 3 else None
    of_results = ((second if each is None else each).stride() for each in (second, *incoming))
    strides = Strides(result.stride(), x.stride(), *of_results)
    addresses = [
        0 if each is None else each.data_ptr() for each in (result, x, first, second, ties, *incoming)
    ]
    index, dtype = result.get_device(), str(result.dtype).removeprefix("torch.")
    with DeviceGuard(index):
        step = _step(
            operation, dtype, tuple(shape), tuple(axes), correction, strides, addresses[1] % 16, index
        )
        launcher.queue(step, torch_stream(index), OPERANDS.pack(*addresses))
    return result


def empty_gradient(shape: Sequence[int], order: Sequence[int], for_first: Any, for_second: Any) -> Any:
    like = for_second if for_first is None else for_first
    strides, step = [1] * len(shape), 1
    for axis in order:
        strides[axis], step = step, step * shape[axis]
    return torch.empty_strided(shape, strides, dtype=like.dtype, device=like.device)


@functools.lru_cache(CACHE_ENTRIES)
def _step(
    operation: str,
    dtype: str,
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    correction: float,
    strides: Strides,
    x_residue: int,
    index: int,
) -> launcher.Step:
    keepdims = len(strides.saved) == len(shape)
    problem = Problem(operation, dtype, shape, axes, keepdims, correction)
    return launcher.load(plan_gradient(problem, strides, x_residue), index)
