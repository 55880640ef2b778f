"""Every fix on a copy of a corpus, then every rule on seeded damage to the corpus's CUDA files.

python benchmarks/lint_robustness.py CORPUS [--mutants N] [--seed N]
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import tree_sitter_cpp
from tree_sitter import Language, Parser

CHECK = [sys.executable, "-m", "rawguard", "check", "--select", "all"]
FIX = [*CHECK, "--fix", "--unsafe-fixes", "--statistics"]
SIGNS_OF_WORK = (b"<<<", b"etDevice", b"Guard", b"RawKernel", b"triton.jit", b"out=", b"torch.cuda.")
BATCH = 50
SECONDS_FOR_A_BATCH = 120


def contents(folder: Path) -> dict[Path, bytes]:
    return {
        path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()
    }


def syntax_errors(path: Path, data: bytes) -> int:
    """By CPython, or by tree-sitter on the whole unprepared file, which the linter itself never parses."""
    if path.suffix in (".py", ".pyi"):
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(data, path, "exec")
        except SyntaxError:
            return 1
        return 0
    tree = str(Parser(Language(tree_sitter_cpp.language())).parse(data).root_node)
    return tree.count("(ERROR") + tree.count("(MISSING")


def fix_everything(corpus: Path, before: dict[Path, bytes], scratch: Path) -> bool:
    copy = shutil.copytree(corpus, scratch / "corpus")
    statuses = [subprocess.run(FIX, cwd=copy).returncode]
    once = contents(copy)
    statuses.append(subprocess.run(FIX, cwd=copy, capture_output=True).returncode)
    unstable = [str(path) for path, data in contents(copy).items() if once[path] != data]
    changed = [path for path in before if before[path] != once[path]]
    broken = [str(p) for p in changed if syntax_errors(p, once[p]) > syntax_errors(p, before[p])]
    print(f"{len(changed)} files fixed; gained a syntax error: {broken}; changed by a second run: {unstable}")
    return max(statuses) < 2 and not broken and not unstable


def damaged(data: bytes, rng: random.Random) -> bytes:
    at, kind = rng.randrange(len(data)), rng.randrange(4)
    if kind == 0:
        return data[:at]
    if kind == 1:
        flipped = bytearray(data)
        for _ in range(rng.choice([1, 10, 200])):
            flipped[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        return bytes(flipped)
    if kind == 2:
        return data[:at] + data[at + rng.randint(1, 300) :]
    opening, closing = rng.choice(
        [(b"(", b")"), (b"{", b"}"), (b"[", b"]"), (b"a<", b">"), (b"x+", b""), (b".a", b"")]
    )
    depth = rng.choice([100, 900, 20_000])
    return data[:at] + opening * depth + rng.choice([closing, b""]) * depth + data[at:]


def check_mutants(files: dict[Path, bytes], count: int, rng: random.Random, scratch: Path) -> bool:
    originals = [(path, data) for path, data in files.items() if any(sign in data for sign in SIGNS_OF_WORK)]
    refused, faults, slowest = 0, [], 0.0
    for batch in range(count // BATCH):
        folder = scratch / str(batch)
        folder.mkdir()
        for number, (path, data) in enumerate(rng.sample(originals, BATCH)):
            (folder / f"m{number}_{path.name}").write_bytes(damaged(data, rng))
        start = time.perf_counter()
        done = subprocess.run(FIX, cwd=folder, capture_output=True, text=True, timeout=SECONDS_FOR_A_BATCH)
        slowest = max(slowest, time.perf_counter() - start)
        errors = [line for line in done.stderr.splitlines() if line.startswith(("error", "Traceback"))]
        refused += sum("than the limit" in line for line in errors)
        faults += [f"batch {batch}: {line}" for line in errors if "than the limit" not in line]
        if done.returncode not in (0, 1, 2):
            faults.append(f"batch {batch}: status {done.returncode}")
    print(f"{count} mutants: {refused} too deep, {len(faults)} faults; slowest {BATCH}: {slowest:.1f} s")
    print(*faults, sep="\n")
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--mutants", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    files = contents(options.corpus)
    with tempfile.TemporaryDirectory() as scratch:
        is_sound = fix_everything(options.corpus, files, Path(scratch))
        return not (
            check_mutants(files, options.mutants, random.Random(options.seed), Path(scratch)) and is_sound
        )


if __name__ == "__main__":
    sys.exit(main())
