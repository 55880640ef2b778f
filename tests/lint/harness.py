"""Drives the command line on files in a scratch folder."""

import json
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from rawguard.cli import main

# `# !` or `// !` ends a line that must be reported, and `/* ! */` marks one in a macro.
MARK = re.compile(r" *(?:(?:#|//) !$|/\* ! \*/)", re.MULTILINE)

HINTED = "import cupy as cp\ndef f(x: cp.ndarray):\n    return x.min(axis=1), x.argmin(axis=1)\n"  # split-reduction


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


def faults_of(finding):
    """The places that a finding stands for: those marked as faults, or else its own."""
    faults = [place for place in finding.get("related", ()) if place.get("role") == "fault"] or [finding]
    return [(place["path"], place["line"]) for place in faults]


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
        assert found == expected, f"invented {sorted(found - expected)}, missed {sorted(expected - found)}"
        return findings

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
