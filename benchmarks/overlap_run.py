"""What `rawguard run` finds, beside each library alone, and what it costs in training.

python benchmarks/overlap_run.py faults [torch-cpu] [torch-cuda] [cupy]
python benchmarks/overlap_run.py slowdown "OPTIONS OF tests/overlap/programs/train.py" ...
"""

import json
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "tests" / "overlap" / "programs"
WATCHED = ["-m", "rawguard", "run", "--select", "overlap"]


def run(watcher, program, *arguments):
    command = [sys.executable, *watcher, PROGRAMS / program, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if not ran.stdout:
        sys.exit(ran.stderr)
    return json.loads(ran.stdout), ran.stderr


def faults(*targets):
    print(
        "| Library | Faults | It raises | Silently wrong | Right by luck | check_outputs stops "
        "| run reports | Harmless | run reports |"
    )
    print("|---" * 9 + "|")
    for target in targets:
        cases, errors = run(WATCHED, "operations.py", target)
        faulty, harmless = (
            [case for case in cases if case["is_fault"] == wanted] for wanted in (True, False)
        )
        results = [
            sum(case["result"] == result for case in faulty) for result in ("raises", "wrong", "right")
        ]
        reported = [
            sum(f"rawguard: {case['title']}:" in errors for case in group) for group in (faulty, harmless)
        ]
        row = (
            target,
            len(faulty),
            *results,
            sum(case["refused"] for case in faulty),
            reported[0],
            len(harmless),
            reported[1],
        )
        print("| " + " | ".join(map(str, row)) + " |")


def slowdown(*models):
    """The programs all start at once, which is slow, and then train one at a time.

    A second plain run shows whether the losses would differ anyway.
    """

    def start(watcher, model):
        command = [sys.executable, *watcher, PROGRAMS / "train.py", "--wait", *model.split()]
        return subprocess.Popen(
            command, text=True, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        )

    pairs = {model: [start(watcher, model) for watcher in ([], WATCHED, [])] for model in models}
    for process in (process for pair in pairs.values() for process in pair):
        if process.stdout.readline() != "ready\n":
            sys.exit(process.stderr.read())
    print("| Model | ms a step | watched | ratio | same losses | in two plain runs | graphs | reports |")
    print("|---" * 8 + "|")
    for model, pair in pairs.items():
        (plain, _), (watched, errors), (again, _) = (process.communicate("\n") for process in pair)
        plain, watched, again = map(json.loads, (plain, watched, again))
        print(
            f"| `{model}` | {plain['step'] * 1e3:.2f} | {watched['step'] * 1e3:.2f} "
            f"| {watched['step'] / plain['step']:.2f} | {plain['losses'] == watched['losses']} "
            f"| {plain['losses'] == again['losses']} "
            f"| {plain['graphs']}, {watched['graphs']} | {errors.count(': error[')} |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] not in (["faults"], ["slowdown"]):
        sys.exit(__doc__)
    {"faults": faults, "slowdown": slowdown}[sys.argv[1]](*sys.argv[2:])
