"""Times rawguard.kernels on layouts drawn at random, beside PyTorch, Inductor and a plain read of memory.

    python benchmarks/reductions_random.py SEED [--count 60] [--no-inductor]
    python benchmarks/reductions_random.py --awkward

A list of cases can be tuned to, and a fresh seed cannot. Inputs hold about 64 to 256 MiB. `--awkward` times
everyday layouts that are hard to read. The method is that of reductions.py; times are in microseconds.
"""

import argparse
import dataclasses
import math
import random
import statistics

import torch
from reductions import floor_time, gpu_time, machine, rotation, without_overlap

from rawguard import kernels

DTYPES = ("float32",) * 3 + ("float16", "bfloat16") * 2 + ("uint8", "int32", "float64")


@dataclasses.dataclass(frozen=True)
class Layout:
    """A dense array of `shape`, which loses both ends of the `cropped` axes and is then permuted."""

    operation: str
    dtype: str
    shape: tuple
    axes: tuple
    order: tuple = ()
    cropped: tuple = ()

    def make(self):
        x = (200 * torch.rand(self.shape, device="cuda", dtype=torch.float16)).to(getattr(torch, self.dtype))
        for axis in self.cropped:
            x = x.narrow(axis, 1, self.shape[axis] - 2)
        return x.permute(self.order) if self.order else x

    @property
    def axis(self):
        return self.axes if len(self.axes) > 1 else self.axes[0]

    def ours(self, x):
        return getattr(kernels, self.operation)(x, self.axis)

    def pytorchs(self):
        axis, operation = self.axis, self.operation
        if operation != "minmax":
            return lambda x: getattr(torch, operation)(x, axis)
        return (
            (lambda x: (x.amin(axis), x.amax(axis))) if len(self.axes) > 1 else lambda x: x.aminmax(dim=axis)
        )


AWKWARD = [
    Layout("minmax", "uint8", (256, 512, 512, 3), (1, 2)),
    Layout("max", "float32", (256, 16, 8192), (1,), order=(2, 1, 0)),
    Layout("var_mean", "float32", (512, 2048, 7, 7), (0, 2, 3)),
    Layout("var_mean", "float16", (512, 2048, 7, 7), (0, 2, 3)),
    Layout("minmax", "float16", (64, 128, 56, 2, 56, 2), (3, 5)),
    Layout("var_mean", "float16", (3, 3510, 9997), (0,)),
    *(Layout("max", "float16", (2**26 // length, length), (1,)) for length in (16, 18, 50, 257)),
    *(Layout("max", dtype, (8191, 16385), (0,)) for dtype in ("uint8", "float16")),
]


def random_layout(rng):
    dtype = rng.choice(DTYPES)
    operation = rng.choice(("max", "minmax", "var_mean") if "float" in dtype else ("max", "minmax"))
    shape = random_shape(rng, rng.randint(2**26, 2**28) // getattr(torch, dtype).itemsize)
    every = range(len(shape))
    axes = sorted(rng.sample(every, 1 if operation == "max" else rng.randint(1, len(shape) - 1)))
    order = rng.sample(every, len(shape)) if rng.random() < 0.3 else ()
    cropped = [axis for axis in every if shape[axis] > 64 and rng.random() < 0.15]
    return Layout(operation, dtype, *map(tuple, (shape, axes, order, cropped)))


def random_shape(rng, elements):
    """Two to four sizes, evenly spread over the orders of magnitude. Half are powers of two."""
    sizes = []
    for _ in range(rng.randint(1, 3)):
        any_size = round(2 ** rng.uniform(1, min(math.log2(elements) - 1, 17)))
        sizes.append(rng.choice((any_size, 2 ** int(math.log2(any_size)))))
        elements = max(4, elements // sizes[-1])
    sizes.append(elements)
    rng.shuffle(sizes)
    return sizes


def measure(layout, with_inductor):
    x, calls = layout.make(), {"rawguard": layout.ours, "PyTorch": layout.pytorchs()}
    results = layout.ours(x)
    torch.testing.assert_close(tuple(results), tuple(calls["PyTorch"](x)))
    if with_inductor:
        torch.compiler.reset()
        calls["Inductor"] = torch.compile(calls["PyTorch"], dynamic=False)
    times = {"floor": floor_time(x.nbytes + results[0].nbytes + results[1].nbytes)}
    inputs = rotation(x.nbytes, layout.make)
    times |= {name: gpu_time(call, inputs) for name, call in calls.items()}
    with without_overlap():
        times["not overlapped"] = gpu_time(layout.ours, inputs)
    print(
        f"{times['floor'] / times['rawguard']:4.0%} {layout.operation} {layout.dtype} {tuple(x.shape)} "
        f"strides {x.stride()} axis {layout.axis}:",
        *(f"{name} {time:.1f}" for name, time in times.items()),
        flush=True,
    )
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("seed", type=int, nargs="?")
    which.add_argument("--awkward", action="store_true")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--no-inductor", action="store_true", help="it takes seconds to compile each layout")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    layouts = AWKWARD if options.awkward else [random_layout(rng) for _ in range(options.count)]
    print(machine())
    rows = [measure(layout, not options.no_inductor) for layout in layouts]
    for name in (name for name in rows[0] if name != "rawguard"):
        ratios = [row[name] / row["rawguard"] for row in rows]
        print(f"{name} / rawguard: mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
