"""What an exception in a trial means: a refusal, a lack of memory, a crash, or the end of CUDA."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from rawguard.runtime.errors import CudaCallError

# How PyTorch, Triton, CuPy and NVIDIA's libraries word a failure of CUDA itself.
_CUDA_ERROR = re.compile(
    r"CUDA (\w+ )?error|\[CUDA\]|cudaError[A-Z]|CUDA_ERROR_|\bCU[A-Z]+_STATUS_|cuFFT error|illegal memory"
)
_LASTING = re.compile(
    r"illegal (memory|address|instruction)|misaligned address|device-side assert|launch failure"
)
_REFUSALS = (ValueError, TypeError, RuntimeError, AssertionError, BufferError)


class CudaLostError(Exception):
    """A trial has ended the process's use of CUDA. Its cause is the error that said so."""


def is_refusal(error: BaseException) -> bool:
    """Tell whether an error was raised on purpose. Of Python's own errors, only a few ever are."""
    is_pythons = type(error).__module__ == "builtins" and type(error) is not Exception
    return not is_cuda_error(error) and (isinstance(error, _REFUSALS) or not is_pythons)


def is_cuda_error(error: BaseException) -> bool:
    return any(isinstance(each, CudaCallError) or _CUDA_ERROR.search(str(each)) for each in _chain(error))


def ending_of_cuda(error: BaseException) -> BaseException | None:
    """Return the error, this one or one behind it, after which CUDA cannot be used."""
    lasting = (each for each in _chain(error) if _CUDA_ERROR.search(str(each)) and _LASTING.search(str(each)))
    lost = (each.__cause__ for each in _chain(error) if isinstance(each, CudaLostError))
    return next(itertools.chain(lost, lasting), None)


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(each, MemoryError) or "out of memory" in str(each).lower() for each in _chain(error)
    )


def in_words(error: BaseException) -> str:
    first = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first[:200]}" if first else type(error).__name__


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and those that lie behind it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
