"""Drives the command line on files in a scratch folder."""

import json
import os
import random
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from rawguard.cli import main

# `# !` or `// !` ends a line that must be reported, and `/* ! */` marks one in a macro.
MARK = re.compile(r" *(?:(?:#|//) !$|/\* ! \*/)", re.MULTILINE)

HINTED = "import cupy as cp\ndef f(x: cp.ndarray):\n    return x.min(axis=1), x.argmin(axis=1)\n"  # split-reduction

# Where no comment can go.
PYTHON_TEXT = r"""#.*|(?P<quote>\"{3}|'{3}|["'])(?:\\[\s\S]|[^\\])*?(?P=quote)"""
CPP_TEXT = (
    r"""R"(?P<tag>\w*)\([\s\S]*?\)(?P=tag)"|/\*[\s\S]*?\*/|(?://|#)(?:.*\\\n)*.*|"(?:\\.|[^"\n])*"|'.'"""
)


def run(*command, status=0, cwd=None):
    """Run a real command, with this environment's scripts first on the PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PATH": path}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def commit_all(folder):
    run("git", "init", "-q", cwd=folder)
    run("git", "add", "-A", cwd=folder)
    run(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Add", cwd=folder
    )


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


def faults_of(finding):
    """The places that a finding stands for: those marked as faults, or else its own."""
    faults = [place for place in finding.get("related", ()) if place.get("role") == "fault"] or [finding]
    return [(place["path"], place["line"]) for place in faults]


def with_comments(code, *, is_python):
    """The code with a misleading comment after about half of its opening brackets, and each line's old number."""
    rng, words = random.Random(code), "numpy, not torch: x[:] = (DeviceGuard, 'cuda"
    comment = f"  # {words}\0" if is_python else f" /* {words} */ "
    pattern = PYTHON_TEXT if is_python else CPP_TEXT
    code = re.sub(
        rf"{pattern}|(?P<bracket>\()",
        lambda m: m[0] + comment * bool(m["bracket"] and rng.random() < 0.5),
        code,
    )
    numbers = [number for number, line in enumerate(code.split("\n"), 1) for _ in range(line.count("\0") + 1)]
    return code.replace("\0", "\n"), numbers


class Workspace:
    def __init__(self, root, capture):
        self.root = root
        self._capture = capture

    def write(self, name, content):
        path = Path(self.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
        return path

    def run(self, *arguments):
        self._capture.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        out, err = self._capture.readouterr()
        return Result(status, out.decode(errors="surrogateescape"), err.decode(errors="surrogateescape"))

    def findings(self, *arguments):
        result = self.run("check", "--format", "json", *arguments)
        assert result.status in (0, 1), result.err
        findings = json.loads(result.out)
        assert result.status == bool(findings)
        return findings

    def assert_marked(self, rules, files, *arguments):
        """The rules report the marked lines of `{name: code}` and no others. Returns the findings."""
        expected = set()
        for name, code in files.items():
            code = textwrap.dedent(code).lstrip("\n")
            expected |= {
                (name, number) for number, line in enumerate(code.split("\n"), 1) if MARK.search(line)
            }
            self.write(name, MARK.sub("", code).encode())
        findings = self.findings("--select", rules, *arguments)
        found = {place for finding in findings for place in faults_of(finding)}
        assert found == expected, (
            f"invented {self._quoted(found - expected)}, missed {self._quoted(expected - found)}"
        )
        with mock.patch.dict(os.environ, RAWGUARD_SCREENS="off"):
            assert self.findings("--select", rules, *arguments) == findings, (
                "screens hid or changed a finding"
            )
        self._assert_comments_change_nothing(list(files), found, "--select", rules, *arguments)
        return findings

    def _quoted(self, places):
        return [
            (name, line, (self.root / name).read_text().split("\n")[line - 1].strip())
            for name, line in sorted(places)
        ]

    def _assert_comments_change_nothing(self, names, found, *arguments):
        plain = {name: (self.root / name).read_text() for name in names if not name.endswith(".ipynb")}
        # A comment is a reason for one rule, and an ignore comment must stay by its line.
        if any("rawguard: " in code for code in plain.values()) or re.search(
            "all|disabled|overlap(,|$)", arguments[1]
        ):
            return
        lines = {}
        for name, code in plain.items():
            noisy, lines[name] = with_comments(code, is_python=name.endswith((".py", ".pyi")))
            self.write(name, noisy.encode())
        places = {place for finding in self.findings(*arguments) for place in faults_of(finding)}
        assert {(name, lines[name][line - 1] if name in lines else line) for name, line in places} == found, (
            "comments changed a finding"
        )
        for name, code in plain.items():
            self.write(name, code.encode())

    def fixed(self, name, code, *arguments):
        """The file after `--fix`. A second run must change nothing, and Python must still compile."""
        path = self.write(name, code)
        versions = []
        for _ in range(2):
            result = self.run("check", "--fix", *arguments, name)
            assert result.status in (0, 1), result.err
            versions.append(path.read_bytes())
        assert versions[0] == versions[1]
        if name.endswith(".py"):
            compile(path.read_bytes(), name, "exec")
        return path.read_bytes() if isinstance(code, bytes) else path.read_bytes().decode()
