"""The time of a tiny model's step under `rawguard run`, beside the same step unwatched.

python benchmarks/watched_step.py [cpu | cuda]

The floor is a function mode that only hands each call on. Each of the three is a process of its own. They
take turns, and the median of each one's rounds counts.
"""

import statistics
import subprocess
import sys
import time

ROUNDS, STEPS = 21, 10


def training(model, optimizer, inputs, classes):
    import torch

    optimizer = optimizer(model.parameters(), lr=1e-3)
    labels = torch.randint(classes, inputs.shape[:1], device=inputs.device)

    def step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return step


def decoding(device):
    """One token of attention written by hand, with a cache that is written in place."""
    import torch

    project, mix = (torch.nn.Linear(32, width, device=device) for width in (96, 32))
    keys, values = torch.zeros(2, 4, 16, 32, device=device)
    token = torch.randn(4, 32, device=device)

    @torch.no_grad()
    def step():
        x = token
        for position in range(4):
            query, keys[:, position], values[:, position] = project(x).chunk(3, -1)
            scores = (keys[:, : position + 1] @ query[..., None]).mul_(32**-0.5).softmax(1)
            x = mix((scores * values[:, : position + 1]).sum(1))
            x += token

    return step


def steps(device):
    import torch
    from torch import nn
    from torch.optim import SGD, Adam, AdamW

    def perceptron():
        return nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8))

    block = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(288, 8)]
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 128, batch_first=True), 2)
    trained = {
        "perceptron, SGD": (perceptron(), SGD, (8, 32)),
        "perceptron, Adam": (perceptron(), Adam, (8, 32)),
        "convolution, SGD": (nn.Sequential(*block), SGD, (4, 3, 8, 8)),
        "transformer, AdamW": (nn.Sequential(encoder, nn.Flatten()), AdamW, (4, 16, 32)),
    }
    return {
        name: training(model.to(device), optimizer, torch.randn(shape, device=device), 8)
        for name, (model, optimizer, shape) in trained.items()
    } | {"decoding with a cache": decoding(device)}


def serve(device, *options):
    """Print the models' names, and then time the one that each line of input names."""
    import torch

    class Empty(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    if "floor" in options:
        Empty().__enter__()
    torch.set_num_threads(1)
    models = steps(device)
    print(";".join(models), flush=True)
    # On the host, CPU time leaves out what else the machine does. A GPU's backward pass has its own thread.
    clock = time.process_time if device == "cpu" else time.perf_counter
    for line in sys.stdin:
        step, started = models[line.strip()], clock()
        for _ in range(STEPS):
            step()
        if device != "cpu":
            torch.cuda.synchronize()
        print((clock() - started) / STEPS, flush=True)


def compare(device="cpu"):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sides = [
        subprocess.Popen([sys.executable, *watcher, __file__, "serve", device, *options], **pipes)
        for watcher, options in (([], []), (["-m", "rawguard", "run"], []), ([], ["floor"]))
    ]

    def ask(side, name):
        print(name, file=side.stdin, flush=True)
        return float(side.stdout.readline())

    names, *_ = (side.stdout.readline().strip().split(";") for side in sides)
    print(f"| Model on {device} | µs a step | Watched | Ratio | Empty mode |\n|---|--:|--:|--:|--:|")
    for name in names:
        rounds = [[ask(side, name) for side in sides] for _ in range(ROUNDS)]
        plain, watched, floor = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
        print(
            f"| {name} | {plain:.0f} | {watched:.0f} | {watched / plain:.2f} | {floor / plain:.2f} |",
            flush=True,
        )
    for side in sides:
        side.communicate()


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["serve"] else compare(*sys.argv[1:])
