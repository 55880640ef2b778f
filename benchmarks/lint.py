"""The linter beside grep, ast-grep and semgrep on a corpus: precision, recall, time and memory.

    python benchmarks/lint.py CORPUS EXPECTED.tsv [--one-file PROJECT [--files N]]

EXPECTED.tsv has rows of path, line, rule and perhaps `optional`; an optional row counts neither way.
ast-grep and semgrep are run if they are on PATH. Times are medians of runs with a warm file cache.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lint_peers

RAWGUARD = str(Path(sys.executable).with_name("rawguard"))
RAW_RULES = "raw-set-device,raw-get-device,raw-device-count,eager-restore"

SUFFIXES = (".py", ".cu", ".cuh", ".cpp", ".h", ".hpp")

Places = set[tuple[str, int]]


class Run(NamedTuple):
    seconds: float
    mebibytes: float  # of the largest process
    output: str


def timed(command: list[str], folder: Path, repeats: int) -> Run:
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        output = process.stdout.read().decode(errors="replace")
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):
            sys.exit(f"{command} ended with status {process.returncode}")
        runs.append(Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output))
    return Run(statistics.median(run.seconds for run in runs), max(run.mebibytes for run in runs), output)


def accuracy(found: Places, table: Path) -> str:
    rows = [line.split("\t") for line in table.read_text().splitlines()]
    optional = {(row[0], int(row[1])) for row in rows if row[3:] == ["optional"]}
    expected = {(row[0], int(row[1])) for row in rows} - optional
    found = {(os.path.normpath(path), line) for path, line in found} - optional
    cells = []
    for is_python in (False, True):
        ours, wanted = (
            {p for p in places if p[0].endswith((".py", ".pyi")) == is_python} for places in (found, expected)
        )
        hits = len(ours & wanted)
        cells.append(f"{hits / max(len(ours), 1):.0%}, {hits / len(wanted):.0%}")
    return " | ".join(cells)


def from_json(output: str) -> Places:
    return {(finding["path"], finding["line"]) for finding in json.loads(output)}


def compare(corpus: Path, table: Path, scratch: Path) -> float:
    """Print the table, and return grep's time."""
    check = [RAWGUARD, "check", "--format", "json"]
    tools: list[tuple[str, list[str], Callable[[str], Places] | None, int]] = [
        ("grep -rnE", lint_peers.GREP, lint_peers.from_grep, 7),
        ("rawguard, these rules", [*check, "--no-cache", "--select", RAW_RULES], from_json, 7),
        ("rawguard, default rules, cold", [*check, "--no-cache"], None, 1),
        ("rawguard, every rule, cold", [*check, "--select", "all"], None, 1),
        ("rawguard, every rule, warm", [*check, "--select", "all"], None, 5),
    ]
    if shutil.which("ast-grep"):
        tools.append(("ast-grep scan", lint_peers.ast_grep(scratch), lint_peers.from_ast_grep, 3))
    if shutil.which("semgrep"):
        tools.append(("semgrep", lint_peers.semgrep(scratch), lint_peers.from_semgrep, 1))
    timed(lint_peers.GREP, corpus, 1)
    print("| Tool | Seconds | grep = 1 | MiB | C++ precision, recall | Python |\n|---|---|---|---|---|---|")
    unit = 0.0
    for name, command, parse, repeats in tools:
        run = timed(command, corpus, repeats)
        unit = unit or run.seconds
        scores = accuracy(parse(run.output), table) if parse else " | "
        print(
            f"| {name} | {run.seconds:.2f} | {run.seconds / unit:.1f} | {run.mebibytes:.0f} | {scores} |",
            flush=True,
        )
    return unit


def one_file(project: Path, count: int, unit: float) -> None:
    """Time files alone with no cache, as a hook in CI checks them, and hold each against the whole project.

    Half are drawn from all sources, and half from those in which a finding has a place, which take longer.
    """
    check = [RAWGUARD, "check", "--format=json", "--select=all"]
    whole = json.loads(timed(check, project, 1).output)
    places = [{place["path"] for place in (each, *each.get("related", ()))} for each in whole]
    sources = (path.relative_to(project) for path in project.rglob("*") if path.suffix in SUFFIXES)
    rng = random.Random(0)
    for what, names in (("any file", map(str, sources)), ("a file with findings", set().union(*places))):
        runs, differing = {}, 0
        for name in rng.sample(sorted(names), count // 2):
            run = runs[name] = timed([*check, "--no-cache", name], project, 1)
            expected = [each for each, paths in zip(whole, places, strict=True) if name in paths]
            differing += json.loads(run.output) != expected
        median, worst = statistics.median(run.seconds for run in runs.values()), max(runs, key=runs.get)
        print(
            f"{project.name}, {what}, cold, in greps: median {median / unit:.1f}, "
            f"worst {runs[worst].seconds / unit:.1f} ({worst}); "
            f"{max(run.mebibytes for run in runs.values()):.0f} MiB; "
            f"{differing} of {len(runs)} differ from the whole project's findings",
            flush=True,
        )


def start_up(scratch: Path) -> None:
    (scratch / "plain.py").write_text(
        "import os\n\n\ndef size(path):\n    return os.stat(path).st_size\n" * 50
    )
    (scratch / "plain.cpp").write_text(
        "#include <vector>\nint size(std::vector<int> v) { return v.size(); }\n" * 50
    )
    (scratch / "rawguard.toml").write_text('exclude = ["third_party/**"]\n')
    bare = timed([sys.executable, "-c", "pass"], scratch, 41).seconds
    for name in ("plain.py", "plain.cpp"):
        seconds = timed([RAWGUARD, "check", name], scratch, 41).seconds
        print(f"{name}, with a config: {seconds * 1e3:.0f} ms, {seconds / bare:.1f} times python -c pass")


def scaling(scratch: Path) -> None:
    """Every function has findings, so that the rules and the report are timed and not just the filter."""
    units = {
        "cu": "void f@(Tensor x) {\nint s;\ncudaGetDevice(&s);\ncudaSetDevice(1);\ncudaSetDevice(s);\n}\n",
        "py": "def f@(n):\n import cupy\n with cupy.cuda.Device(n):\n  cupy.cuda.runtime.setDevice(n)\n",
    }
    for suffix, unit in units.items():
        for what, shapes in (("files", [(200, 5), (2000, 5)]), ("size", [(1, 1000), (1, 10_000)])):
            seconds = []
            for files, functions in shapes:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                code = "".join(re.sub("@", str(number), unit) for number in range(functions))
                for number in range(files):
                    (folder / f"{number}.{suffix}").write_text(code)
                seconds.append(
                    timed([RAWGUARD, "check", "--jobs=1", "--format=json", "--no-cache"], folder, 3).seconds
                )
            print(f".{suffix}, ten times the {what}: {seconds[1] / seconds[0]:.1f} times the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("expected", type=Path)
    parser.add_argument(
        "--one-file", metavar="PROJECT", help="a folder of the corpus, whose files to check alone"
    )
    parser.add_argument("--files", type=int, default=120, help="how many of them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAWGUARD_CACHE_DIR"] = str(Path(scratch, "cache"))
        unit = compare(options.corpus, options.expected, Path(scratch))
        if options.one_file:
            one_file(options.corpus / options.one_file, options.files, unit)
        start_up(Path(scratch))
        scaling(Path(scratch))


if __name__ == "__main__":
    main()
