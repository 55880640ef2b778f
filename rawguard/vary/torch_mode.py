"""A dispatch mode that sees PyTorch's allocations, in Python and in C++, and inside custom operators."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_EMPTY = frozenset(
    ["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"]
)
# Kernels write into these too, so they get margins as well.
_WRITTEN = frozenset(
    [
        "zeros",
        "zeros_like",
        "new_zeros",
        "ones",
        "ones_like",
        "new_ones",
        "full",
        "full_like",
        "new_full",
        "clone",
    ]
)
_PYTORCHS = frozenset({"aten", "prim", "prims", "profiler"})


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, adopt: Callable[..., Any], count: Callable[[], None], run: Callable[..., Any]) -> None:
        super().__init__()
        self._adopt, self._count, self._run = adopt, count, run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping the compiler would import it, which takes seconds. `seeing_into` turns it off instead."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._count()
        if func.namespace not in _PYTORCHS:
            return self._look_inside(func, args, kwargs)
        made, name = self._run(func, *args, **kwargs), func.overloadpacket.__name__
        is_fresh = (
            (name in _EMPTY or name in _WRITTEN) and "out" not in kwargs and not kwargs.get("pin_memory")
        )
        if is_fresh and _is_plain(made) and made.numel() and 0 not in made.stride():
            return self._adopt(made, is_written=name in _WRITTEN)
        return made

    def _look_inside(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Go straight to an operator's kernel. An ordinary call would run it with this mode off."""
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not tensors or not all(map(_is_plain, tensors)):
            return operator(*args, **kwargs)
        keys = torch._C.DispatchKey
        backend = keys.CUDA if any(tensor.is_cuda for tensor in tensors) else keys.CPU
        with self:
            return operator.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)


def _is_plain(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    is_unusual = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    return bool((tensor.is_cpu or tensor.is_cuda) and not is_unusual)


@contextlib.contextmanager
def seeing_into(
    adopt: Callable[..., Any], count: Callable[[], None], run: Callable[..., Any]
) -> Iterator[None]:
    """In the block, `count` is told of each operation, and `run` runs those of PyTorch's own."""
    with contextlib.ExitStack() as stack:
        # Compiled code would be compiled again for each layout, and autocast would keep each copy's cast.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        stack.enter_context(_Mode(adopt, count, run))
        yield
