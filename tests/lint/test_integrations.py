"""An installed wheel, the real pre-commit and the real lintrunner."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from rawguard.findings.source import CPP_SUFFIXES, CYTHON_SUFFIXES, PYTHON_SUFFIXES
from tests.lint.harness import HINTED, commit_all, run

ROOT = Path(__file__).parents[2]
COOKIES = ("UTF-8", "utf8", "utf-8-unix", "utf_8")
RESTORE = "void f(int d) {\r\n  int s;\r\n  cudaGetDevice(&s);\r\n  cudaSetDevice(d);\r\n  cudaSetDevice(s);\r\n}\r\n"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "rawguard", copy / "rawguard", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml", "rawguard.pth"):
        shutil.copy(ROOT / name, copy)
    commit_all(copy)
    return copy


@pytest.mark.slow
def test_the_wheel_from_a_git_url_runs_outside_the_checkout(project, repository, tmp_path):
    pip, scripts = (sys.executable, "-m", "pip"), tmp_path / "venv/bin"
    run(*pip, "wheel", "-q", "--no-deps", "-w", tmp_path, f"git+{repository.as_uri()}")
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    run(*pip, "--python", scripts / "python", "install", "-q", "--no-compile", *tmp_path.glob("*.whl"))
    project.write("a.py", "import cupy\ndef f():\n    cupy.cuda.Device(1).use()\n")
    assert "a.py:3:25: raw-set-device" in run(scripts / "rawguard", "check", status=1)
    run(scripts / "rawguard", "check", "--fix", "--unsafe-fixes", "--wrappers", "rawguard")
    installed = Path(run(scripts / "rawguard", "include-dir").strip()).parent
    assert installed.is_relative_to(scripts.parent)
    for data in (path for path in (repository / "rawguard").rglob("*") if path.is_file()):
        assert (installed / data.relative_to(repository / "rawguard")).exists()
    run(scripts / "python", "-c", "from rawguard.runtime import *; device_count(); overlap(b'a', b'b')")


@pytest.mark.slow
def test_pre_commit(project, repository):
    revision = run("git", "rev-parse", "HEAD", cwd=repository).strip()
    documented = re.findall(
        r"```yaml\n(repos:.*?)```", (ROOT / "docs/integrations.md").read_text(), re.DOTALL
    )
    config = yaml.safe_load(documented[-1])
    (entry,) = config["repos"]
    lenient = {"id": "rawguard", "alias": "errors", "args": ["--fail-on=error"]}
    entry.update(repo=str(repository), rev=revision, hooks=[*entry["hooks"], {"id": "rawguard-fix"}, lenient])
    project.write(".pre-commit-config.yaml", yaml.dump(config))
    project.write("rawguard.toml", 'wrappers = "rawguard"\nexclude = ["vendor"]')
    source = project.write("a b.cu", RESTORE.encode())
    project.write("vendor/a.cu", RESTORE.encode())
    hip = project.write("k.hip", "void f() { hipSetDevice(0); }")
    commit_all(project.root)

    shown = run("pre-commit", "run", "rawguard", "--all-files", status=1)
    found = set(re.findall(r"(?m)^(.+):\d+:\d+: raw\S+ \[(\w+)\]", shown))
    assert found == {("a b.cu", "error"), ("a b.cu", "warning"), ("k.hip", "warning")}
    assert "[WARNING]" not in shown
    run("pre-commit", "run", "errors", "--files", "k.hip")
    run("pre-commit", "run", "errors", "--files", "a b.cu", status=1)
    hip.write_text("")
    assert "files were modified" in run("pre-commit", "run", "rawguard-fix", "--all-files", status=1)
    assert b"rawguard::RestoreDevice(s);\r\n" in source.read_bytes()
    run("pre-commit", "run", "--all-files")


def test_the_hooks_take_every_suffix_that_the_linter_does():
    for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()):
        for suffix in f"{CPP_SUFFIXES} {PYTHON_SUFFIXES} {CYTHON_SUFFIXES}".split():
            assert all(re.search(hook["files"], name) for name in (f"a.{suffix}", f"A.{suffix.upper()}.in"))
        assert not re.search(hook["files"], "a.cu.txt")


def lint_messages(*arguments, status):
    return [
        json.loads(line)
        for line in run("lintrunner", "--output=json", *arguments, status=status).splitlines()
    ]


def test_lintrunner_reports_and_applies(project):
    shutil.copy(ROOT / ".lintrunner.toml", project.root)
    project.write("rawguard.toml", 'wrappers = "rawguard"\nselect = ["all"]')
    source = project.write("a b.cu", b"\xef\xbb\xbf" + RESTORE.encode())
    latin = project.write("latin.cu", b"// \xe9\nvoid f() { cudaSetDevice(1); }\n")
    project.write("hint.py", HINTED)
    for cookie in COOKIES:
        project.write(
            f"{cookie}.py", f"# coding: {cookie}\nimport cupy  # é\ndef f(): cupy.cuda.Device(1).use()\n"
        )
    commit_all(project.root)

    messages = {Path(message["path"]).name: message for message in lint_messages("--all-files", status=1)}
    severities = [messages[name]["severity"] for name in ("a b.cu", "latin.cu", "hint.py")]
    assert severities == ["error", "warning", "advice"]
    assert all("set_device(1)" in messages[f"{cookie}.py"]["replacement"] for cookie in COOKIES)
    assert (messages["latin.cu"]["line"], messages["latin.cu"].get("replacement")) == (2, None)
    assert messages["a b.cu"]["description"].count("Line ") == 3
    run("lintrunner", "-a", source)
    assert source.read_bytes() == project.fixed("same.cu", b"\xef\xbb\xbf" + RESTORE.encode())
    assert "raw-set-device" in run("lintrunner", "-a", latin, status=1)

    project.write("rawguard.toml", "selct = []")
    assert "did you mean" in lint_messages(source, status=1)[0]["description"]


def test_the_documented_swap_for_pytorchs_grep_rule(project):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/integrations.md").read_text(), re.DOTALL)
    project.write(".lintrunner.toml", next(block for block in blocks if "RAWCUDADEVICE" in block))
    project.write(
        "aten/a.cpp", "// cudaGetDevice(&d)\nvoid f() { cudaSetDevice(1); cudaGetDeviceProperties(&p, 1); }"
    )
    for name in ("c10/cuda/CUDAFunctions.cpp", "other/a.cpp", "aten/native_functions.yaml"):
        project.write(name, RESTORE)
    commit_all(project.root)
    (message,) = lint_messages("--all-files", status=1)
    assert (message["code"], Path(message["path"]).name, message["line"]) == ("RAWCUDADEVICE", "a.cpp", 2)
    assert "c10::cuda::SetDevice" in message["description"]


def test_this_repository_passes_its_own_lintrunner_config():
    files = [path for folder in ("rawguard", "tests", "benchmarks") for path in (ROOT / folder).rglob("*.*")]
    run("lintrunner", *(path for path in files if path.suffix != ".pyc"), cwd=ROOT)
