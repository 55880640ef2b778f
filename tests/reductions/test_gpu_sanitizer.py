"""No stray access and no race in shared memory, where compute-sanitizer works."""

import shutil
import subprocess
import sys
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
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not support this machine")
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("tool", "clean"), [("memcheck", "SUMMARY: 0 errors"), ("racecheck", "SUMMARY: 0 hazards")]
)
def test_clean(tool, clean, dtype):
    status, output = sanitize(tool, dtype)
    assert status == 0 and clean in output, output[:3000]


def test_an_overrun_would_be_seen():
    status, output = sanitize("memcheck", "overrun")
    assert status != 0 and "Invalid __global__ read" in output, output[:3000]
