"""Holds the Python and C++ checkers to brute force and `numpy.shares_memory`, and counts undecided pairs.

python benchmarks/overlap_agreement.py [PAIRS [PROCESSES]]
"""

import collections
import functools
import multiprocessing
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.overlap import answers, layouts

BATCH = 10_000


def small_views(program, seed):
    generator = random.Random(seed)
    pairs = [layouts.random_pair(generator) for _ in range(BATCH)]
    counts = collections.Counter()
    every = zip(pairs, answers.python_answers(pairs), answers.cpp_answers(program, pairs), strict=True)
    for (a, b), python, cpp in every:
        kind, internal = answers.truth(a, b)  # raises if NumPy disagrees
        counts.update(["pairs", kind, *["first overlaps itself"] * internal])
        counts["wrong in Python"] += not answers.is_right(python, a, b, kind, internal)
        counts["wrong in C++"] += not answers.is_right(cpp, a, b, kind, internal)
    return counts


def large_slices(program, reshaped, seed):
    """Views of about 2^26 elements are beyond brute force, so count verdicts and test the witnesses."""
    generator = random.Random(seed)
    pairs = []
    for _ in range(BATCH // 10):
        shape, step = layouts.random_shape(generator, 2**26), generator.choice((4, 64))
        shapes = shape, layouts.random_shape(generator, 2**26) if reshaped else shape
        pairs.append([layouts.random_slice(generator, shape, 4, step)[0] for shape in shapes])
    counts = collections.Counter({"UNKNOWN": 0})
    every = zip(pairs, answers.python_answers(pairs), answers.cpp_answers(program, pairs), strict=True)
    for (a, b), python, cpp in every:
        counts.update(["pairs", python.kind])
        counts["languages differ"] += python != cpp
        counts["false witness"] += python.kind == "PARTIAL" and not layouts.collide(
            a, python.witness[0], b, python.witness[1]
        )
    return counts


def main(pairs=1_000_000, processes=None):
    failures = 0
    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(processes) as pool:
        program = answers.build_cpp(folder, "-O2")
        for title, work, batches in (
            ("small views", functools.partial(small_views, program), pairs // BATCH),
            ("slices of one array", functools.partial(large_slices, program, False), pairs // BATCH // 5),
            ("slices of two reshapes", functools.partial(large_slices, program, True), pairs // BATCH // 5),
        ):
            total = collections.Counter()
            for counts in pool.imap_unordered(work, range(max(1, batches))):
                total.update(counts)
            print(
                f"{title}: " + ", ".join(f"{name} {count:,}" for name, count in sorted(total.items())),
                flush=True,
            )
            failures += sum(
                total[name]
                for name in ("wrong in Python", "wrong in C++", "languages differ", "false witness")
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
