"""signature.h, in one program and across real shared libraries."""

import shutil
import subprocess
from pathlib import Path

import pytest

import rawguard

SOURCES = Path(__file__).parent / "cpp"
INCLUDE = f"-I{rawguard.get_include()}"
STRICT = ("-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", INCLUDE)
ISOLATED = ("-fvisibility=hidden", "-fvisibility-inlines-hidden", "-fno-rtti")

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_one_program(tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    output_of(compiler, *STRICT, SOURCES / "table.cpp", "-o", tmp_path / "table")
    assert output_of(tmp_path / "table") == ""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """The second library is built by another compiler where there is one."""
    folder = tmp_path_factory.mktemp("libraries")
    for version, compiler in ((1, "g++"), (2, shutil.which("clang++") or "g++")):
        flags = (*STRICT, *ISOLATED, "-shared", "-fPIC", f"-DVERSION={version}")
        output_of(compiler, *flags, SOURCES / "plugin.cpp", "-o", folder / f"{version}.so")
    output_of("g++", *STRICT, *ISOLATED, SOURCES / "host.cpp", "-ldl", "-o", folder / "host")
    return lambda name, first, action, second: output_of(
        folder / "host", name, folder / f"{first}.so", action, folder / f"{second}.so"
    )


@pytest.mark.parametrize("action", ["call", "add"])
def test_libraries_that_agree(host, action):
    assert host("total", 1, action, 2) == host("total", 2, action, 1) == "42"


@pytest.mark.parametrize("action", ["call", "add"])
@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("scale", ["void(float*, int) at one.cpp:10", "void(double*, int) at "]),
        ("configure", ["Settings has 4 bytes aligned to 4 in the first, and 8 bytes"]),
        ("hide", ["Private names two types"]),
    ],
)
def test_libraries_that_differ(host, action, name, parts):
    assert host(name, 1, action, 1) == "0"
    error = host(name, 1, action, 2)
    assert all(part in error for part in parts), error


def test_two_signatures_show_both_places(host):
    error = host("scale", 1, "add", 2)
    assert "two signatures" in error and "one.cpp:10" in error and "two.cpp:20" in error


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    ("arguments", "result"), [((), ""), pytest.param(("launch",), " 2.5", marks=pytest.mark.gpu)]
)
def test_global_functions(tmp_path, arguments, result):
    flags = ("-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror", INCLUDE)
    output_of("nvcc", *flags, SOURCES / "launch.cu", "-o", tmp_path / "launch")
    assert output_of(tmp_path / "launch", *arguments) == "void(float*, float)" + result
