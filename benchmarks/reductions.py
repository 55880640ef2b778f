"""Times rawguard.kernels beside PyTorch, CuPy and a plain read of memory, in one run on one GPU.

    python benchmarks/reductions.py [--save benchmarks/reductions.json]

GPU time is taken with events around calls that were queued behind a sleeping kernel, which hides the host's
time. The inputs rotate, so that all but the smallest miss the L2 cache. The floor is the fastest plain read
of as many bytes as the input and the results of `min` hold. Wall time is one call and a synchronise.
All times are medians, in microseconds.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import math
import statistics
import time
from pathlib import Path
from unittest import mock

import cupy
import numpy
import torch

from rawguard import kernels
from rawguard.kernels import backward, launcher, shortcut

OTHERS = ("max", "minmax", "var_mean", "std_mean")


@dataclasses.dataclass(frozen=True)
class Case:
    kind: str
    shape: tuple
    axis: int
    dtype: str = "float32"
    transposed: bool = False

    @property
    def name(self):
        shape = "x".join(map(str, self.shape)) + ".T" * self.transposed
        return f"{shape} {self.dtype} axis {self.axis}"


CASES = [
    *(Case("square", (2**e, 2**e), 0, transposed=t) for e in range(7, 15) for t in (False, True)),
    *(Case("dtype", (8192, 8192), a, d) for d in ("float16", "bfloat16", "float64", "int8") for a in (0, 1)),
    Case("flat", (2**27,), 0),
    Case("points", (2**24, 3), 0),
    Case("points", (2**24, 3), 1),
    Case("short rows", (2**21, 32), 1),
    Case("logits", (256, 151936), 1, "bfloat16"),
    Case("logits", (8, 151936), 1),
    Case("odd", (8191, 8193), 0),
    Case("odd", (8191, 8193), 1),
    Case("channels", (64, 64, 128, 128), 1),
    Case("classes", (16, 21, 512, 512), 1),
]

PLAIN_READ = cupy.RawKernel(
    """
    __device__ float least(float4 v) { return fminf(fminf(v.x, v.y), fminf(v.z, v.w)); }

    extern "C" __global__ void plain_read(const float4* __restrict__ data, long long count, float* never) {
      const long long threads = 1ll * gridDim.x * blockDim.x;
      long long at = 1ll * blockIdx.x * blockDim.x + threadIdx.x;
      float seen = 1e30f;
      for (; at + 3 * threads < count; at += 4 * threads) {
        const float4 a = __ldcs(data + at), b = __ldcs(data + at + threads);
        const float4 c = __ldcs(data + at + 2 * threads), d = __ldcs(data + at + 3 * threads);
        seen = fminf(seen, least(make_float4(least(a), least(b), least(c), least(d))));
      }
      for (; at < count; at += threads) seen = fminf(seen, least(data[at]));
      if (seen < -1e30f) *never = seen;
    }""",
    "plain_read",
)
PLAIN_WRITE = cupy.RawKernel(
    """
    extern "C" __global__ void plain_write(float4* data, long long count, float*) {
      const long long threads = 1ll * gridDim.x * blockDim.x;
      for (long long at = 1ll * blockIdx.x * blockDim.x + threadIdx.x; at < count; at += threads)
        __stcs(data + at, make_float4(at, 1, 2, 3));
    }""",
    "plain_write",
)


def rotation(size, make):
    """Copies that add up to 400 MB, or 16 of them."""
    return [make() for _ in range(min(16, math.ceil(400e6 / size)))]


def gpu_time(call, inputs):
    queue = [inputs[i % len(inputs)] for i in range(max(8, len(inputs)))]
    for x in inputs[:2]:
        call(x)
    torch.cuda.synchronize()
    samples, cycles = [], 300_000 * len(queue)
    while len(samples) < 5:
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(cycles)
        before.record()
        for x in queue:
            call(x)
        after.record()
        woke_early = before.query()  # then the GPU may have waited for the host
        after.synchronize()
        if woke_early:
            cycles *= 2
            assert cycles < 10**10, "the call waits for the GPU"
        else:
            samples.append(1000 * before.elapsed_time(after) / len(queue))
    return statistics.median(samples)


def gradients_for(results):
    return [torch.randn_like(each) for each in results if each.requires_grad]


def step(forward, incoming):
    """A call of the forward and the backward pass, which returns the input's gradient."""

    def both(x, **options):
        return torch.autograd.grad(tuple(forward(x, **options))[: len(incoming)], x, incoming)[0]

    return both


def wall_times(calls, x):
    """The calls take turns, so that a drift in the host's speed hits them alike."""
    samples = {name: [] for name in calls}
    for _ in range(4):
        for name, call in calls.items():
            for _ in range(50):
                start = time.perf_counter()
                call(x)
                torch.cuda.synchronize()
                samples[name].append(1e6 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in samples.items()}


