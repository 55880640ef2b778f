"""Whatever built or ran before a fix does after it. It does the same if the fix was safe, or cured a guard or a stream."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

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


@pytest.mark.slow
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


@pytest.mark.slow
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


GUARD_RULES = ("--select", "unguarded-launch,default-stream,late-guard,discarded-guard")


def fix_everything(project, name, code):
    """Return the fixed code, the rules that had a fix, and the functions that still have a fault."""
    project.write(name, code.encode())
    before = project.findings(name)
    result = project.run("check", "--fix", "--unsafe-fixes", name)
    fixed = (project.root / name).read_text()
    # Only an excused launch may hold a fix back, since the work around it would have to move with it.
    held_back = [line for line in result.err.splitlines() if line.startswith("not fixed")]
    assert len(held_back) <= code.count("ignore[default-stream]"), f"{fixed}\n{result.err}"
    assert all("must move with it" in line for line in held_back), f"{fixed}\n{result.err}"
    assert project.fixed(name, fixed.encode(), "--unsafe-fixes") == fixed.encode()
    assert not Counter(each["rule"] for each in project.findings(name)) - Counter(
        each["rule"] for each in before
    )
    lines = fixed.splitlines()
    faults = [each["line"] for each in project.findings(*GUARD_RULES, name)]
    faults += (number for number, line in enumerate(lines, 1) if "rawguard: ignore" in line)
    left = {re.findall(r"(?://|#) (op\d)", "\n".join(lines[:line]))[-1] for line in faults}
    return fixed, {finding["rule"] for finding in before if finding["fix"]}, left


def assert_cured(before, after, left, cured, code):
    """Each argument has a function's output at home, abroad, and with its tensors on the host.

    At home the current device is the tensors' and the current stream is the default one, so the faults do not show.
    """
    for name, at_home in before["home"].items():
        assert after["home"][name] == at_home, code
        assert after["host"].get(name) == before["host"].get(name), code
        if name not in left:
            assert after["abroad"][name] == at_home, code
            cured[before["abroad"][name] != at_home] += 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_guards_and_streams_in_cpp(project, seed):
    machine, deck, rules, cured = fake.machine(), Deck(seed), set(), Counter()
    project.write("pyproject.toml", '[tool.rawguard]\nexclude = ["include", "cuda", "plain.cpp"]')
    project.write("cuda/cuda_runtime.h", f"#pragma once\n{guards.RUNTIME_HEADER}")
    for name, text in guards.HEADERS.items():
        project.write(f"include/{name}", f"#pragma once\n{text}")
    cuda, libraries = (
        ("-Iinclude", "-DWITH_CUDA", "-Icuda"),
        ("-L", machine.libraries, "-l:libcudart.so.12", "-l:libcuda.so.1"),
    )

    def outputs(code):
        path = project.write("plain.cpp", (guards.as_plain_cpp(code) + guards.MAIN).encode())
        compile_cpp(path, *cuda, *libraries)
        ways = {"home": "101", "abroad": "011", "host": "000"}
        printed = {way: machine.run(["./a.out", *flags], FAKE_GPUS=2).stdout for way, flags in ways.items()}
        return {way: dict(line.split(":") for line in text.splitlines()) for way, text in printed.items()}

    for _ in range(-(-len(guards.FUNCTIONS) // 4)):
        code = guards.cpp_program(deck)
        fixed, with_fixes, left = fix_everything(project, "a.cpp", code)
        rules |= with_fixes
        assert_cured(outputs(code), outputs(fixed), left, cured, fixed)
        other_builds = project.write("plain.cpp", guards.as_plain_cpp(fixed).encode())
        compile_cpp(other_builds, "-fsyntax-only", *cuda, "-DOTHER")
        if "WITH_CUDA" in code:
            compile_cpp(other_builds, "-fsyntax-only", "-Iinclude")
    assert rules == {*GUARD_RULES[1].split(","), "unchecked-output"}
    assert cured[True] >= len(guards.FUNCTIONS) // 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_guards_in_python(project, seed):
    deck, rules, cured, programs = Deck(seed), set(), Counter(), []
    project.write("pyproject.toml", '[tool.rawguard]\nselect = ["device", "import-time-cuda"]')
    project.write("library/__init__.py", "")
    for _ in range(30):
        code = guards.python_program(deck)
        fixed, with_fixes, left = fix_everything(project, "library/ops.py", code)
        assert fixed.count("# noted") == code.count("# noted")
        rules |= with_fixes
        programs.append((code, fixed, left))
    sources = project.write("sources.json", json.dumps([program[:2] for program in programs]))
    runner = Path(guards.__file__).with_name("two_gpus.py")
    outputs = json.loads(fake.machine().run([sys.executable, runner, sources], FAKE_GPUS=2).stdout)
    for (before, after), (_, fixed, left) in zip(outputs, programs, strict=True):
        assert_cured(before, after, left, cured, fixed)
    assert rules == {"unguarded-launch", "late-guard", "import-time-cuda"}
    assert cured[True] >= 30
