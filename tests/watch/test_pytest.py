"""Under `rawguard run` or with `--rawguard`, a fault fails the test that caused it."""

from xml.etree import ElementTree

import pytest

TESTS = """\
    import subprocess, sys, threading, unittest
    import pytest
    from library import *
    from rawguard.testing import watch

    def helper():
        overlap()  # first again
    @pytest.fixture
    def before():
        overlap()  # fixture
    @pytest.fixture
    def after():
        yield
        overlap()  # teardown

    def test_first(): helper()
    def test_clean(): pass
    def test_again(): helper()
    def test_fixture(before): pass
    def test_teardown(after): pass
    def test_hidden(): overlap()  # rawguard: ignore[overlapping-output]
    def test_failing():
        overlap()  # failing
        assert False
    def test_skipping():
        overlap()  # skipping
        pytest.skip()
    def test_thread():
        thread = threading.Thread(target=lambda: overlap())  # thread
        thread.start(), thread.join()
    def child():
        overlap()  # child
    def test_child():
        subprocess.run([sys.executable, "-c", "import test_it; test_it.child()"], check=True)
    def test_expected():
        with watch() as faults:
            overlap()
        assert faults
    class Old(unittest.TestCase):
        def test_unit(self): overlap()  # unit
"""
PYTEST = ("-m", "pytest", "-q", "-Werror")


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ("-m", "rawguard", "run", "pytest", "-Werror"),
        ("-m", "rawguard", "run", *PYTEST, "--rawguard", "-n2"),
        (*PYTEST, "--rawguard"),
        (*PYTEST, "--rawguard", "-n2"),
    ],
    ids=" ".join,
)
def test_each_test_fails_with_the_line_of_its_own_fault(project, words):
    project.write("test_it.py", TESTS)
    result = project.python(*words, "--junitxml=report.xml", status=1)
    cases = list(ElementTree.fromstring(project.read("report.xml")).iter("testcase"))
    assert len(cases) == 12
    for case in cases:
        name, text = case.get("name").removeprefix("test_"), "".join(case.itertext())
        marks = [line.partition("# ")[2].split() for line in project.read("test_it.py").splitlines()]
        lines = [number for number, words in enumerate(marks, 1) if name in words]
        assert [child.tag for child in case] == ["error" if name == "teardown" else "failure"] * len(lines), (
            name
        )
        assert text.count("error[overlapping-output]") == len(lines)
        for line in lines:
            assert f"test_it.py:{line}: error[overlapping-output]" in text
    assert (result.stdout + result.stderr).count("test_it.py:7:5: overlapping-output") == 1


def test_a_test_with_a_fault_fails_each_time_that_it_is_rerun(project):
    pytest.importorskip("pytest_rerunfailures")
    project.write("test_it.py", "from library import *\ndef test_it(): overlap()")
    assert "1 failed, 2 rerun" in project.python(*PYTEST, "--rawguard", "--reruns=2", status=1).stdout


def test_a_fault_outside_any_test_fails_the_session(project):
    project.write("conftest.py", "from library import *\noverlap()")
    project.write("test_it.py", "def test_clean(): pass")
    result = project.python(*PYTEST, "--rawguard", status=1)
    assert "1 passed" in result.stdout and "conftest.py:2:1: overlapping-output" in result.stdout


def test_accepted_faults_fail_no_test(project):
    project.write("test_it.py", "from library import *\ndef test_it(): overlap()")
    project.write("pyproject.toml", "[tool.rawguard.run]\nbaseline = 'accepted.json'")
    assert "accepted.json" in project.python(*PYTEST, "--rawguard", status=4).stderr
    assert "1 passed" in project.run("--write-baseline", "accepted.json", "pytest").stdout
    assert "1 passed" in project.python(*PYTEST, "--rawguard").stdout


def test_what_cannot_be_watched_is_not_captured_away(project):
    project.write("cupy.py", "")
    project.write("test_it.py", "def test_it(): import cupy")
    assert "cannot watch cupy" in project.python(*PYTEST, "--rawguard", status=2).stdout


def test_unasked_the_plugin_does_nothing_and_imports_only_itself(project):
    project.write(
        "test_it.py",
        """\
        import sys
        def test_it():
            ours = sorted(name for name in sys.modules if name.startswith("rawguard"))
            assert ours == ["rawguard", "rawguard.testing", "rawguard.testing.plugin"]
            __import__("library").overlap()
        """,
    )
    result = project.python(*PYTEST)
    assert "rawguard" not in result.stdout + result.stderr
