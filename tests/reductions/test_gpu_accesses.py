"""No stray access and no race in shared memory, where compute-sanitizer works."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"),
]


def sanitize(tool, workload):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no"]
    command += [sys.executable, "-m", "tests.reductions.sanitized", workload]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    return done.returncode, done.stdout + done.stderr


def test_memcheck_and_racecheck_are_clean_and_would_see_an_overrun():
    clean = {"memcheck": "SUMMARY: 0 errors", "racecheck": "SUMMARY: 0 hazards"}
    runs = [(tool, dtype) for tool in clean for dtype in ("int8", "float16", "float32", "float64")]
    with ThreadPoolExecutor() as pool:
        (status, output), *outcomes = pool.map(lambda run: sanitize(*run), [("memcheck", "overrun"), *runs])
    if "Device not supported" in output:
        pytest.skip("compute-sanitizer does not support this machine")
    assert status != 0 and "Invalid __global__ read" in output, output[:3000]
    for (tool, dtype), (status, output) in zip(runs, outcomes, strict=True):
        assert status == 0 and clean[tool] in output, f"{tool}, {dtype}: {output[:3000]}"
