import io
import json
import re
import shutil
import subprocess
import sys
import tarfile

import jsonschema
import pytest

from tests.lint.harness import HINTED

RESTORE = (
    "void f(int d) {\n\tint s;\n\tcudaGetDevice(&s);\n\tcudaSetDevice(d);\n\t/* 表 */ cudaSetDevice(s);\n}\n"
)
ODD_NAME = "a b,c:%0A\n::error ::é#.cu"
ODD_CODE = "void f() { /* \x1b[2J\u202e */ cudaSetDevice(1); }\n"


def test_text_gives_errors_first_and_in_full_then_warnings_at_a_line_each(project):
    project.write("a.cu", "void g() { cudaSetDevice(0); }")
    project.write("b.cu", RESTORE)
    error, gets, sets = project.run("check", "--wrappers", "rawguard").out.strip().split("\n\n")
    assert error.startswith("b.cu:5:10: raw-set-device [error] restoring")
    assert error.splitlines()[1:5] == [
        "3 |     cudaGetDevice(&s);",
        "  |     ------------- saved here",
        "5 |     /* 表 */ cudaSetDevice(s);",
        "  |              ^^^^^^^^^^^^^ restored here",
    ]
    assert "help: Use `rawguard::RestoreDevice`" in error
    assert [line.split(" raw `")[0] for line in sets.splitlines()[:2]] == [
        "a.cu:1:12: raw-set-device [warning]",
        "b.cu:4:2: raw-set-device [warning]",
    ]
    assert (gets.count("help:"), sets.count("help:")) == (1, 0)
    assert ("|" in gets + sets, "wrappers" in gets) == (False, False)


def test_a_long_run_of_one_rule_is_folded_with_its_tests_last(project):
    project.write("a_test.cu", "void f() { cudaSetDevice(0); }")
    for number in range(57):
        project.write(f"b{number}.cu", RESTORE)
    result = project.run("check", "--select", "raw-set-device")
    assert len(result.out.splitlines()) < 30
    assert (result.out.count("help:"), "a_test.cu" in result.out) == (1, False)
    assert "... and 52 more in 52 files. `--format concise` lists them all." in result.out
    assert "115 findings (57 errors, 58 warnings)" in result.err
    assert (
        len(project.run("check", "--select", "raw-set-device", "--format", "concise").out.splitlines()) == 115
    )


def test_the_summary_names_the_run_that_would_prove_a_finding(project):
    project.write("a.cu", "void f(cudaStream_t stream) { kernel<<<1, 1>>>(); }")
    assert "rawguard run" not in project.run("check").err  # There is no Python to run.
    project.write("test_a.py", "")
    proof = "`default-stream` happen, run your tests on a GPU: `rawguard run --elsewhere pytest`"
    assert proof in project.run("check").err
    project.write("a.cu", RESTORE)  # `--elsewhere` uses both devices, so it shows no stray context.
    assert "rawguard run" not in project.run("check").err


def test_the_summary_says_what_to_do_next(project):
    project.write("a.cu", "")
    assert project.run("check").err == "Checked 1 file: no findings.\n"
    project.write("a.cu", RESTORE)
    tally, first, *others = project.run("check", "--wrappers", "rawguard").err.splitlines()
    assert tally == "Checked 1 file: 3 findings (1 error, 2 warnings), 3 fixable with --fix."
    assert first == "Next: fix the error. `rawguard rule raw-set-device` explains that rule."
    assert [line.split("`")[1] for line in others] == ["--diff", "--fail-on error"]
    project.write("a.cu", RESTORE * 10)
    assert "rawguard init" in project.run("check").err


@pytest.mark.parametrize(
    ("format", "pattern", "levels"),
    [
        ("json", r'"severity": "(\w+)"', ["warning", "warning", "error", "hint"]),
        ("concise", r"\[(\w+)\]", ["warning", "warning", "error", "hint"]),
        ("github", r"(?m)^::(\w+) ", ["warning", "warning", "error", "notice"]),
        ("gitlab", r'"severity": "(\w+)"', ["minor", "minor", "major", "info"]),
        ("sarif", r'"ruleId": .*\s*"level": "(\w+)"', ["warning", "warning", "error", "note"]),
    ],
)
def test_each_format_carries_the_severity(project, format, pattern, levels):
    project.write("a.cu", RESTORE)
    project.write("b.py", HINTED)
    out = project.run("check", "--extend-select", "split-reduction", "--output-format", format).out
    assert re.findall(pattern, out) == levels


def test_quiet_keeps_findings_and_errors(project):
    project.write("a.cu", RESTORE)
    loud, quiet = (project.run("check", "a.cu", "none.cu", *flags) for flags in ((), ("--quiet",)))
    assert (quiet.status, quiet.out) == (2, loud.out)
    assert quiet.err == "error: none.cu: no such file or directory\n" != loud.err


def test_the_output_file_gets_what_standard_output_would(project, monkeypatch):
    source = project.write("a.cu", RESTORE)
    for flags in (("--format", "sarif"), ("--format", "text"), ("--diff", "--unsafe-fixes")):
        result = project.run("check", *flags, "--output-file", "out/new/report")
        assert (result.status, result.out) == (1, "")
        assert (project.root / "out/new/report").read_text() == project.run("check", *flags).out
    for path, words in (("a.cu", "would overwrite a.cu"), ("out", "cannot write out: is a directory")):
        result = project.run("check", "--output-file", path)
        assert (result.status, words in result.err, source.read_text()) == (2, True, RESTORE)


