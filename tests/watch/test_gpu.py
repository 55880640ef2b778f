"""`--second-gpu` and `--elsewhere` with the real driver, PyTorch and Triton. One GPU is enough."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.devices import fake
from tests.devices.watched import marked, reported

pytestmark = pytest.mark.gpu
PROGRAMS = Path(__file__).with_name("on_gpu")
RUN = ("-m", "rawguard", "run")


def python(*words, status):
    result = subprocess.run(
        [sys.executable, *words], capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("watcher", [(), (*RUN, "--elsewhere")], ids=["unwatched", "elsewhere"])
def test_correct_code_passes(watcher):
    python(*watcher, "-m", "pytest", "-q", "--tb=short", "--noconftest", PROGRAMS / "correct.py", status=0)


@pytest.mark.parametrize(
    ("runtime", "is_expandable"), [("shared", False), ("static", False), ("shared", True)]
)
def test_each_fault_is_found_on_its_line(tmp_path, monkeypatch, runtime, is_expandable):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{is_expandable}")
    library, script = tmp_path / "kernels.so", PROGRAMS / "faulty.py"
    flags = ("-arch=native", "-shared", "-Xcompiler=-fPIC", f"-cudart={runtime}")
    fake.build(["nvcc", *flags, PROGRAMS / "kernels.cu", "-o", library])
    result = python(*RUN, "--elsewhere", "--format=json", script, library, status=1)
    assert "Traceback" not in result.stderr and "moved nothing" not in result.stderr, result.stderr
    marks = [re.search(r"  # (\S+): (.*)", line) for line in script.read_text().splitlines()]
    expected = [(number, *mark.groups()) for number, mark in enumerate(marks, 1) if mark]
    found = json.loads(result.stdout)
    assert [(row["line"], row["rule"]) for row in found] == [row[:2] for row in expected], result.stderr
    for row, (*_, words) in zip(found, expected, strict=True):
        assert words in row["message"]


def test_a_ranks_stray_context():
    source = (
        "import threading, torch\n"
        "torch.cuda.set_device(1)  # context 1\n"
        "torch.ones(1, device='cuda').sum().item()\n"
        "threading.Thread(target=lambda: torch.ones(1, device='cuda')).start()  # stray 0\n"
    )
    result = python(*RUN, "--second-gpu", "--allow-device=1", "-c", source, status=1)
    assert reported(result.stderr) == marked(source)
