"""`rawguard run --vary` on a small project, whose comments say which fault is planted on which line."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rawguard
from tests.devices import fake

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton"),
]

VARY = ("-m", "rawguard", "run", "--vary")
PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider")
MARK = re.compile(r"  # ([a-z]+-[a-z-]+): (.*)")


class Project:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
        source, include = folder / "planted/loops.c", sysconfig.get_path("include")
        fake.build(["gcc", "-shared", "-fPIC", "-I", include, source, "-o", source.with_suffix(".so")])

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def python(self, *words, status, path=".", on_gpu=False):
        variables = {
            "PYTHONPATH": f"{path}{os.pathsep}{Path(rawguard.__file__).parents[1]}",
            "OMP_NUM_THREADS": "1",
        }
        variables |= {} if on_gpu else {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, *words]
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=500,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def faults(self, *words, flags=(), status=1, **options):
        """Run pytest, and return the findings and all that was printed."""
        report = ("--format=json", "--output-file=faults.json")
        output = self.python(*VARY, *flags, *report, *PYTEST, *words, status=status, **options)
        return json.loads((self.folder / "faults.json").read_text()), output

    def assert_as_marked(self, found, *names):
        marks = [
            (name, number, *mark.groups())
            for name in names
            for number, line in enumerate((self.folder / name).read_text().splitlines(), 1)
            if (mark := MARK.search(line)) and "rawguard:" not in line
        ]
        assert [(row["path"], row["line"], row["rule"]) for row in found] == [mark[:3] for mark in marks]
        for row, (*_, words) in zip(found, marks, strict=True):
            assert words in row["message"] and row["severity"] == "error"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


PLANTED = ("planted/in_c.py", "planted/in_triton.py", "tests/planted_cases.py")


@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["alone", "xdist"])
def test_each_planted_fault_is_found_once_and_no_sound_twin(project, workers):
    found, output = project.faults("tests/planted_cases.py", *workers)
    project.assert_as_marked(found, *PLANTED)
    assert "17 failed, 5 passed" in output and not re.search("FAILED.*sound", output)
    assert "varied 22 calls of 22 functions" in output and "varied so far" in output
    assert re.search(r"refused \d+ ways:\n.*sound_into.*: OverlapError", output)


def test_the_regression_test_in_a_report_fails_where_it_is_pasted(project):
    found, _ = project.faults("tests/planted_cases.py", "-k", "written or parameter")
    cases = project.folder / "tests/planted_cases.py"
    lines = cases.read_text().splitlines()
    pasted = {}
    for row in found:
        words, *code = row["help"].splitlines()
        pasted[int(re.search(r"above \S+:(\d+):$", words)[1])] = code
    assert any("outputs=['out']" in row["help"] for row in found)
    for number, code in sorted(pasted.items(), reverse=True):
        lines[number - 1 : number - 1] = code
    cases.write_text("\n".join(lines))
    output = project.python(*PYTEST, cases, "-k", "written or parameter", status=1)
    assert "5 failed, 2 passed" in output and len(re.findall(r"\nE +rawguard.*CallCheckError", output)) == 5


def test_sound_code_gives_no_error_and_its_tests_see_what_they_would_have_seen(project):
    found, output = project.faults("-rP", "tests/innocent_cases.py", status=0)
    assert [(row["rule"], row["severity"]) for row in found] == [("unwritten-memory", "warning")]
    assert "padded" in found[0]["message"] and output.endswith("rawguard: 1 warning\n")
    plain = project.python(*PYTEST, "-rP", "tests/innocent_cases.py", status=0)
    seen = [
        re.findall(r"(?ms)^seen .*?(?=^seen |^-----|^_____|^=====|^\d+ passed)", each)
        for each in (plain, output)
    ]
    assert seen[0] == seen[1] and len(seen[0]) > 12
    for reason in ("unseeded: its results differ", "consumes: weights is of type list_iterator"):
        assert reason in output


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_plain_pytorch_layers_give_nothing(project, on_gpu):
    flags = ["--elsewhere"] if on_gpu else []
    found, output = project.faults("tests/layer_cases.py", status=0, flags=flags, on_gpu=on_gpu)
    assert not found and "rawguard failed" not in output
    assert int(re.search(r"varied (\d+) calls", output)[1]) >= 40


OPS = """\
    import ctypes
    import numpy
    def careless(x):
        return x.ravel(order="K").cumsum()
    def careful(x):
        return x.cumsum()
    def segfault(x):
        return x.sum() + (0 if x.flags.c_contiguous else ctypes.c_int.from_address(8).value)
    def ruin(x):
        if not x.flags.c_contiguous or hasattr(numpy, "is_ruined"):
            numpy.is_ruined = True
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return x.sum()
"""
CARELESS = """\
    import numpy, ops
    def test_it():
        for size in (3, 4, 5):
            ops.careless(numpy.arange(2.0 * size).reshape(2, size))
        ops.careful(numpy.ones(3)), ops.careful(numpy.ones(3, "float32")), ops.careful(numpy.ones((3, 1)))
"""
RUINOUS = """\
    import numpy, pytest, ops
    def test_before(): print("before", file=open("ran", "a"))
    def test_skipped(): pytest.skip("why not")
    def test_failing(): assert False
    def test_segfault(): assert ops.segfault(numpy.ones(4)) == 4
    def test_ruin(): assert ops.ruin(numpy.ones(4)) == 4
    def test_after(): assert not hasattr(numpy, "is_ruined")
