"""The shortest way from a usual CUDA tensor to its launch."""

from __future__ import annotations

from typing import Any

import torch

from rawguard.kernels import reducers
from rawguard.kernels.device import Solver
from rawguard.kernels.problem import ITEMSIZES, pose
from rawguard.runtime.errors import CudaCallError
from rawguard.runtime.views import describe

# A CPU build has neither, and no tensor that would need them.
_current_device = getattr(torch._C, "_cuda_getDevice", None)
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_DTYPES = {getattr(torch, name, None): name for name in ITEMSIZES}
_solvers: dict[tuple[object, ...], Solver] = {}


def reduce_on_current_device(operation: str, x: Any, axis: Any, keepdims: bool, correction: float) -> Any:
    """New results for the usual CUDA tensor, or None for `reducers.reduce` to take over.

    A view and a guard would make a small call slower than PyTorch's. On its current device its own operations
    need no guard either, and allocating the results settles a device that it has pending.
    """
    try:
        pointer, index, shape, strides, dtype = x.data_ptr(), x.get_device(), x.shape, x.stride(), x.dtype
    except RuntimeError:  # no storage or no strides
        return None
    # A tensor with no memory of its own gives its offset for an address.
    if not pointer >> 32 or x.is_neg() or _current_device() != index:  # type: ignore[misc]
        return None
    # A torch.Size in a key would keep the garbage collector watching it.
    key = (operation, axis, keepdims, correction, tuple(shape), strides, dtype, index, pointer & 15)
    solver = _solvers.get(key)
    if solver is None:
        problem = pose(operation, _DTYPES.get(dtype) or describe(x).dtype, key[4], axis, keepdims, correction)
        size = ITEMSIZES[problem.dtype]
        solver = Solver(problem, [([stride * size for stride in strides], pointer & 15)], "torch", index)
        reducers.remember(_solvers, key, solver)
    try:
        return solver.make(_current_stream(index), pointer)  # type: ignore[misc]
    except CudaCallError:  # a new thread has no context until a guard binds one
        return None
