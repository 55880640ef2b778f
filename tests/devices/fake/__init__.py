"""A simulated machine with several GPUs: a driver, NVML, CUPTI and a CUDA runtime, built on first use.

    machine = fake.machine()
    machine.python("from simulated import *; runtime.cudaSetDevice(1); assert contexts() == [1]")
    machine.run([machine.compile(source_file, runtime=True)], FAKE_GPUS=2)

The C files list their FAKE_* settings. `simulated.py` and `launching.py` are for scripts on the machine.
"""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

import rawguard

SOURCES = Path(__file__).parent
WARNINGS = ("-Wall", "-Wextra", "-Werror")
_NOT_INHERITED = (
    "CUDA_VISIBLE_DEVICES",
    "LOCAL_RANK",
    "RAWGUARD_RUN",
    "RAWGUARD_TEST",
    "ASAN_OPTIONS",
    "LD_PRELOAD",
    "PYTHONWARNINGS",
)


@dataclass(frozen=True)
class Machine:
    libraries: Path

    def environment(self, **settings):
        """For a process on this machine. A setting of None is left unset."""
        variables = {
            **{name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
            "LD_LIBRARY_PATH": self.libraries,
            "PYTHONPATH": f"{self.libraries}:{Path(rawguard.__file__).parents[1]}",
            "RAWGUARD_CACHE_DIR": self.libraries.parent / "cache",
            "RAWGUARD_CUPTI": self.libraries / "libcupti.so.12",
            **settings,
        }
        return {name: str(value) for name, value in variables.items() if value is not None}

    def run(self, command, *, status=0, cwd=None, stdin=None, **settings):
        """Run a command, check its exit status unless that is None, and return the finished process."""
        result = subprocess.run(
            [str(word) for word in command],
            env=self.environment(**settings),
            cwd=cwd,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert status in (None, result.returncode), (
            f"status {result.returncode}\n{result.stdout}{result.stderr}"
        )
        return result

    def python(self, code, **options):
        return self.run([sys.executable, "-c", textwrap.dedent(code)], **options)

    def compile(self, source, *flags, runtime=False, output=None):
        """Build C++ with rawguard's headers. `runtime` adds the fake <cuda_runtime.h> and its library."""
        output = output or Path(source).with_suffix(".bin")
        command = ["g++", "-std=c++17", *WARNINGS, "-I", rawguard.get_include(), "-x", "c++", source, *flags]
        if runtime:
            command += [
                "-I",
                SOURCES / "include",
                "-L",
                self.libraries,
                "-l:libcudart.so.12",
                "-l:libcuda.so.1",
            ]
        build([*command, "-o", output, "-ldl"])
        return output


def build(command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@functools.cache
def machine():
    # In a folder of this name, `simulated` counts as an installed library under `rawguard run`.
    folder = Path(tempfile.mkdtemp(prefix="fake-cuda-"), "site-packages")
    folder.mkdir()
    atexit.register(shutil.rmtree, folder.parent)

    def library(source, name, *flags):
        shared = ["-shared", "-fPIC", f"-Wl,-soname,{name},-Bsymbolic-functions", "-pthread"]
        build(["gcc", *WARNINGS, *shared, SOURCES / source, "-o", folder / name, "-L", folder, *flags])

    library("driver.c", "libcuda.so.1", "-ldl")
    (folder / "libcuda.so.1").rename(folder / "libcuda.so.570.86.15")
    (folder / "libcuda.so.1").symlink_to("libcuda.so.570.86.15")
    library("nvml.c", "libnvidia-ml.so.1")
    library("cupti.c", "libcupti.so.12", "-l:libcuda.so.1")
    library("runtime.c", "libcudart.so.12", "-l:libcuda.so.1")
    library("runtime.c", "libcudart.so.13", "-l:libcuda.so.1", "-DVERSION=13000")
    library("runtime.c", "libcupy_runtime.so", "-l:libcuda.so.1")  # CuPy links a runtime of its own.
    library("c10_cuda.c", "libc10_cuda.so", "-l:libcudart.so.12", "-l:libcuda.so.1")
    library("torch_cuda.c", "libtorch_cuda.so")
    for name in ("simulated.py", "launching.py"):
        shutil.copy(SOURCES / name, folder)
    return Machine(folder)
