"""The time of an overlap check, beside `torch.empty` and `cupy.shares_memory`. Needs a GPU."""

import statistics
import timeit

import cupy
import numpy
import torch

from rawguard.runtime import Overlap, assert_no_overlap, check_outputs, checked_outputs, overlap, views
from rawguard.runtime.aliasing import relations


def microseconds(calls, number, rounds=9):
    """The median time of each call. Rounds are interleaved, so that drift reaches all alike."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(timeit.timeit(call, number=number) / number * 1e6)
    return {name: statistics.median(values) for name, values in times.items()}


def first_time(a, b):
    """A check of layouts that have not been seen, and so are not in the cache."""
    views._NESTED_REACHES.clear()
    relations.reach.cache_clear()
    relations._collision.cache_clear()
    return overlap(a, b)


def separate_arrays():
    out, x = (torch.empty(1024, 1024, device="cuda") for _ in range(2))
    cupy_out, cupy_x = (cupy.empty((1024, 1024), "f") for _ in range(2))
    out_t, x_t = out.T, x.T
    decorated = checked_outputs("out")(lambda x, out: None)
    times = microseconds(
        {
            "torch.empty": lambda: torch.empty(1024, device="cuda"),
            "overlap": lambda: overlap(out, x),
            "assert_no_overlap": lambda: assert_no_overlap(out, x),
            "check_outputs": lambda: check_outputs([out], [x]),
            "check_outputs, both transposed": lambda: check_outputs([out_t], [x_t]),
            "check_outputs, CuPy arrays": lambda: check_outputs([cupy_out], [cupy_x]),
            "@checked_outputs, with the call": lambda: decorated(x, out),
        },
        number=3000,
    )
    print("| Two separate arrays | µs | torch.empty = 1 |\n|---|---|---|")
    for name, time in times.items():
        print(f"| {name} | {time:.2f} | {time / times['torch.empty']:.2f} |")


def interleaved_views():
    print("\n| Even and odd columns | overlap, µs | first time, µs | cupy.shares_memory, µs | ÷ first |")
    print("|---|---|---|---|---|")
    for side in (64, 4096, 65536):
        x = cupy.empty((side, side), "f" if side <= 4096 else "b")
        a, b = x[:, ::2], x[:, 1::2]
        assert overlap(a, b) is Overlap.NONE
        ours = microseconds(
            {"again": lambda a=a, b=b: overlap(a, b), "first": lambda a=a, b=b: first_time(a, b)}, 500
        )
        peer = "| not run | |"
        if side <= 4096:
            assert not cupy.shares_memory(a, b)
            time = microseconds({"peer": lambda a=a, b=b: bool(cupy.shares_memory(a, b))}, 3, rounds=5)[
                "peer"
            ]
            peer = f"| {time:.0f} | {time / ours['first']:.0f} |"
        print(f"| {side}² | {ours['again']:.2f} | {ours['first']:.2f} {peer}")


def growing_search():
    """A pair for which NumPy's search grows with the array."""
    print(
        "\n| x[:, ::2] and x[:, 1::4] of | overlap, first time, µs | numpy.shares_memory, µs |\n|---|---|---|"
    )
    for side in (127, 1023, 8191, 32767):
        x = numpy.empty((side, side), "b")
        a, b = x[:, ::2], x[:, 1::4]
        calls = {
            "ours": lambda a=a, b=b: first_time(a, b),
            "peer": lambda a=a, b=b: numpy.shares_memory(a, b),
        }
        times = microseconds(calls, 20)
        print(f"| {side}² | {times['ours']:.1f} | {times['peer']:.1f} |")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), *(f"{m.__name__} {m.__version__}" for m in (torch, cupy, numpy)))
    separate_arrays()
    interleaved_views()
    growing_search()
