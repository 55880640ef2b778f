"""`--add-ignores` and `--show-files`. A compiler or Python's own parser says that the code is unchanged."""

import ast
import subprocess

import pytest

from tests.lint.test_rule_pages import examples

RAW = "raw-set-device,raw-get-device,raw-device-count"
CPP = [
    "void f() {\n\tcudaSetDevice(1);\n\tcudaSetDevice(2);\n}",
    "void f(int* n) { cudaGetDeviceCount(n); cudaSetDevice(1); }",
    "#define USE(n) \\\n  do { \\\n    cudaSetDevice(n); \\\n  } while (0)\nvoid f() { USE(1); }\n",
    "#define USE(n) cudaSetDevice(n)\n",
    'void f() { use(R"(a\n)", cudaSetDevice(1), R"(b\n)"); }\n',
    "void f() { /* a\n b */ cudaSetDevice(1); /* c\n d */ }\n",
    "void f(int* n) {\n  // rawguard: ignore[raw-device-count]: why\n  cudaGetDeviceCount(n); cudaSetDevice(1);\n}\n",
    'void f() {\r\n  use("é"); cudaSetDevice(1);\r\n}\r\n',
]
PYTHON = [
    "import cupy\ndef f():\n    cupy.cuda.runtime.setDevice(1)  # noqa\n",
    "import cupy\ndef f():\n    x = \\\n        cupy.cuda.runtime.getDevice()\n    return x",
    "import cupy\ndef f():\n    return (1,\n  cupy.cuda.runtime.getDevice())\n",
    'import cupy\ndef f():\n    return """a\n""", cupy.cuda.runtime.getDevice()\n',
]


def ignored(project, name, code, rules=RAW):
    path = project.write(name, code.encode())
    assert project.findings("--select", rules)
    assert project.run("check", "--select", rules, "--add-ignores").status == 0
    changed = path.read_bytes()
    assert project.findings("--select", rules) == []
    assert project.run("check", "--select", rules, "--add-ignores").status == 0
    assert path.read_bytes() == changed
    return changed.decode()


def preprocessed(code):
    command = ["g++", "-E", "-P", "-dD", "-undef", "-nostdinc", "-x", "c++", "-"]
    return "".join(
        subprocess.run(command, input=code, text=True, capture_output=True, check=True).stdout.split()
    )


@pytest.mark.parametrize("code", CPP)
def test_cpp_stays_the_same_program(project, code):
    changed = ignored(project, "a.cu", code)
    assert preprocessed(changed) == preprocessed(code)
    assert changed.count("\r\n") == (changed.count("\n") if "\r" in code else 0)


@pytest.mark.parametrize("code", PYTHON)
def test_python_stays_the_same_program(project, code):
    assert ast.dump(ast.parse(ignored(project, "a.py", code))) == ast.dump(ast.parse(code))


def test_cpp_in_a_python_string_gets_a_comment_of_its_own_language(project):
    code = 'import cupy\nM = cupy.RawModule(code="""\nvoid f() {\n  cudaSetDevice(1);\n}\n""")\n'
    assert "  /* rawguard: ignore[raw-set-device] */ cudaSetDevice(1);\n" in ignored(project, "a.py", code)


def test_another_tools_comment_stays_by_its_line(project):
    assert "// NOLINTNEXTLINE\n  cudaSetDevice(1);" in ignored(
        project, "a.cu", "void f() {\n  // NOLINTNEXTLINE\n  cudaSetDevice(1);\n}\n"
    )


@pytest.mark.parametrize(
    ("rule", "name", "code"), [each for each in examples("Example") if each.values[0] != "unused-ignore"]
)
def test_every_rules_example_can_be_ignored(project, rule, name, code):
    ignored(project, name, code, rule)


def test_the_baselines_findings_get_none_and_a_diff_changes_nothing(project):
    path = project.write("a.cu", "void old() { cudaSetDevice(1); }\n")
    project.run("check", "--select", RAW, "--write-baseline", "known.json")
    before = path.read_text() + "void added() { cudaSetDevice(2); }\n"
    path.write_text(before)
    patch = project.run("check", "--select", RAW, "--baseline", "known.json", "--add-ignores", "--diff").out
    assert patch.count("rawguard: ignore") == 1
    assert "+// rawguard: ignore[raw-set-device]\n void added()" in patch
    assert path.read_text() == before


def test_show_files_lists_what_git_lists_less_what_is_excluded(project):
    for name in ("a.cu", "b/c.py", "b/notes.txt", "build/d.cu", "vendor/e.cu"):
        project.write(name, "void f() { cudaSetDevice(1); }")
    project.write(".gitignore", "build/")
    subprocess.run(["git", "init", "-q"], check=True)
    known = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard", "*.cu", "*.py"], text=True
    )
    result = project.run("check", "--show-files", "--exclude", "vendor")
    assert (result.status, result.out) == (0, known.replace("vendor/e.cu\n", ""))
    assert project.run("check", "--show-files", "missing.cu").status == 2
