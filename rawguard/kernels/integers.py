"""Rounding, for the code that plans launches."""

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


def even_part(size: int, most: int, multiple: int) -> int:
    """An extent of up to `most` that cuts `size` evenly; a multiple, if that reads little twice."""
    count = ceil_div(size, most)
    even = ceil_div(size, count)
    rounded = round_up(even, multiple)
    return rounded if rounded <= min(most, size) and rounded * count <= 1.03 * size else even
