"""The faults of `rawguard run` are findings: chosen, hidden, accepted and read as the linter's are."""

import json

import pytest

BOTH = """\
    from library import *
    def step():
        overlap()
    step(), step()
    strides()
"""


def found(project, *words, status=1, **options):
    result = project.run("--format", "json", *words, "main.py", status=status, **options)
    return [(row["rule"], row["line"]) for row in json.loads(result.stdout)]


def test_json_holds_the_place_the_message_and_the_cure(project):
    project.write("main.py", BOTH + "    print('mine')")
    result = project.run("--format=json", "--output-file", "new/faults.json", "main.py", status=1)
    first, second = json.loads(project.read("new/faults.json"))
    assert first | {"rule": "overlapping-output", "severity": "error", "path": "main.py"} == first
    assert first | {"line": 3, "column": 5, "message": "out overlaps x", "help": "Copy x."} == first
    assert "contiguous" in second["help"]
    assert result.stdout == "mine\n" and "\nmain.py:5:1: unchecked-strides" in result.stderr


@pytest.mark.parametrize(
    ("form", "stream", "words"),
    [
        ("text", "stderr", "3 |     overlap()\n  |     ^^^^^^^^^\nhelp: Copy x."),
        ("github", "stdout", "::error title=rawguard (overlapping-output),file=main.py,line=3,"),
        ("gitlab", "stdout", '"check_name": "unchecked-strides"'),
        ("sarif", "stdout", '"ruleId": "overlapping-output"'),
    ],
)
def test_the_linters_formats(project, form, stream, words):
    project.write("main.py", BOTH)
    assert words in getattr(project.run("--format", form, "main.py", status=1), stream)


@pytest.mark.parametrize(
    ("config", "flags", "lines"),
    [
        ("", ["--select", "unchecked-strides"], [5]),
        ("", ["--select", "overlap"], [3]),
        ("", ["--ignore", "overlapping-output"], [5]),
        ("select = ['device']\nignore = ['overlap']\nbaseline = 'missing.json'", [], [3, 5]),
        ("[tool.rawguard.run]\nselect = ['overlap']", [], [3]),
        ("[tool.rawguard.run]\nignore = ['overlap']", [], [5]),
        ("[tool.rawguard.run]\nignore = ['overlap']", ["--select", "overlapping-output"], [3]),
    ],
)
def test_flags_and_the_run_table_choose_the_rules(project, config, flags, lines):
    project.write("main.py", BOTH)
    project.write("pyproject.toml", f"[tool.rawguard]\n{config}")
    assert [line for _, line in found(project, *flags)] == lines


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[run]\nselct = []", "did you mean `select`"),
        ("[run]\nselect = ['late-guard']", "unknown group or rule `late-guard`"),
        ("run = 1", "`run` must be a table"),
        ("baseline = 'a.json'\n[run]\nbaseline = 'a.json'", "a file of its own"),
    ],
)
def test_a_bad_config_is_named_before_the_program_runs(project, config, words):
    project.write("rawguard.toml", config)
    result = project.run("-c", "print('ran')", status=2)
    assert words in result.stderr and "rawguard.toml" in result.stderr and not result.stdout


def test_a_fault_that_is_no_rule_of_the_linter_is_explained(project):
    assert "CUDAGuard" in project.python("-m", "rawguard", "rule", "wrong-device").stdout


def test_ignore_comments(project):
    project.write(
        "main.py",
        """\
        from library import *
        overlap("é")  # rawguard: ignore[overlapping-output]: accepted
        # rawguard: ignore[overlap]
        overlap()
        overlap()  # fault
        print(end="",  # rawguard: ignore[all]
              sep="",
              file=overlap())
        overlap("# rawguard: ignore[overlap]")  # fault
        overlap()  # rawguard: ignore[wrong-device]  # fault
        strides()
        # rawguard: ignore-file[unchecked-strides]
        """,
    )
    assert [line for _, line in found(project)] == project.marked("main.py")


def test_a_baseline_accepts_its_faults_wherever_they_move_and_no_more(project):
    project.write("main.py", BOTH)
    project.write("rawguard.toml", "[run]\nbaseline = 'accepted.json'")
    assert "wrote 2 faults" in project.run("--write-baseline", "accepted.json", "main.py").stderr
    assert project.run("main.py").stderr == ""
    project.write(
        "main.py",
        """\
        from library import *
        strides(
        )  # reformatted
        def step():
            overlap()
            overlap()  # fault
        def other():
            overlap()  # fault
        step(), other()
        """,
    )
    assert [line for _, line in found(project)] == project.marked("main.py")


def test_writing_a_baseline_drops_only_what_the_run_could_have_found(project):
    def rules_after(code, *flags, status=0):
        project.write("main.py", code)
        project.run("--write-baseline", "b.json", *flags, "main.py", status=status)
        return [row["rule"] for row in json.loads(project.read("b.json"))["findings"]]

    assert rules_after(BOTH) == ["overlapping-output", "unchecked-strides"]
    assert rules_after("exit(3)", status=3) == ["overlapping-output", "unchecked-strides"]
    assert rules_after("pass", "--select", "overlap") == ["unchecked-strides"]


def test_raise_stops_at_each_faulty_line_that_is_not_hidden(project):
    project.write(
        "main.py",
        """\
        from library import *
        strides()  # rawguard: ignore[kernel]
        for attempt in range(2):
            try:
                overlap()
            except RuntimeError as error:
                print(error.__traceback__.tb_lineno, "error[overlapping-output]" in str(error))
        """,
    )
    assert project.run("--raise", "main.py", status=1).stdout == "5 True\n" * 2


def test_raise_stops_at_a_stray_context(project):
    project.write("main.py", "from simulated import *\nruntime.cudaSetDevice(2)\nprint('went on')")
    result = project.run("--raise", "--allow-device=1", "main.py", status=1)
    assert not result.stdout and 'main.py", line 2, in <module>' in result.stderr


@pytest.mark.slow
def test_raise_stops_at_a_write_in_pytorch(project):
    pytest.importorskip("torch")
    project.write("main.py", "import torch\nx = torch.rand(3, 4)\nx[:, 1:] = x[:, :-1]\nprint('went on')")
    result = project.run("--raise", "--select=overlap", "main.py", status=1)
    assert not result.stdout and 'main.py", line 3, in <module>' in result.stderr