"""


@pytest.mark.parametrize(
    "words",
    [
        (*VARY, "pytest"),
        (*VARY, *PYTEST),
        (*VARY, *PYTEST, "-n1", "--max-worker-restart=0"),
        (*PYTEST, "--rawguard-vary"),
        (*PYTEST, "--rawguard-vary", "-n2", "--dist=loadfile"),
    ],
    ids=" ".join,
)
def test_the_remaining_tests_run_after_an_illegal_address(project, words):
    project.write("ops.py", OPS), project.write("test_it.py", RUINOUS)
    output = project.python(*words, "test_it.py", "--junitxml=report.xml", status=1)
    assert "3 failed, 2 passed, 1 skipped" in output and (project.folder / "ran").read_text() == "before\n"
    cases = {
        case.get("name"): "".join(case.itertext())
        for case in ElementTree.parse(project.folder / "report.xml").iter("testcase")
    }
    assert (
        "segfault crashes when called with other strides: x stepped along axis 0: SIGSEGV"
        in cases["test_segfault"]
    )
    assert cases["test_after"] == "" and len(cases) == 6
    assert "ruin makes CUDA fail" in cases["test_ruin"] and "ops.py:9:1: unchecked-strides" in output


def test_a_script_reports_a_crash_and_ends(project):
    project.write("ops.py", OPS)
    output = project.python(*VARY, "-c", "import numpy, ops; ops.segfault(numpy.ones(4))", status=1)
    assert "SIGSEGV" in output and output.endswith("rawguard: 1 fault\n")


def test_a_function_is_varied_once_for_each_set_of_ranks_and_dtypes(project):
    project.write("ops.py", OPS), project.write("test_it.py", CARELESS)
    output = project.python(*PYTEST, "--rawguard-vary", "test_it.py", status=1)
    assert re.search(r"varied 4 calls of 2 functions in \d+ ways, and counted 2 repeats", output)


def test_the_calls_that_check_call_makes_are_left_to_it(project):
    checked = "    def test_checked(): check_call(ops.careful, [torch.ones(2, 3, 4).numpy()])\n"
    imports = "    import torch\n    from rawguard.testing import check_call\n"
    project.write("ops.py", OPS), project.write("test_it.py", imports + CARELESS + checked)
    output = project.python(*PYTEST, "--rawguard-vary", "test_it.py", status=1)
    assert "varied 4 calls" in output and "counted 2 repeats" in output and "being traced" not in output


def test_baselines_comments_and_selection(project):
    project.write("ops.py", OPS), project.write("test_it.py", CARELESS)
    project.python(*VARY, "--ignore=unchecked-strides,lost-write", "pytest", "test_it.py", status=0)
    project.python(*VARY, "--write-baseline=b.json", "pytest", "test_it.py", status=0)
    project.python(*VARY[:-1], "--write-baseline=b.json", "pytest", "test_it.py", status=0)
    project.write("ops.py", "\n\n" + textwrap.dedent(OPS))
    project.python(*VARY, "--baseline=b.json", "pytest", "test_it.py", status=0)
    project.write(
        "ops.py", OPS.replace("careless(x):", "careless(x):  # rawguard: ignore[unchecked-strides]")
    )
    project.python(*VARY, "pytest", "test_it.py", status=0)


@pytest.mark.parametrize("form", ["text", "concise", "sarif", "github", "gitlab"])
def test_each_format(project, form):
    project.write("ops.py", OPS), project.write("test_it.py", CARELESS)
    project.python(*VARY, f"--format={form}", "--output-file=out", "pytest", "test_it.py", status=1)
    assert "ops.careless gives other results" in (project.folder / "out").read_text()


@pytest.mark.parametrize("words", [(*VARY, *PYTEST), (*PYTEST, "--rawguard-vary")], ids=" ".join)
def test_installed_code_is_varied_only_once_it_is_named(project, words):
    project.write("site-packages/ops.py", OPS), project.write("test_it.py", CARELESS)
    output = project.python(*words, "test_it.py", path="site-packages", status=2)
    assert "varied nothing" in output and "--package" in output
    project.write("rawguard.toml", "[run]\npackages = ['ops']")
    assert "ops.careless gives" in project.python(*words, "test_it.py", path="site-packages", status=1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--package=ops"], "needs --vary"),
        (["--vary", "--package=my-ops"], "no name of a package"),
        (["--select=out-of-bounds"], "only with --vary"),
    ],
)
def test_bad_usage_is_named(project, flags, words):
    assert words in project.python(*VARY[:-1], *flags, "-c", "pass", status=2)


@pytest.mark.gpu
def test_overflows_streams_devices_and_alignment(project):
    source, flags = (
        project.folder / "planted/on_gpu.cu",
        ("-arch=native", "-shared", "-Xcompiler=-fPIC", "-cudart=shared"),
    )
    fake.build(["nvcc", *flags, source, "-o", source.with_name("libon_gpu.so")])
    found, output = project.faults("tests/gpu_cases.py", flags=["--second-gpu"], on_gpu=True)
    project.assert_as_marked(found, "planted/on_gpu.py")
    assert "9 failed, 3 passed" in output
