import json

import pytest

CALL = "cp.cuda.runtime.setDevice(1)"
RAW = ("--select", "raw-set-device")


def notebook(*cells, metadata=None):
    """Return a notebook whose first cell imports CuPy. A cell is its code, or its kind and its text."""
    pairs = [("code", cell) if isinstance(cell, str) else cell for cell in ("import cupy as cp", *cells)]
    rows = [{"cell_type": kind, "source": text.splitlines(keepends=True)} for kind, text in pairs]
    return json.dumps({"cells": rows, "metadata": metadata or {}}, indent=1)


def test_a_finding_has_its_cell_and_its_stored_line_and_no_fix(project):
    text = notebook(("markdown", "cp.cuda.runtime.setDevice(0)"), f"%%time\n!nvidia-smi\n{CALL}")
    path = project.write("a.ipynb", text)
    assert [(f["cell"], f["line"], f["column"], f["fix"]) for f in project.findings()] == [(3, 3, 17, None)]
    assert project.run("check", "--fix", "--unsafe-fixes", "--wrappers", "rawguard").out.startswith(
        "a.ipynb:cell 3:3:17"
    )
    assert path.read_text() == text
    (row,) = json.loads(project.run("check", "--format", "gitlab").out)
    assert CALL in text.splitlines()[row["location"]["lines"]["begin"] - 1]


@pytest.mark.parametrize(
    "cell",
    [
        "%time @",
        "%timeit -n 3 -r2 @",
        "x = %time @",
        "for i in range(2):\n    %time @",
        "%time x = 1\n@",
        "%%timeit -n 1\n@",
        "%pip install a \\\n  b\n@",
        "!echo don't (\n@",
        "files = !ls\n@",
        "cp.zeros?\n@",
        "x = (1\n  % 2, @)",
        "x = (1\n  != 2, @)",
    ],
)
def test_python_among_ipythons_syntax_is_found_where_it_stands(project, cell):
    project.write("a.ipynb", notebook(cell.replace("@", CALL)))
    *above, line = cell.partition("@")[0].split("\n")
    expected = 2, len(above) + 1, len(line) + CALL.index("setDevice") + 1
    assert [(f["cell"], f["line"], f["column"]) for f in project.findings(*RAW)] == [expected]


@pytest.mark.parametrize("cell", ["%%bash\n@", "!python -c '@'", "%run a.py @", "'''\n%time @\n'''"])
def test_what_is_not_python_is_left_alone(project, cell):
    project.write("a.ipynb", notebook(cell.replace("@", CALL)))
    assert project.findings(*RAW) == []


@pytest.mark.parametrize("broken", ['"""open', "x = '''", "f(a, [", "x = 'open", "x = \\", "def f():", "if"])
def test_a_broken_cell_does_not_swallow_the_next(project, broken):
    project.write("a.ipynb", notebook(broken, CALL))
    assert [(finding["cell"], finding["line"]) for finding in project.findings(*RAW)] == [(3, 1)]


@pytest.mark.parametrize(
    ("metadata", "count"),
    [
        ({"kernelspec": {"language": "python3"}}, 1),
        ({"language_info": {"name": "Python"}}, 1),
        ({"kernelspec": None, "language_info": {"name": "ipython"}}, 1),
        ({"kernelspec": {"language": "julia"}}, 0),
    ],
)
def test_the_language(project, metadata, count):
    project.write("a.ipynb", notebook(CALL, metadata=metadata))
    assert len(project.findings(*RAW)) == count
