"""What the linter could not judge is counted, and what is large of it is named."""

import os

import pytest

from rawguard.findings import source

SELECT = 'import cupy\n\n\ndef select(rank):\n    """Select."""\n    cupy.cuda.runtime.setDevice(rank)\n\n\n"""End."""\n'
BINDING = """
    void fill(at::Tensor x) { launch(x.data_ptr<float>()); }
    PYBIND11_MODULE(example, m) { m.def("fill", &fill); }
"""
LAUNCH = "void launch(float* x) { kernel<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(x); }\n"
CONFLICT = f"{'<' * 7} ours\nint a;\n{'=' * 7}\nint b;\n{'>' * 7} theirs\n"


@pytest.fixture(autouse=True)
def repository(project):
    project.write(".git/HEAD", "")


def gaps(project, *arguments):
    lines = project.run("check", "--show-gaps", *arguments).err.splitlines()
    return [line.removeprefix("gap: ") for line in lines if line.startswith("gap: ")]


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("a.py", SELECT.replace('Select."""', "Select."), "a string in triple quotes is never closed"),
        ("a.cu", f"{CONFLICT}void f() {{ cudaSetDevice(1); }}", "it holds a merge conflict"),
        (
            "a.cu",
            "void f(at::Tensor x) {\n  if (x.numel()) {\n  k<<<1, 1>>>();\n}",
            "a brace is never closed",
        ),
    ],
)
@pytest.mark.parametrize("arguments", [(), ("--quiet",), ("--format", "json")])
def test_a_file_that_is_largely_unread_is_named(project, name, code, cause, arguments):
    project.write(name, code)
    for _ in ("cold", "warm"):
        assert f"warning: {name}: not fully checked, as {cause}\n" in project.run("check", *arguments).err


def test_a_small_gap_is_only_counted_and_changes_no_status(project):
    sound = "".join(f"def f{number}(x):\n    return x\n" for number in range(20))
    project.write(
        "a.py",
        f"import torch\n{sound}def broken(x):\n    with torch.cuda.device(x.device):\n        x +* 1\n",
    )
    result = project.run("check")
    assert (result.status, "warning" in result.err) == (0, False)
    assert "1 gap: code that could not be judged. `--show-gaps` says where." in result.err
    assert gaps(project) == ["a.py:44: `broken` could not be parsed"]


@pytest.mark.parametrize("paths", [(), ("kernels.cu",)])
def test_a_launch_is_a_gap_until_an_entry_point_reaches_it(project, paths):
    project.write("kernels.cu", LAUNCH)
    project.write("tests/own.cu", LAUNCH.replace("launch", "tested"))
    assert gaps(project, *paths) == ["kernels.cu:1: no entry point is seen to reach the launch in `launch`"]
    project.write(
        "binding.cpp", BINDING.replace("{ launch", "{ c10::cuda::CUDAGuard guard(x.device()); launch")
    )
    assert gaps(project, *paths) == []


def test_a_launch_in_a_macro_is_a_gap_until_the_output_is_checked(project):
    code = """
        #define RUN(T) scale<T><<<1, 1, 0, stream>>>(out.data_ptr<T>(), x.data_ptr<T>())
        #define RUN_FLOAT RUN(float)
        void apply(at::Tensor& out, const at::Tensor& x) { CHECK; RUN_FLOAT; }
    """
    project.write("a.cu", code)
    assert gaps(project, "--select", "overlap") == [
        "a.cu:3: `RUN_FLOAT` may launch on an output that is not checked"
    ]
    project.write("a.cu", code.replace("CHECK", "at::assert_no_overlap(out, x)"))
    assert gaps(project, "--select", "overlap") == []


def test_a_stream_that_a_macro_hides_is_a_gap(project):
    project.write("a.cu", "void f(at::Tensor x) { k<<<CONFIGURATION>>>(); }")
    assert gaps(project, "--select", "default-stream") == ["a.cu:1: a macro hides the stream of this launch"]


def test_a_file_that_could_not_be_read_is_named_if_it_may_bear_on_a_checked_one(project, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 1 << 20)
    project.write("binding.cpp", BINDING)
    project.write("kernels.cu", LAUNCH + "\n" * (1 << 20))
    result = project.run("check", "binding.cpp")
    assert result.status == 0
    assert "warning: kernels.cu: not read: larger than the limit" in result.err


def test_a_named_script_is_checked_and_any_other_file_is_said_to_be_skipped(project):
    project.write("train", f"#!/usr/bin/env python3\n{SELECT}")
    project.write("build", "#!/bin/sh\necho cudaSetDevice\n")
    assert [finding["path"] for finding in project.findings("train", "build")] == ["train"]
    assert "Skipped, as neither C++ nor Python: build.\n" in project.run("check", "train", "build").err


def test_a_finding_is_shown_once_if_pre_commit_splits_its_files(project, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT", "1")
    monkeypatch.setattr(os, "getppid", lambda: 1)
    project.write("binding.cpp", BINDING)
    project.write("kernels.cu", LAUNCH)
    padding = [project.write(f"{'long' * 50}{number}.py", "").name for number in range(20)]
    for _ in ("one run of the hook", "the next"):
        batches = [project.run("check", *paths) for paths in (["binding.cpp", *padding], ["kernels.cu"])]
        assert [(each.status, "unguarded-launch" in each.out) for each in batches] == [(1, True), (1, False)]
    assert "unguarded-launch" in project.run("check", "kernels.cu").out
