"""Rounding and division, for the code that plans launches."""

from __future__ import annotations


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def ceil_power(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def floor_power(n: int) -> int:
    """The greatest power of two that is at most n, or 1."""
    return 1 << max(n, 1).bit_length() - 1


def rough(n: int) -> int:
    """n, rounded up to three significant bits."""
    return n if n < 8 else (n - 1 | (1 << n.bit_length() - 3) - 1) + 1


def even_part(size: int, most: int, multiple: int) -> int:
    """An extent of up to `most` that cuts `size` evenly; a multiple, if that reads little twice."""
    count = ceil_div(size, most)
    even = ceil_div(size, count)
    rounded = round_up(even, multiple)
    return rounded if rounded <= min(most, size) and rounded * count <= 1.03 * size else even


def inverse(size: int) -> int:
    """What a kernel multiplies by, in 64 bits, to divide by `size`."""
    return (2**64 - 1) // size + 1 if size > 1 else 0


def small_divisor(size: int) -> tuple[int, int]:
    """The `SmallDivisor` of parameters.cuh."""
    return size, ceil_div(2**31, size or 1)
