"""What the pytest plugin costs when it is not asked for, and what `--elsewhere` adds to `rawguard run`.

python benchmarks/run_cost.py plugin
python benchmarks/run_cost.py elsewhere     needs a GPU
"""

import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WATCHERS = {
    "unwatched": [],
    "run": ["-m", "rawguard", "run"],
    "run --second-gpu": ["-m", "rawguard", "run", "--second-gpu"],
    "run --elsewhere": ["-m", "rawguard", "run", "--elsewhere"],
}
MODELS = ("mlp", "transformer")


def plugin(rounds=100):
    """Pair empty pytest runs in two new environments, one with rawguard, and compare their costs.

    pytest reads the list of files of each package that has a plugin, even under `-p no:rawguard`.
    """

    def environment(name, *packages):
        subprocess.run([sys.executable, "-m", "venv", python := f"{folder}/{name}"], check=True)
        for words in (["pytest"], *(["--no-deps", package] for package in packages)):
            subprocess.run([f"{python}/bin/pip", "install", "-q", *words], check=True)
        return f"{python}/bin/pytest"

    def seconds(pytest, *flags):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        ran = subprocess.run([pytest, "-q", *flags], cwd=empty, stdout=subprocess.DEVNULL, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert ran.returncode == 5  # no tests
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def instructions(pytest, *flags):
        command = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={os.devnull}", pytest, "-q", *flags]
        ran = subprocess.run(command, cwd=empty, capture_output=True, text=True, check=False)
        return int(re.search(r"Collected : (\d+)", ran.stderr)[1])

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
        bare, ours = environment("bare"), environment("ours", Path(__file__).resolve().parents[1])
        seconds(bare), seconds(ours, "--rawguard")
        # The last has a flag too, since parsing one costs something.
        runs = [(bare, "-p", "no:rawguard"), (ours, "-p", "no:rawguard"), (ours, "-p", "no:other")]
        times = [{run: seconds(*run) for run in random.sample(runs, len(runs))} for _ in range(rounds)]
        counts = {run: instructions(*run) for run in runs} if shutil.which("valgrind") else None
    print(f"An empty run takes {statistics.median(each[runs[0]] for each in times) * 1e3:.0f} ms.")
    print("| Beside a run | CPU time | Instructions |\n|---|---|---|")
    for peer, words in zip(runs, ("without rawguard", "with -p no:rawguard"), strict=False):
        added = statistics.median(each[runs[2]] / each[peer] - 1 for each in times)
        counted = f"{counts[runs[2]] / counts[peer] - 1:+.1%}" if counts else "needs valgrind"
        print(f"| {words} | {added:+.1%} | {counted} |")


def elsewhere(rounds=11):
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
