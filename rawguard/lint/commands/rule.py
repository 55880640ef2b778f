"""`rawguard rule`."""

from __future__ import annotations

from rawguard.findings.errors import UsageError, unknown
from rawguard.lint.catalog import catalog
from rawguard.lint.rule import Rule
from rawguard.lint.rules import load

_SEVERITIES = {
    "error": "On by default, and an error unless this page says otherwise",
    "warning": "On by default, and a warning unless this page says otherwise",
    "hint": "A hint: selected only by name or by `all`",
}
_FENCES = {"C++": "```cpp", "Python": "```python"}


def explain(name: str | None) -> int:
    if name is None:
        for rule in catalog().values():
            print(f"{rule.name:24}{rule.group or '(always)':10}{rule.severity:9}{rule.summary}")
    elif name in catalog():
        print(page_of(load(name)), end="")
    else:
        raise UsageError(unknown("rule", name, catalog()))
    return 0


def page_of(rule: Rule) -> str:
    languages = " and ".join(name for name, fence in _FENCES.items() if fence in rule.page)
    group = f"Group `{rule.group}`. " if rule.group else ""
    return f"# {rule.name}\n\n{group}{languages}. {_SEVERITIES[rule.severity]}.\n\n{rule.page.strip()}\n"
