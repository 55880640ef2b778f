"""Whatever built or ran before a fix does after it, and does the same if the fix was safe."""

import subprocess
import sys
from collections import Counter

import pytest

import rawguard
from tests.devices import fake
from tests.lint.surroundings import SEEDS, Deck, cpp, guards, python

RAW_RULES = ("--select", "raw-set-device,raw-get-device,raw-device-count,eager-restore")
# The declarations of PyTorch's header, which takes seconds to compile and needs the whole toolkit.
C10_HEADER = """
    #pragma once
    #include <cuda_runtime.h>
    namespace std { class mutex; template <class Each> int count(Each); }
    namespace c10::cuda {
    cudaError_t GetDeviceCount(int*), GetDevice(signed char*), SetDevice(signed char, bool = false), MaybeSetDevice(signed char);
    }
"""


def compile_cpp(path, *flags):
    done = subprocess.run(["g++", "-std=c++17", "-w", path, *map(str, flags)], capture_output=True, text=True)
    assert done.returncode == 0, f"{path.read_text()}\n{done.stderr[:3000]}"


def fixed_versions(project, name, code, wrappers):
    """Yield whether the fixes were safe each time that they change the file."""
    for flags in ((), ("--unsafe-fixes",)):
        before, code = code, project.fixed(name, code, *RAW_RULES, "--wrappers", wrappers, *flags)
        if code != before:
            yield not flags


@pytest.mark.parametrize("seed", SEEDS)
def test_cpp(project, seed):
    machine, deck, changes = fake.machine(), Deck(seed), Counter()
    for name, text in {**cpp.HEADERS, "c10/cuda/CUDAFunctions.h": C10_HEADER}.items():
        project.write(f"include/{name}", text)
    own, ours = ("-I", project.root / "include"), ("-I", rawguard.get_include())
    cuda = (*own, *ours, "-DWITH_CUDA", "-I", fake.SOURCES / "include")

    def output(path):
        compile_cpp(path, *cuda, "-L", machine.libraries, "-l:libcudart.so.12", "-l:libcuda.so.1", "-ldl")
        return machine.run(["./a.out"], FAKE_GPUS=3).stdout

    for _ in range(20):
        code = cpp.program(deck).encode()
        path = project.write("a.cpp", code)
        expected = output(path)
        assert expected
        for wrappers in ("rawguard", "c10"):
            for is_safe in fixed_versions(project, "a.cpp", code, wrappers):
                changes[wrappers, is_safe] += 1
                if is_safe and wrappers == "rawguard":
                    assert output(path) == expected, path.read_text()
                else:
                    compile_cpp(path, *cuda, "-fsyntax-only")
                if b"WITH_CUDA" in code or b"HAS_GPU" in code:
                    # After an unsafe fix, a build without CUDA may need the path of rawguard's header.
                    compile_cpp(path, *own, *(() if is_safe else ours), "-fsyntax-only")
    assert changes["rawguard", True] >= 3
    assert len(changes) == 4


@pytest.mark.parametrize("seed", SEEDS)
def test_python(project, seed):
    machine, deck, changes = fake.machine(), Deck(seed), Counter()
    for name, text in python.MODULES.items():
        project.write(name, text)

    def output(path):
        done = machine.run([sys.executable, path], status=None, FAKE_GPUS=3)
        assert done.returncode == 0, f"{path.read_text()}\n{done.stderr}"
        return done.stdout

    for _ in range(30):
        code, meets_error = python.program(deck)
        path = project.write("a.py", code.encode())
        expected = output(path)
        for is_safe in fixed_versions(project, "a.py", code.encode(), "rawguard"):
            changes[is_safe] += 1
            assert path.read_text().count("# noted") == code.count("# noted")
            if is_safe:
                assert output(path) == expected, path.read_text()
            elif not meets_error:
                output(path)
    assert min(changes[True], changes[False]) >= 5


def fixed_rules(project, name, code):
    """Apply every fix, and return the rules that had one."""
    project.write(name, code.encode())
    rules = {finding["rule"] for finding in project.findings(name) if finding["fix"]}
    project.fixed(name, code.encode(), "--unsafe-fixes")
    return rules


@pytest.mark.parametrize("seed", SEEDS)
def test_guards_in_cpp(project, seed):
    deck, rules = Deck(seed), set()
    project.write("pyproject.toml", '[tool.rawguard]\nexclude = ["include", "cuda", "plain.cpp"]')
    project.write("cuda/cuda_runtime.h", f"#pragma once\n{guards.RUNTIME_HEADER}")
    for name, text in guards.HEADERS.items():
        project.write(f"include/{name}", f"#pragma once\n{text}")

    def assert_compiles(code):
        path = project.write("plain.cpp", guards.as_plain_cpp(code).encode())
        for flags in (("-DWITH_CUDA", "-Icuda"), ("-DWITH_CUDA", "-Icuda", "-DOTHER")):
            compile_cpp(path, "-fsyntax-only", "-Iinclude", *flags)
        if "WITH_CUDA" in code:
            compile_cpp(path, "-fsyntax-only", "-Iinclude")

    for _ in range(30):
        code = guards.cpp_program(deck)
        assert_compiles(code)
        rules |= fixed_rules(project, "a.cpp", code)
        assert_compiles((project.root / "a.cpp").read_text())
    assert rules == {
        "unguarded-launch",
        "late-guard",
        "discarded-guard",
        "default-stream",
        "unchecked-output",
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_guards_in_python(project, seed):
    deck, rules = Deck(seed), set()
    project.write("pyproject.toml", "")
    project.write("library/__init__.py", "")
    for name, text in guards.MODULES.items():
        project.write(f"stand_ins/{name}", text)
    calls = "sys.path[:0] = '.', 'stand_ins'; import torch; from library.ops import *; op0(torch.Tensor()); op1(torch.Tensor())"

    def output():
        done = subprocess.run(
            [sys.executable, "-BS", "-c", f"import sys; {calls}"], capture_output=True, text=True
        )
        assert done.returncode == 0, f"{path.read_text()}\n{done.stderr}"
        return done.stdout, path.read_text().count("# noted")

    for _ in range(30):
        code = guards.python_program(deck)
        path = project.write("library/ops.py", code.encode())
        expected = output()
        rules |= fixed_rules(project, "library/ops.py", code)
        assert output() == expected, path.read_text()
    assert rules == {"unguarded-launch", "late-guard", "import-time-cuda"}
