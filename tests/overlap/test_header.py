"""overlap.h with each compiler and each kind of tensor."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

import rawguard
from tests.overlap.answers import CXX_FLAGS, HERE

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def build_and_run(command, tmp_path):
    built = subprocess.run(
        [*command, "-o", tmp_path / "program"], capture_output=True, text=True, check=False
    )
    assert (built.returncode, built.stderr) == (0, "")
    subprocess.run([tmp_path / "program"], check=True)


def test_plain_tensors(tmp_path):
    overflow_traps = ["-fsanitize=signed-integer-overflow", "-fsanitize-undefined-trap-on-error"]
    build_and_run(["g++", *CXX_FLAGS, *overflow_traps, "-fno-rtti", HERE / "tensors.cpp"], tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_plain_tensors_with_nvcc(tmp_path):
    flags = ["-std=c++17", "-x", "cu", "-Xcompiler", "-Wall,-Wextra", "-I", rawguard.get_include()]
    built = subprocess.run(
        ["nvcc", *flags, "-c", HERE / "tensors.cpp", "-o", tmp_path / "o"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (built.returncode, built.stderr) == (0, "")


@pytest.mark.slow
def test_pytorch_tensors(tmp_path):
    spec = importlib.util.find_spec("torch")
    if spec is None:
        pytest.skip("needs PyTorch")
    torch = Path(spec.origin).parent
    flags = ["-std=c++20", "-Wall", "-Wextra", "-I", rawguard.get_include(), "-isystem", torch / "include"]
    libraries = ["-L", torch / "lib", f"-Wl,-rpath,{torch / 'lib'}", "-ltorch_cpu", "-lc10"]
    build_and_run(["g++", *flags, HERE / "torch_tensors.cpp", *libraries], tmp_path)


def test_a_raw_pointer_is_refused_with_the_cure():
    source = "#include <rawguard/overlap.h>\nvoid f(float* p) { rawguard::assert_no_internal_overlap(p); }"
    command = ["g++", *CXX_FLAGS, "-fsyntax-only", "-x", "c++", "-"]
    built = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert built.returncode != 0 and "For a raw pointer: rawguard::View{" in built.stderr


def test_beside_the_other_headers_and_without_exceptions(tmp_path):
    source = tmp_path / "all.cpp"
    source.write_text(
        "#include <rawguard/device.h>\n#include <rawguard/overlap.h>\n"
        "int main() { char c[2]; rawguard::View v{c, {2}, {1}, 1}; rawguard::assert_no_overlap(v, v); }"
    )
    flags = ["-std=c++17", "-fno-exceptions", "-I", rawguard.get_include()]
    subprocess.run(["g++", *flags, source, "-ldl", "-o", tmp_path / "all"], check=True)
    ran = subprocess.run([tmp_path / "all"], capture_output=True, text=True, check=False)
    assert ran.returncode != 0 and "out is the same memory as x" in ran.stderr