def floor_time(size, kernel=PLAIN_READ):
    buffers = rotation(size, lambda: torch.randn(size // 4, device="cuda"))
    never, processors = cupy.empty(1, "float32"), launcher.device_properties(0).processors

    def reader(blocks):
        return lambda x: kernel(
            (blocks,), (512,), (numpy.uint64(x.data_ptr()), numpy.int64(size // 16), never)
        )

    return min(gpu_time(reader(processors * each), buffers) for each in (4, 8, 16, 64))


@contextlib.contextmanager
def without_overlap():
    """Launches as on a GPU before Hopper, and as the floor and the peers do: each once the last has ended."""
    device = launcher.device_properties(0)._replace(overlaps_launches=False)
    with (
        mock.patch.object(launcher, "device_properties", lambda _: device),
        mock.patch.object(launcher, "_kernel", launcher._kernel.__wrapped__),
        mock.patch.object(shortcut, "_solvers", {}),
        mock.patch.object(backward, "_step", functools.cache(backward._step.__wrapped__)),
    ):
        yield


def output_times(inputs):
    """A square's results as 16 rows: both outputs row-major, then one or the other column-major."""
    folded = [x.unflatten(1, (16, -1)) for x in inputs]
    expected = folded[0].min(0)
    plain = [torch.empty_like(each, memory_format=torch.contiguous_format) for each in expected]
    turned = [each.t().contiguous().t() for each in plain]
    times = {}
    for name, out in {
        "out": plain,
        "values.T": (turned[0], plain[1]),
        "indices.T": (plain[0], turned[1]),
    }.items():
        times[name] = gpu_time(lambda x, out=out: kernels.min(x, 0, out=out), folded)
        assert all(map(torch.equal, kernels.min(folded[0], 0, out=out), expected))
    return times


def measure(case):
    dtype, axis = getattr(torch, case.dtype), case.axis
    size = math.prod(case.shape) * dtype.itemsize
    inputs = rotation(size, lambda: (30 * torch.randn(case.shape, device="cuda")).to(dtype))
    inputs = [x.t() for x in inputs] if case.transposed else inputs
    results = math.prod(case.shape) // case.shape[axis]
    calls = {"torch": lambda x: x.min(axis), "min": lambda x: kernels.min(x, axis)}
    assert all(map(torch.equal, calls["min"](inputs[0]), calls["torch"](inputs[0])))

    times = {"floor": floor_time(size + results * (dtype.itemsize + 8))}
    times |= {name: gpu_time(call, inputs) for name, call in calls.items()}
    with without_overlap():
        times["min, no overlap"] = gpu_time(calls["min"], inputs)
    for name in OTHERS:
        times[name] = gpu_time(lambda x, name=name: getattr(kernels, name)(x, axis), inputs)
    if case.dtype != "bfloat16":
        times["cupy"] = gpu_time(lambda x: (x.min(axis), x.argmin(axis)), list(map(cupy.from_dlpack, inputs)))
    if case.kind == "square":
        times |= output_times(inputs)
        times |= {f"{name} wall": each for name, each in wall_times(calls, inputs[0]).items()}
    return {"name": case.name, "kind": case.kind, "MiB": size / 2**20} | {
        k: round(v, 2) for k, v in times.items()
    }


def summarise(rows):
    def show(title, ratio, among=rows):
        ratios = {row["name"]: ratio(row) for row in among}
        low, high = min(ratios, key=ratios.get), max(ratios, key=ratios.get)
        mean = statistics.geometric_mean(ratios.values())
        print(
            f"{title:42} mean {mean:.3f}, least {ratios[low]:.3f} ({low}), most {ratios[high]:.3f} ({high})"
        )

    large, squares = (
        [row for row in rows if row["MiB"] >= 192],
        [row for row in rows if row["kind"] == "square"],
    )
    for ours in ("min", "min, no overlap"):
        show(f"floor / {ours}", lambda row, ours=ours: row["floor"] / row[ours])
        show(f"floor / {ours}, from 192 MiB", lambda row, ours=ours: row["floor"] / row[ours], large)
        show(f"PyTorch / {ours}", lambda row, ours=ours: row["torch"] / row[ours])
    show("floor / PyTorch", lambda row: row["floor"] / row["torch"])
    show("CuPy / min", lambda row: row["cupy"] / row["min"], [row for row in rows if "cupy" in row])
    for name in OTHERS:
        show(f"{name} / min", lambda row, name=name: row[name] / row["min"])
    show("permuted / plain outputs", lambda row: max(row["values.T"], row["indices.T"]) / row["out"], squares)
    for title, among in (("", squares), (", from 2048", [row for row in squares if row["MiB"] >= 16])):
        show(f"wall time, ours / PyTorch's{title}", lambda row: row["min wall"] / row["torch wall"], among)


def machine():
    return (
        f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, "
        f"PyTorch {torch.__version__.partition('+')[0]}, CuPy {cupy.__version__}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--save", type=Path, help="write the times here, for plot_reductions.py")
    save = parser.parse_args().save
    print(machine())
    rows = []
    for case in CASES:
        rows.append(measure(case))
        print(f"{case.name:32}", *(f"{k} {v};" for k, v in list(rows[-1].items())[3:]), flush=True)
    summarise(rows)
    if save:
        lines = ",\n".join(map(json.dumps, rows))
        save.write_text(f'{{"machine": "{machine()}", "rows": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
