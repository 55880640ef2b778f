"""Every rule's examples are its tests."""

import re

import pytest

from rawguard.lint.rules import all_rules

SUFFIXES = {"python": "py", "cpp": "cu"}
CHOSEN = ("--wrappers", "rawguard")


def examples(heading):
    for rule in all_rules().values():
        section = rule.page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        blocks = re.findall(r"```(python|cpp)\n(.*?)```", section, re.DOTALL)
        assert blocks, f"{rule.name} has no code under {heading}"
        for number, (language, code) in enumerate(blocks):
            yield pytest.param(rule.name, f"library.{SUFFIXES[language]}", code, id=f"{rule.name}-{number}")


@pytest.mark.parametrize(("rule", "name", "code"), list(examples("Example")))
def test_example_is_reported_and_its_fix_cures_it(project, rule, name, code):
    project.write(name, code)
    findings = [
        finding for finding in project.findings("--select", "all", *CHOSEN) if finding["rule"] == rule
    ]
    assert findings
    project.fixed(name, code, "--select", rule, "--unsafe-fixes", *CHOSEN)
    left = [
        finding["message"]
        for finding in project.findings("--select", "all", *CHOSEN)
        if finding["rule"] == rule
    ]
    assert left == [finding["message"] for finding in findings if not finding["fix"]]


@pytest.mark.parametrize("rule", all_rules())
def test_a_page_describes_a_fix_if_and_only_if_an_example_has_one(project, rule):
    for number, example in enumerate(examples("Example")):
        if example.values[0] == rule:
            project.write(f"{number}/.git/HEAD", "")
            project.write(f"{number}/{example.values[1]}", example.values[2])
    has_fix = any(finding["fix"] for finding in project.findings("--select", rule, *CHOSEN))
    assert has_fix == ("\n## Fix\n" in all_rules()[rule].page)


@pytest.mark.parametrize(("rule", "name", "code"), list(examples("Use instead")))
def test_cure_is_clean(project, rule, name, code):
    project.write(name, code)
    assert project.findings("--select", rule) == []
