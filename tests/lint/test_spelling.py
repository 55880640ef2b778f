"""No comment, line break, pair of parentheses or name of a local variable changes a finding."""

import ast
import os
import random
import re
import textwrap
from pathlib import Path

import pytest

from rawguard.lint.rules import all_rules
from tests.lint.harness import MARK
from tests.lint.rewriting import REWRITES
from tests.lint.rules.test_array_screens import SAMPLES

SEEDS = range(int(os.environ.get("RAWGUARD_TEST_SEEDS", "2")))
# To this rule a comment is a reason, and to that one it is the subject.
ARGUMENTS = ("--select", "all", "--ignore", "overlap-check-disabled,unused-ignore", "--no-cache")


def samples():
    """Yield the code on the rules' pages, and each string of the rules' tests that marks a finding."""
    for rule in all_rules().values():
        yield from re.findall(r"```(?:python|cpp)\n(.*?)```", rule.page, re.DOTALL)
    yield from (MARK.sub("", textwrap.dedent(each)) for each in SAMPLES.values())
    for path in sorted(Path(__file__).with_name("rules").glob("test_*.py")):
        strings = (
            node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)
        )
        yield from (
            MARK.sub("", textwrap.dedent(each))
            for each in strings
            if isinstance(each, str) and MARK.search(each)
        )


def suffix_of(code):
    try:
        ast.parse(code)
    except SyntaxError:
        return "cu" if re.search(r"[;}]\s*$", code) and not re.search(r"(?m)^(?:import|def) ", code) else None
    return "py"


def summary(project):
    by_file = {}
    for finding in project.findings(*ARGUMENTS):
        facts = finding["rule"], finding["severity"], len(finding.get("related", ()))
        by_file.setdefault(finding["path"], []).append(facts)
    return {path: sorted(facts) for path, facts in by_file.items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", REWRITES)
def test_a_rewrite_changes_no_finding(project, kind, seed):
    usable = [code for code in samples() if suffix_of(code) and "rawguard: " not in code]
    files = {f"{number}/library.{suffix_of(code)}": code.encode() for number, code in enumerate(usable)}
    for name, code in files.items():
        project.write(Path(name).with_name(".git") / "HEAD", "")
        project.write(name, code)
    before, rng = summary(project), random.Random(seed)
    assert sum(map(len, before.values())) > 400
    for name, code in files.items():
        project.write(name, REWRITES[kind][name.endswith(".py")](code, rng))
    after = summary(project)
    assert [name for name in files if before.get(name) != after.get(name)] == []
