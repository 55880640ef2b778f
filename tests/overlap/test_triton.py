"""Triton launches under `rawguard run`: on a GPU, and in Triton's interpreter."""

import importlib.util
import re

import pytest

from tests.overlap.answers import HERE
from tests.overlap.test_run import reports, run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

PROGRAM = "triton_launches.py"


def marked(*rules):
    lines = (HERE / "programs" / PROGRAM).read_text().splitlines()
    return [
        (number, rule) for number, line in enumerate(lines, 1) for rule in rules if line.endswith(f"# {rule}")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("interpreted", [True, pytest.param(False, marks=pytest.mark.gpu)])
def test_reports_each_fault_and_no_right_launch(interpreted, monkeypatch):
    if interpreted:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    ran = run(PROGRAM, select="kernel")
    assert [(int(line), rule) for _, line, rule in reports(ran)] == marked(
        "overlapping-output", "unchecked-strides"
    )
    assert "Triton kernel twice: x is not contiguous, and no argument gives its stride(1) = 10." in ran.stderr
    assert re.search(r"Triton kernel copy: out overlaps x: out\[0, 0\] and x\[1, 0\] share", ran.stderr)


@pytest.mark.slow
def test_the_overlap_group_alone_sees_launches(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert [(int(line), rule) for _, line, rule in reports(run(PROGRAM))] == marked("overlapping-output")
