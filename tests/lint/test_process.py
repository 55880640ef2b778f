"""The linter as a process: start-up, terminals, signals and pipes."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECK = [sys.executable, "-m", "rawguard", "check"]
CALL = "void f() { cudaSetDevice(1); }\n"


@pytest.fixture
def long_run(project):
    first = project.write("0.cu", CALL * 100)
    for number in range(1, 4000):
        os.link(first, f"{number}.cu")


def test_a_file_with_no_cuda_imports_no_parser(project):
    project.write("a.py", "import os\nwith open('a') as file:\n    print(file.read()[1:])\n")
    project.write("a.cpp", "#include <iostream>\nint main() { std::cout << 1; }\n")
    result = subprocess.run([sys.executable, "-X", "importtime", *CHECK[1:]], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "rawguard.cli" in imported) == (0, True)
    assert not imported & {"tree_sitter", "libcst", "dataclasses", "multiprocessing", "rawguard.runtime"}


@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly(project):
    project.write("a.cu", CALL * 2000)
    unfolded = [*CHECK, "--format", "concise"]  # It has to print more than a pipe holds.
    with subprocess.Popen(unfolded, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", "--output-file /dev/full"])
@pytest.mark.parametrize("arguments", ["", "--format sarif", "--diff --wrappers rawguard"])
def test_output_that_cannot_be_written_is_an_error(project, arguments, redirection):
    project.write("a.cu", CALL)
    command = f"{shlex.join(CHECK)} {arguments} {redirection}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("error: cannot write")


def test_with_standard_error_closed_the_output_is_whole_and_alone(project):
    project.write("a.cu", CALL)
    result = subprocess.run(f"{shlex.join(CHECK)} 2>&-", shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, project.run("check").out)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_long_run_shows_progress_and_ends_quietly_on_ctrl_c(long_run, jobs):
    terminal, child_end = pty.openpty()
    options = {"stdout": subprocess.PIPE, "stderr": child_end, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([*CHECK, "--jobs", jobs], start_new_session=True, **options) as process:
        shown = os.read(terminal, 1000)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 130)
    os.write(child_end, b"end")
    while not shown.endswith(b"end"):
        shown += os.read(terminal, 10_000)
    assert b"of 4,000 files" in shown
    assert shown.endswith(b"\r\x1b[Kend")
    assert b"\n" not in shown
    os.close(terminal)
    os.close(child_end)


@pytest.mark.slow
def test_a_kill_during_fixing_leaves_each_file_old_or_new(project):
    old = CALL + "// padding\n" * 5000
    new = project.fixed("0.cu", old, "--unsafe-fixes", "--wrappers", "rawguard")
    paths = [project.write(f"{number:03}.cpp", old) for number in range(100)]
    with subprocess.Popen([*CHECK, "--fix", "--unsafe-fixes", "--wrappers", "rawguard"]) as process:
        while paths[5].read_text() == old and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    contents = {path.read_text() for path in paths}
    assert new in contents
    assert contents <= {old, new}


def test_a_worker_that_dies_is_an_error(long_run):
    with subprocess.Popen([*CHECK, "--jobs", "2"], stderr=subprocess.PIPE, text=True) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while not (workers := children.read_text().split()):
            time.sleep(0.01)
        os.kill(int(workers[0]), signal.SIGKILL)
        assert process.wait(timeout=60) == 2
        assert "a worker process died" in process.stderr.read()
