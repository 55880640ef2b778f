"""What the pytest plugin costs when it is not asked for, and what `--elsewhere` adds to `rawguard run`.

python benchmarks/run_cost.py plugin
python benchmarks/run_cost.py elsewhere     needs a GPU
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

WATCHERS = {
    "unwatched": [],
    "run": ["-m", "rawguard", "run"],
    "run --second-gpu": ["-m", "rawguard", "run", "--second-gpu"],
    "run --elsewhere": ["-m", "rawguard", "run", "--elsewhere"],
}
MODELS = ("mlp", "transformer")


def plugin(rounds=60):
    """Pair empty pytest runs with the plugin and without, and compare their CPU times."""

    def seconds(*flags):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "pytest", "-q", *flags]
        assert subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False).returncode == 5
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        seconds("--rawguard")  # fails unless the plugin is installed
        pairs = [(seconds("-p", "no:rawguard"), seconds("-p", "no:none")) for _ in range(rounds)]
    without, added = (
        statistics.median(each) for each in zip(*[(a, b / a - 1) for a, b in pairs], strict=True)
    )
    print(
        f"an empty run takes {without * 1e3:.0f} ms; the plugin adds {added:+.1%} (median of {rounds} pairs)"
    )


def elsewhere(rounds=15):
    """Start one process for each way of running, and let them take turns."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    processes = {
        name: subprocess.Popen([sys.executable, *words, __file__, "serve"], **pipes)
        for name, words in WATCHERS.items()
    }

    def ask(process, model):
        print(model, file=process.stdin)
        return float(process.stdout.readline())

    print(f"| Model | {' | '.join(WATCHERS)} | elsewhere / run |\n{'|---' * (len(WATCHERS) + 2)}|")
    for model in MODELS:
        times = [[ask(process, model) for process in processes.values()] for _ in range(rounds)]
        medians = [statistics.median(each) for each in zip(*times, strict=True)]
        cells = " | ".join(f"{median * 1e3:.2f} ms" for median in medians)
        print(f"| {model} | {cells} | {medians[3] / medians[1]:.2f} |", flush=True)
    for process in processes.values():
        process.communicate()
        assert process.returncode == 0


def serve(steps=20):
    """For each model named on standard input, print the time of a training step."""
    import torch
    from torch import nn

    layers = [layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.ReLU())]
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)
    models = dict(zip(MODELS, (nn.Sequential(*layers).cuda(), encoder.cuda()), strict=True))
    optimizers = {name: torch.optim.AdamW(model.parameters()) for name, model in models.items()}
    for name in map(str.strip, sys.stdin):
        start = time.perf_counter()
        for _ in range(steps):
            optimizers[name].zero_grad()
            models[name](torch.randn(8, 16, 64, device="cuda")).square().mean().backward()
            optimizers[name].step()
        torch.cuda.synchronize()
        print((time.perf_counter() - start) / steps, flush=True)


if __name__ == "__main__":
    if sys.argv[1:] not in (["plugin"], ["elsewhere"], ["serve"]):
        sys.exit(__doc__)
    globals()[sys.argv[1]]()
