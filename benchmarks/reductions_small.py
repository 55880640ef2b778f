"""Times small calls of rawguard.kernels beside PyTorch's, on the host's clock, in one run on one GPU.

    python benchmarks/reductions_small.py

The input is float32, with 64 rows. A repeated call has 256 columns. A new shape has a width that no call had
before, from 257 up. A batch is 200 calls and one synchronise, and the two libraries take turns. Times are in
microseconds a call: the median batch where the call repeats, and the mean of all where the shape is new.
A step is the forward and the backward pass along rows, on that input and on (32768, 4096) bfloat16.
"""

import statistics
import time

import torch
from reductions import gradients_for, machine, step

from rawguard import kernels
from rawguard.kernels import launcher

BATCH, BATCHES = 200, 10
PEERS = {"max": torch.max, "minmax": torch.aminmax, "var_mean": torch.var_mean}


def batch_time(function, inputs, axis, waits):
    start = time.perf_counter()
    for x in inputs:
        function(x, dim=axis)
        if waits:
            torch.cuda.synchronize()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / len(inputs)


def calls(name):
    return getattr(kernels, name), PEERS[name]


def compare(functions, axis, batches, summary=statistics.median, waits=False):
    times = [[batch_time(function, inputs, axis, waits) for function in functions] for inputs in batches]
    ours, theirs = map(summary, zip(*times, strict=True))
    return f"{ours:.1f} beside {theirs:.1f} ({ours / theirs:.2f}x)"


def main():
    print(machine())
    same = [[torch.randn(64, 256, device="cuda")] * BATCH] * (3 * BATCHES)
    new = [
        [torch.randn(64, 257 + BATCH * batch + call, device="cuda") for call in range(BATCH)]
        for batch in range(BATCHES)
    ]
    for name in PEERS:
        for axis in (1, 0):
            functions = calls(name)
            # Other heights compile the kernels, and leave no plan that the timed calls could use.
            compare(functions, axis, [[torch.randn(60, width, device="cuda") for width in range(253, 257)]])
            loaded = len(launcher._loaded)
            print(
                f"{name} along {axis}: repeated {compare(functions, axis, same)};",
                f"with a synchronise after each {compare(functions, axis, same, waits=True)};",
                f"new shape {compare(functions, axis, new, statistics.mean)};",
                f"{len(launcher._loaded) - loaded} more kernels",
                flush=True,
            )
    for x in (same[0][0], torch.randn(32768, 4096, device="cuda", dtype=torch.bfloat16)):
        x.requires_grad_()
        for name in ("max", "var_mean"):
            steps = [step(function, gradients_for(function(x, dim=1))) for function in calls(name)]
            print(f"{name} of {tuple(x.shape)}: a step {compare(steps, 1, [[x] * BATCH] * BATCHES)}")


if __name__ == "__main__":
    main()
