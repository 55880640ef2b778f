"""Whether two values of a result differ by more than rounding can explain."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from rawguard.runtime.views import library_of
from rawguard.vary import libraries
from rawguard.vary.libraries import is_inexact

# The defaults of `torch.testing.assert_close`, as rtol and atol. Other types must match exactly.
_TOLERANCES = {
    **dict.fromkeys(("float16", "complex32"), (1e-3, 1e-5)),
    "bfloat16": (1.6e-2, 1e-5),
    **dict.fromkeys(("float32", "complex64"), (1.3e-6, 1e-5)),
    **dict.fromkeys(("float64", "complex128"), (1e-7, 1e-7)),
}
_SAMPLE = 1024
STEADY = 0.02  # the share by which a repeated result may change, in the mean
# Noise explains a difference unless that is this much larger, in this many times more elements.
_LARGER, _MORE = 8, 4
_LEVELS = 12


class Tolerance(NamedTuple):
    """What the user has asked for. With neither, the tolerance follows the results."""

    rtol: float | None = None
    atol: float | None = None
    slack: float = 1.0  # a factor on the defaults

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None


class Difference(NamedTuple):
    words: str
    wrong: Any = None  # Of two arrays that are alike in type and shape, whether each element differs.


def difference(name: str, expected: Any, found: Any, tolerance: Tolerance) -> Difference | None:
    if type(expected) is not type(found):
        return Difference(f"{name} is of type {type(found).__name__}, not {type(expected).__name__}")
    if library_of(expected) == "other":
        is_same = expected == found
        if not is_same and _is_number(expected):
            size = abs(expected) if abs(expected) < math.inf else 0.0
            is_same = _gap_of_numbers(expected, found) <= _bound(size, size, "float64", tolerance)[0]
        return None if is_same else Difference(f"{name} is {found!r}, not {expected!r}")
    if libraries.are_identical(expected, found):
        return None
    kinds = [(libraries.dtype_of(array), tuple(array.shape)) for array in (expected, found)]
    if kinds[0] != kinds[1]:
        return Difference("{} is {} of shape {}, not {} of shape {}".format(name, *kinds[1], *kinds[0]))
    dtype, shape = kinds[0]
    expected, found, detail = expected.reshape(-1), found.reshape(-1), ""
    if is_inexact(dtype) or ("int" in dtype and not tolerance.is_default):
        sizes = _finite_sizes(expected)
        bound, rtol, atol = _bound(sizes, _typical(sizes), dtype, tolerance)
        wrong, detail = _gaps(expected, found) > bound, f" (rtol={rtol:.2g}, atol={atol:.2g})"
    else:
        wrong = expected != found
    if not (count := int(wrong.sum())):
        return None
    first = int((wrong * 1).argmax())
    index = ", ".join(str(first // math.prod(shape[k + 1 :]) % size) for k, size in enumerate(shape))
    values = [array[first].item() for array in (found, expected)]
    shown = "{} is {!r}, not {!r}".format(f"{name}[{index or '()'}]", *map(_rounded, values))
    return Difference(f"{name} differs in {count:,} of {math.prod(shape):,} elements: {shown}{detail}", wrong)


def is_steady(expected: Any, again: Any) -> bool:
    """Tell whether a repeated result is near the first, as it is where atomic sums come in another order."""
    if not _are_comparable(expected, again):
        return False
    if library_of(expected) == "other":
        return bool(_gap_of_numbers(expected, again) <= STEADY * abs(expected))
    if not is_inexact(libraries.dtype_of(expected)):
        return int((expected != again).sum()) <= STEADY * math.prod(expected.shape)
    return float(_gaps(expected, again).sum()) <= STEADY * float(_finite_sizes(expected).sum())


def is_noise(expected: Any, found: Any, wrong: Any, others: Sequence[Any]) -> bool:
    """Tell whether a difference is like those in `others`, which came from inputs changed in their last bits.

    Counts are compared at each size of difference. So the few large changes that ties and thresholds cause
    explain a few, and hide no fault that touches many elements.
    """
    if not _are_comparable(expected, found):
        # A shape may follow the values, as that of `nonzero` does.
        return library_of(expected) != "other" and not all(_are_comparable(expected, each) for each in others)
    others = [other for other in others if _are_comparable(expected, other)]
    if library_of(expected) == "other":
        noise = max((_gap_of_numbers(expected, other) for other in others), default=0.0)
        return _gap_of_numbers(expected, found) <= _LARGER * noise
    library, gaps = libraries.module_of(expected), _gaps(expected, found)[wrong]
    noises = library.zeros_like(_gaps(expected, expected))
    for other in others:
        noises = library.maximum(noises, _gaps(expected, other))
    finite = gaps[gaps < math.inf]
    largest = float(finite.max()) if len(finite) else 0.0
    levels = [math.inf, *(largest / 2**k for k in range(_LEVELS) if largest)]
    return all(int((gaps >= each).sum()) <= _MORE * int((noises >= each / _LARGER).sum()) for each in levels)


def _is_number(value: Any) -> bool:
    return isinstance(value, (float, complex))


def _are_comparable(a: Any, b: Any) -> bool:
    if library_of(a) == "other" or type(a) is not type(b):
        return _is_number(a) and _is_number(b)
    return bool(a.dtype == b.dtype and a.shape == b.shape)


def _gap_of_numbers(a: complex, b: complex) -> float:
    gap = abs(a - b)
    return 0.0 if a == b or (a != a and b != b) else gap if gap == gap else math.inf


def _gaps(a: Any, b: Any) -> Any:
    """Return how far apart each two elements are. NaN matches NaN, and what is no number is 1 off or 0."""
    a, b, library = a.reshape(-1), b.reshape(-1), libraries.module_of(a)
    if not is_inexact(libraries.dtype_of(a)) and "int" not in libraries.dtype_of(a):
        return libraries.cast(a != b, library.float32)
    with libraries.quiet_arithmetic():
        a, b = libraries.widened(a), libraries.widened(b)
        gaps = abs(a - b)
        return library.where((a == b) | ((a != a) & (b != b)), 0, library.where(gaps == gaps, gaps, math.inf))


def _finite_sizes(array: Any) -> Any:
    sizes = abs(libraries.widened(array.reshape(-1)))
    return libraries.module_of(array).where(sizes < math.inf, sizes, 0)


def _typical(sizes: Any) -> float:
    """Return the median of the sizes that are not 0. A mean would follow a mask's huge values."""
    sizes = sizes[sizes > 0]
    return statistics.median(sizes[:: len(sizes) // _SAMPLE + 1].tolist() or [0.0])  # type: ignore[no-any-return]


def _bound(sizes: Any, typical: float, dtype: str, tolerance: Tolerance) -> tuple[Any, float, float]:
    """Return how far each element may be off, and the rtol and atol behind that."""
    rtol, atol = (each * tolerance.slack for each in _TOLERANCES.get(dtype, (0.0, 0.0)))
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    atol = atol * typical if tolerance.atol is None else tolerance.atol
    return atol + rtol * sizes, rtol, atol


def _rounded(value: Any) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) else value