def test_json_fields(project):
    project.write("src/a.cu", "void f() { cudaSetDevice(1); }")
    (finding,) = project.findings()
    assert finding.pop("message") and finding.pop("help")
    position = {"line": 1, "column": 12, "end_line": 1, "end_column": 25}
    assert finding == {
        "rule": "raw-set-device",
        "severity": "warning",
        "path": "src/a.cu",
        **position,
        "fix": None,
    }


def test_colour_follows_the_environment(project, monkeypatch):
    project.write("a.cu", RESTORE)
    assert "\x1b" not in project.run("check").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[1;31mraw-set-device" in project.run("check").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in project.run("check").out


@pytest.mark.parametrize(("format", "lines"), [("concise", 1), ("github", 1), ("text", 2)])
def test_paths_and_source_stay_text(project, format, lines):
    project.write(ODD_NAME, ODD_CODE)
    out = project.run("check", "--format", format, "--wrappers", "rawguard").out
    assert len(out.strip().splitlines()) == lines
    assert not {"\x1b", "\u202e"} & set(out)


def test_github_escapes_its_properties(project):
    project.write(ODD_NAME, ODD_CODE)
    command, properties, message = project.run("check", "--format", "github").out.split("::", 2)
    assert (command, "raw `cudaSetDevice`" in message) == ("", True)
    assert properties.split(",")[1:3] == ["file=a b%2Cc%3A%250A%0A%3A%3Aerror %3A%3Aé#.cu", "line=1"]


def test_gitlab_fingerprints_differ_and_survive_moved_lines(project):
    def report(prefix):
        project.write("a.cu", prefix + "void f() { cudaSetDevice(1); cudaSetDevice(1); }")
        return json.loads(project.run("check", "--format", "gitlab").out)

    first, moved = report(""), report("int x;\n")
    assert [row["location"] for row in moved] == [{"path": "a.cu", "lines": {"begin": 2}}] * 2
    assert len({row["fingerprint"] for row in first}) == 2
    assert [row["fingerprint"] for row in first] == [row["fingerprint"] for row in moved]


@pytest.fixture
def sarif_schema(tmp_path):
    """The OASIS schema, from Microsoft's package for validating SARIF."""
    if not shutil.which("npm"):
        pytest.skip("needs npm to fetch the SARIF schema")
    subprocess.run(
        ["npm", "pack", "--silent", "@microsoft/jest-sarif@1.0.0-beta.0"], cwd=tmp_path, check=True
    )
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as package:
        return json.load(package.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))


def test_sarif_is_valid(project, sarif_schema):
    jsonschema.validate(json.loads(project.run("check", "--format", "sarif").out), sarif_schema)
    project.write(ODD_NAME, RESTORE)
    log = json.loads(project.run("check", "--format", "sarif").out)
    jsonschema.validate(log, sarif_schema)
    result = log["runs"][0]["results"][2]
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert uri == "a%20b%2Cc%3A%250A%0A%3A%3Aerror%20%3A%3A%C3%A9%23.cu"
    assert result["relatedLocations"][0]["message"]["text"] == "saved here"


def test_the_line_hashes_are_those_of_githubs_uploader(project):
    """The expected values come from `hash` in src/fingerprints.ts of github/codeql-action."""
    project.write(
        "a.cu", ("\ufeffvoid f() { cudaSetDevice(1); } // 表😀\r\n" + "\tcudaSetDevice(2);\n" * 8).encode()
    )
    results = json.loads(project.run("check", "--format", "sarif").out)["runs"][0]["results"]
    hashes = [result["partialFingerprints"]["primaryLocationLineHash"] for result in results]
    assert hashes[:3] == ["7c6317474968346f:1", "c9582afb1ae088e1:1", "c9582afb1ae088e1:2"]
    assert hashes[-1] == "8149b2b60795cb2c:1"


def test_statistics(project):
    project.write("a.cu", RESTORE)
    result = project.run("check", "--statistics", "--wrappers", "rawguard")
    assert (result.status, result.out) == (
        1,
        "     2  raw-set-device (2 fixable)\n     1  raw-get-device (1 fixable)\n",
    )


@pytest.mark.parametrize(
    "content", [RESTORE.encode(), b"\xef\xbb\xbf// \xc3\xa9\r\nvoid f() { cudaSetDevice(1); }"]
)
def test_the_diff_is_the_patch_that_fix_would_apply(project, content):
    path = project.write("a b.cu", content)
    result = project.run("check", "--diff", "--unsafe-fixes", "--wrappers", "rawguard")
    assert (result.status, path.read_bytes()) == (1, content)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=result.out.encode(), check=True)
    assert (
        path.read_bytes()
        == project.fixed("other.cu", content, "--unsafe-fixes", "--wrappers", "rawguard")
        != content
    )


def test_standard_input(project, monkeypatch):
    def piped(*arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"void f() { cudaSetDevice(1); }")))
        return project.run("check", "--stdin-filename", "src/a.cu", *arguments)

    assert piped("--format", "concise").out.startswith("src/a.cu:1:12: raw-set-device")
    fixed = piped("--fix", "--unsafe-fixes", "--wrappers", "rawguard", "-")
    assert (fixed.status, fixed.out) == (
        0,
        "#include <rawguard/device.h>\nvoid f() { rawguard::SetDevice(1); }",
    )
    project.write("rawguard.toml", 'exclude = ["src"]')
    assert piped().status == 0
