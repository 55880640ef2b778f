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


PROFILED = """\
import torch, triton, triton.language as tl
from torch.profiler import ProfilerActivity, profile
@triton.jit
def double(x):
    tl.store(x + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) * 2)
x, graph = torch.ones(32, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.add_(1)
for _ in range(3):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as recorded:
        graph.replay(), x.cumsum(0)
    assert any("scan" in event.name.lower() for event in recorded.events())
graph.replay()
with torch.accelerator.device_index(0):
    assert torch.ones(1, device="cuda").device.index == 0
double[(1,)](x)
"""


def test_the_profiler_records_kernels_and_the_checks_resume_after_it(tmp_path):
    (tmp_path / "profiled.py").write_text(PROFILED)
    result = python(*RUN, "--elsewhere", "--format=json", tmp_path / "profiled.py", status=1)
    assert [(row["line"], row["rule"]) for row in json.loads(result.stdout)] == [(16, "wrong-device")]
    assert "not checked while PyTorch's profiler ran" in result.stderr and "error: " not in result.stderr


def test_a_child_that_first_imports_the_wrappers_after_the_fork_knows_that_cuda_had_started():
    source = (
        "import ctypes, os, sys\n"
        "driver = ctypes.CDLL('libcuda.so.1')\n"
        "for is_started in (False, True):\n"
        "    if not os.fork():\n"
        "        from rawguard.runtime import is_fork_safe\n"
        "        os._exit(is_fork_safe() == is_started)\n"
        "    assert os.wait()[1] == 0, is_started\n"
        "    driver.cuInit(0)\n"
    )
    python("-c", source, status=0)
