"""The manual's examples run, its links lead somewhere, and its rule pages are the rules' own."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import rawguard
from rawguard.lint.rules import all_rules
from tests.conftest import has_gpu

ROOT = Path(__file__).parents[1]
# The examples on rule pages are for the linter, and tests/lint/test_rule_pages.py gives them to it.
MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- needs: gpu -->\n+)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(ROOT),
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def blocks(language, *, mark_gpu=True):
    for page in MANUAL:
        for number, (needs_gpu, kind, code) in enumerate(BLOCK.findall(page.read_text())):
            if kind == language:
                marks = [pytest.mark.gpu] if needs_gpu and mark_gpu else []
                yield pytest.param(code, bool(needs_gpu), id=f"{page.stem}-{number}", marks=marks)


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("code", "needs_gpu"), list(blocks("python")))
def test_python_examples(code, needs_gpu, tmp_path):
    (tmp_path / "example.py").write_text(code)
    run(sys.executable, "example.py", cwd=tmp_path)


@pytest.mark.parametrize(("code", "needs_gpu"), list(blocks("cpp", mark_gpu=False)))
def test_cpp_examples(code, needs_gpu, tmp_path):
    (tmp_path / "example.cpp").write_text(code)
    flags = ("-std=c++17", "-Wall", "-Wextra", "-Werror", "-I", rawguard.get_include())
    run("g++", *flags, "example.cpp", "-ldl", cwd=tmp_path)
    if needs_gpu and not has_gpu():
        pytest.skip("it compiles, but needs an NVIDIA GPU to run")
    run("./a.out", cwd=tmp_path)


@pytest.mark.parametrize(("code", "needs_gpu"), list(blocks("toml")))
def test_config_examples(code, needs_gpu, tmp_path):
    (tmp_path / "a.cu").write_text("void f() { cudaSetDevice(1); }")
    if "language-server" in tomllib.loads(code):
        pytest.skip("it is an editor's config")
    if linters := tomllib.loads(code).get("linter"):
        command = [word.replace("@{{PATHSFILE}}", "a.cu") for word in linters[0]["command"]]
    else:
        (tmp_path / "rawguard.toml").write_text(code)
        command = ["rawguard", "check", "--no-baseline", "--exit-zero"]
    assert "raw-set-device" in run(*command, cwd=tmp_path)


def test_the_readme_shows_what_the_linter_prints(tmp_path):
    readme = (ROOT / "README.md").read_text()
    command, shown = re.search(
        r"```console\n\$ (rawguard check showcase.*?)\n(.*?)```", readme, re.DOTALL
    ).groups()
    result = subprocess.run(
        command.split(),
        cwd=ROOT,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.stdout == shown


@pytest.mark.parametrize("page", [*MANUAL, *ROOT.glob("docs/rules/*.md")], ids=lambda page: page.name)
def test_links(page):
    for target, _, anchor in (
        link.partition("#")
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", BLOCK.sub("", page.read_text()))
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_rule_pages_are_up_to_date(tmp_path):
    """If this fails, run `python docs/make_rule_pages.py`."""
    run(sys.executable, ROOT / "docs/make_rule_pages.py", tmp_path, cwd=ROOT)
    made, kept = (
        {p.name: p.read_text() for p in folder.glob("*.md")} for folder in (tmp_path, ROOT / "docs/rules")
    )
    assert kept == made
    assert len(made) == len(all_rules()) + 1


def test_the_architecture_quotes_the_rule_as_it_is():
    (quoted,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    assert quoted in (ROOT / "rawguard/lint/rules/late_guard.py").read_text()
