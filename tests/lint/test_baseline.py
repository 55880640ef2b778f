import json
import subprocess
import sys

import pytest

CPP = "namespace n {\nvoid f(int d) {\n  cudaSetDevice(d+1);\n  cudaSetDevice(0);\n}\n}\n"
PYTHON = (
    "import cupy\nclass A:\n  def f(self, d):\n    with cupy.cuda.Device(( d['a_rather_long_key_name'] )):\n"
    "      cupy.cuda.runtime.setDevice(d['a_rather_long_key_name']+d[\"another_long_key_name\"])\n"
)
# Format 1, as released. It must keep opening and keep hiding these findings.
FORMAT_1 = """\
{
  "rawguard-baseline": 1,
  "findings": [
    {"path": "a.cu", "rule": "raw-set-device", "scope": "n::f", "code": "cudaSetDevice(0)", "count": 1},
    {"path": "a.cu", "rule": "raw-set-device", "scope": "n::f", "code": "cudaSetDevice(d+1)", "count": 1},
    {"path": "src/b.py", "rule": "eager-restore", "scope": "A.f", "code": "cupy.cuda.Device(d['a_rather_long_key_name'])", "count": 1},
    {"path": "src/b.py", "rule": "raw-set-device", "scope": "A.f", "code": "cupy.cuda.runtime.setDevice(d['a_rather_long_key_name']+d['another_long_key_name'])", "count": 1}
  ]
}
"""


@pytest.fixture
def baseline(project):
    project.write("a.cu", CPP)
    project.write("src/b.py", PYTHON)
    project.write("rawguard.toml", 'baseline = "known.json"\nselect = ["all"]')
    return project.write("known.json", FORMAT_1)


@pytest.mark.parametrize("is_there", [False, True])
def test_writing_gives_format_2(project, baseline, is_there):
    if not is_there:
        baseline.unlink()
    assert project.run("check", "--write-baseline", "known.json").status == 0
    assert baseline.read_text() == FORMAT_1.replace('baseline": 1', 'baseline": 2')
    assert project.findings() == []


@pytest.mark.parametrize("written_by", ["release", "link", "target"])
def test_links_to_the_project_or_the_baseline_change_nothing(project, baseline, tmp_path, written_by):
    (linked := tmp_path / "elsewhere/linked").parent.mkdir()
    linked.symlink_to(project.root)
    (alias := tmp_path / "elsewhere/alias.json").symlink_to(baseline)
    if written_by != "release":
        baseline.write_text("")
        project.run("check", linked, "--write-baseline", alias if written_by == "link" else baseline)
        assert [row["path"] for row in json.loads(baseline.read_text())["findings"]][::2] == [
            "a.cu",
            "src/b.py",
        ]
    for folder in (".", linked):
        for path in (baseline, linked / baseline.name, alias):
            result = project.run("check", folder, "--baseline", path)
            assert (result.status, result.err) == (
                0,
                "Checked 2 files: no findings, 4 more in the baseline.\n",
            )


def test_it_survives_moved_lines_and_formatters(project, baseline, monkeypatch):
    project.write(
        "a.cu", "// new\n" + CPP.replace("(d+1)", "(\n      d + 1 /* next */)").replace("\n", "\r\n")
    )
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", "--line-length=40", "src"], check=True)
    assert (project.root / "src/b.py").read_text().count("\n") > PYTHON.count("\n") + 3
    monkeypatch.chdir("src")
    result = project.run("check", "..")
    assert (result.status, "gone" in result.err, "4 more in the baseline" in result.err) == (0, False, True)


def test_only_new_findings_fail_and_are_fixed(project, baseline):
    code = CPP.replace("  cudaSetDevice(0);", "  cudaSetDevice(7);\n  cudaSetDevice(0);\n  cudaSetDevice(0);")
    project.write("a.cu", code)
    assert [finding["line"] for finding in project.findings()] == [4, 6]
    assert len(project.findings("--no-baseline")) == 6
    assert project.fixed("a.cu", code, "--unsafe-fixes", "--wrappers", "rawguard").count("cudaSetDevice") == 2


def test_entries_that_are_gone_are_reported_only_if_they_were_looked_for(project, baseline):
    project.write("a.cu", CPP.replace("cudaSetDevice(0);", ""))
    (project.root / "src/b.py").unlink()

    def gone(*arguments):
        result = project.run("check", *arguments)
        assert result.status == 0
        return [line.split()[1] for line in result.err.splitlines() if line.startswith("gone")]

    assert gone() == ["a.cu:", "src/b.py:", "src/b.py:"]
    assert gone("a.cu") == ["a.cu:"]
    assert gone("a.cu", "--select", "overlap") == []


def test_the_advice_about_the_baseline_works_as_it_is_printed(project, baseline):
    fix = "check", "--fix", "--unsafe-fixes", "--wrappers=rawguard"
    assert "add `--no-baseline`" in project.run(*fix).err
    assert "add `--no-baseline`" not in project.run(*fix, "--no-baseline").err
    command = project.run("check").err.partition("Run `rawguard ")[2].partition("`")[0]
    assert project.run(*command.split()).status == 0
    assert "gone" not in project.run("check").err


def test_a_partial_write_keeps_the_other_entries(project, baseline):
    project.write("a.cu", "")
    project.run("check", "a.cu", "--write-baseline", "known.json")
    assert [row["path"] for row in json.loads(baseline.read_text())["findings"]] == ["src/b.py"] * 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (FORMAT_1[:90], "is damaged"),
        ("[]", "format version"),
        (FORMAT_1.replace('baseline": 1', 'baseline": 3'), "upgrade"),
        (FORMAT_1.replace('"count": 1', '"count": "1"'), 'finding 1 has no positive "count"'),
        (FORMAT_1.replace('"scope"', '"scop"'), 'finding 1 has no "scope"'),
        (FORMAT_1.replace("[\n", "[\n<<<<<<< HEAD\n"), "merge conflict"),
    ],
)
def test_a_damaged_one_is_an_error_and_is_not_overwritten(project, baseline, content, words):
    baseline.write_text(content)
    for arguments in ((), ("--write-baseline", "known.json")):
        result = project.run("check", *arguments)
        assert (result.status, words in result.err) == (2, True)
    assert baseline.read_text() == content


def test_a_missing_one_says_how_to_make_it(project):
    project.write("a.cu", "")
    result = project.run("check", "--baseline", "none.json")
    assert (result.status, "--write-baseline" in result.err) == (2, True)
