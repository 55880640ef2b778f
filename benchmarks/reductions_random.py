"""Times rawguard.kernels on layouts drawn at random, beside PyTorch, Inductor and the floor.

    python benchmarks/reductions_random.py SEED [--count 60] [--training] [--no-inductor] [--beside PACKAGE]
    python benchmarks/reductions_random.py --awkward [--training]

A list of cases can be tuned to, and a fresh seed cannot. Inputs hold about 64 to 256 MiB. `--awkward` times
everyday layouts that are hard to read. The method is that of reductions.py; times are in microseconds.

`--training` times the forward and the backward pass, with a gradient for every result that has one. Its floor
adds a plain write of the input's gradient, and the bytes that the backward pass must read at the speed of the
plain read. `--beside` also times another version, from a copy in which every "rawguard" was renamed.
Processes compile side by side, and then take turns on the GPU.
"""

import argparse
import dataclasses
import functools
import importlib
import math
import multiprocessing
import os
import random
import statistics

import torch
import torch._inductor.config
from reductions import (
    PLAIN_WRITE,
    floor_time,
    gpu_time,
    gradients_for,
    machine,
    rotation,
    step,
    without_overlap,
)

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

    def ours(self, x, package=kernels):
        return getattr(package, self.operation)(x, self.axis)

    def pytorchs(self, training):
        axis, operation = self.axis, self.operation
        if operation != "minmax":
            return lambda x: getattr(torch, operation)(x, axis)
        return (
            (lambda x: (x.amin(axis), x.amax(axis)))
            if len(self.axes) > 1 or training
            else lambda x: x.aminmax(dim=axis)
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


AWKWARD_IN_TRAINING = [
    *(Layout(operation, "bfloat16", (32768, 4096), (1,)) for operation in ("max", "minmax", "var_mean")),
    *(layout for layout in AWKWARD if "float" in layout.dtype),
]


def random_layout(rng, training):
    dtype = rng.choice([each for each in DTYPES if "float" in each or not training])
    operations = ("max", "minmax", "var_mean") if "float" in dtype else ("max", "minmax")
    operation = rng.choice(("min", *operations, "std_mean") if training else operations)
    shape = random_shape(rng, rng.randint(2**26, 2**28) // getattr(torch, dtype).itemsize)
    every = range(len(shape))
    axes = sorted(rng.sample(every, 1 if operation in ("min", "max") else rng.randint(1, len(shape) - 1)))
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


def start_worker(lock, barrier):
    global gpu, everyone
    gpu, everyone = lock, barrier
    torch._inductor.config.compile_threads = 1
    torch._functorch.config.force_non_lazy_backward_lowering = True
    torch._dynamo.config.recompile_limit = 1000
    torch._dynamo.config.accumulated_recompile_limit = 1000
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    torch.compile(torch.sin, backend="aot_eager")(torch.ones(1))  # the imports take seconds
    torch.cuda.synchronize()
    everyone.wait()  # a process that starts CUDA would disturb Inductor's tuning


def inductor(graph, example):
    """Compiles while others use the GPU. It tunes itself in its first run, when they do not."""
    gpu.release()
    try:
        return torch._inductor.compile(graph, example)
    finally:
        gpu.acquire()


def prepare(options, layout):
    """The calls to time, compiled and checked, and the bytes that each pass must read."""
    x = layout.make().requires_grad_(options.training)
    calls = {"rawguard": layout.ours, "PyTorch": layout.pytorchs(options.training)}
    results = layout.ours(x)
    torch.testing.assert_close(tuple(results), tuple(calls["PyTorch"](x)))
    if not options.no_inductor:
        calls["Inductor"] = torch.compile(calls["PyTorch"], dynamic=False, backend=inductor)
        if options.training:
            calls["compiled"] = torch.compile(layout.ours, dynamic=False, backend=inductor, fullgraph=True)
    if options.beside:
        package = importlib.import_module(f"{options.beside}.kernels")
        calls[options.beside] = functools.partial(layout.ours, package=package)
    read, read_again = x.nbytes + results[0].nbytes + results[1].nbytes, 0
    if options.training:
        incoming = gradients_for(results)
        read_again = (read if len(incoming) == 2 else results[1].nbytes) + sum(g.nbytes for g in incoming)
        read_again -= results[0].nbytes if layout.operation == "var_mean" else 0
        # In 16 bits PyTorch's own gradient of a long variance underflows.
        wide = x.detach().double().requires_grad_()
        exact = step(calls["PyTorch"], [each.double() for each in incoming])(wide)
        calls = {name: step(call, incoming) for name, call in calls.items()}
        assert (calls["rawguard"](x) - exact).norm() <= 0.05 * exact.norm(), layout
    for call in calls.values():
        call(x)
    return calls, read, read_again


def time_from_full_cache(call, inputs):
    """What the last kernel left in the L2 cache can change a time by 1%, so all find the same there."""
    torch.empty(2**26, device="cuda").sum()
    return gpu_time(call, inputs)


def measure(options, layout, calls, read, read_again):
    x = layout.make()
    times = {"floor": floor_time(read) * (1 + read_again / read)}
    if options.training:
        times["floor"] += floor_time(x.nbytes, PLAIN_WRITE)
    inputs = rotation(x.nbytes, lambda: layout.make().requires_grad_(options.training))
    times |= {name: time_from_full_cache(call, inputs) for name, call in calls.items()}
    with without_overlap():
        times["not overlapped"] = time_from_full_cache(calls["rawguard"], inputs)
    print(
        f"{times['floor'] / times['rawguard']:4.0%} {layout.operation} {layout.dtype} {tuple(x.shape)} "
        f"strides {x.stride()} axis {layout.axis}:",
        *(f"{name} {time:.1f}" for name, time in times.items()),
        flush=True,
    )
    return times


def in_turn(function, *arguments):
    with gpu:
        result = function(*arguments)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    return result


def measure_share(options, layouts):
    try:
        prepared = [in_turn(prepare, options, layout) for layout in layouts]
    finally:
        everyone.wait()  # a process that compiles disturbs the others' timings
    return [in_turn(measure, options, layout, *each) for layout, each in zip(layouts, prepared, strict=True)]


def measure_all(options, layouts):
    context, count = multiprocessing.get_context("spawn"), min(os.cpu_count(), 12)
    with context.Pool(count, start_worker, (context.Lock(), context.Barrier(count))) as pool:
        shares = [layouts[worker::count] for worker in range(count)]
        return [
            row for rows in pool.map(functools.partial(measure_share, options), shares, 1) for row in rows
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("seed", type=int, nargs="?")
    which.add_argument("--awkward", action="store_true")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--training", action="store_true")
    parser.add_argument("--no-inductor", action="store_true", help="it takes seconds to compile each layout")
    parser.add_argument("--beside", metavar="PACKAGE")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    layouts = [random_layout(rng, options.training) for _ in range(options.count)]
    if options.awkward:
        layouts = AWKWARD_IN_TRAINING if options.training else AWKWARD
    rows = measure_all(options, layouts)
    print(machine())
    summarise(rows)


def summarise(rows):
    for name in (name for name in rows[0] if name != "floor"):
        shares, ratios = (
            [row[top] / row[bottom] for row in rows] for top, bottom in (("floor", name), (name, "rawguard"))
        )
        print(
            f"{name}: share of the floor, mean {statistics.geometric_mean(shares):.1%},",
            f"least {min(shares):.1%};",
            f"time over rawguard's, mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}",
        )


if __name__ == "__main__":
    main()
