"""The overlap group of `rawguard run`, on unchanged programs."""

import importlib.util
import json
import re
import subprocess
import sys

import pytest

from tests.overlap.answers import HERE

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
needs_cupy = pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy")
ON_GPU = [pytest.mark.gpu, needs_torch]


def run(program, *arguments, watched=True, select="overlap"):
    watcher = ["-m", "rawguard", "run", "--select", select] if watched else []
    command = [sys.executable, *watcher, HERE / "programs" / program, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in ran.stderr and "rawguard: cannot" not in ran.stderr, ran.stderr
    return ran


def marked_lines(program):
    lines = (HERE / "programs" / program).read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith("# fault")]


def reports(ran):
    return re.findall(r"^rawguard: (.*):(\d+): error\[([\w-]+)\]", ran.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("torch-cpu", marks=needs_torch),
        pytest.param("torch-cuda", marks=ON_GPU),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ],
)
def test_reports_each_fault_and_nothing_harmless(target):
    ran = run("operations.py", target)
    cases = json.loads(ran.stdout)
    silent_faults = {case["title"] for case in cases if case["is_fault"] and case["result"] != "raises"}
    assert {title for title, _, _ in reports(ran)} == silent_faults
    assert ran.returncode == 1
    assert [case for case in cases if case["is_fault"] and not case["refused"]] == []
    # The table is itself held to what the library computes. A race can come out right by luck.
    assert [case for case in cases if not case["is_fault"] and case["result"] != "right"] == []
    assert sum(case["result"] == "wrong" for case in cases) > 0.6 * len(silent_faults)


@pytest.mark.slow
@needs_torch
def test_names_the_line_wherever_pytorch_is_called():
    ran = run("contexts.py")
    path = HERE / "programs" / "contexts.py"
    marked = marked_lines(path.name)
    assert sorted((file, int(line)) for file, line, _ in reports(ran)) == [(str(path), n) for n in marked]
    assert "torch.ops.contexts.scale: result overlaps source: result[" in ran.stderr
    assert "TracerWarning" not in ran.stderr and ran.stderr.count("under torch.compile is not checked") == 1
    assert "error[broadcast-output]: torch.ops.contexts.swap: only overlaps itself" in ran.stderr


@needs_torch
def test_writes_that_one_call_does_not_settle():
    ran = run("subtle_writes.py")
    assert sorted(int(line) for _, line, _ in reports(ran)) == marked_lines("subtle_writes.py")
    assert "target[1, 0] and value[1, 0] share memory" in ran.stderr  # an element that the indices do pick


@pytest.mark.slow
@needs_torch
def test_transforms_give_the_same_graphs_and_results():
    plain, watched = (run("transforms.py", watched=watched) for watched in (False, True))
    assert (watched.returncode, reports(watched)) == (0, [])
    assert json.loads(watched.stdout) == json.loads(plain.stdout)


@pytest.mark.slow
@needs_torch
def test_warnings_and_tracebacks_keep_their_places():
    plain, watched = (run("complaints.py", watched=watched) for watched in (False, True))
    assert json.loads(watched.stdout) == json.loads(plain.stdout)
    assert len(json.loads(plain.stdout)["warnings"]) == 5


def test_a_pytorch_that_is_too_old_fails_the_run(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.3.1+cu121'")
    command = [sys.executable, "-m", "rawguard", "run", "-c", "import torch; print('ran')"]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert ran.returncode and ran.stdout == "ran\n" and "2.4 or later is needed" in ran.stderr, ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param("", marks=needs_torch),
        pytest.param("--device cuda --compile aot_eager", marks=ON_GPU),
        pytest.param("--device cuda", marks=ON_GPU),
    ],
)
def test_training_is_unchanged(arguments):
    plain, watched = (run("train.py", *arguments.split(), watched=watched) for watched in (False, True))
    assert (watched.returncode, reports(watched)) == (0, [])
    plain, watched = (json.loads(ran.stdout) | {"step": None} for ran in (plain, watched))
    assert watched == plain
    assert plain["losses"][-1] < plain["losses"][0] and plain["graphs"] == ("compile" in arguments)


@needs_cupy
def test_cupy_looks_the_same():
    assert run("cupy_surface.py").returncode == 0


@needs_cupy
def test_cupy_verdicts_with_no_gpu():
    ran = run("cupy_verdicts.py")
    assert [int(line) for _, line, _ in reports(ran)] == marked_lines("cupy_verdicts.py")


@pytest.mark.gpu
def test_cupy_computes_the_same():
    plain, watched = (run("cupy_surface.py", "compute", watched=watched) for watched in (False, True))
    assert (watched.returncode, watched.stdout) == (0, plain.stdout)
