"""The linter and `rawguard run` read one table, and must not contradict each other."""

from pathlib import Path


def test_on_cupy_the_linter_reports_only_what_is_a_fault_at_run_time(project):
    code = (Path(__file__).parents[2] / "overlap/programs/cupy_verdicts.py").read_text()
    project.write("a.py", code)
    reported = {finding["line"] for finding in project.findings("--select", "overlap")}
    faults = {number for number, line in enumerate(code.splitlines(), 1) if line.endswith("# fault")}
    assert len(reported) >= 8
    assert reported <= faults
