"""`rawguard rule`."""

from __future__ import annotations

from rawguard.findings.errors import UsageError, unknown
from rawguard.lint.rules import Rule, all_rules, catalog

_SEVERITIES = {
    "error": "An error, on by default",
    "warning": "A warning, on by default",
    "hint": "A hint: selected only by name or by `all`",
}


def explain(name: str | None) -> int:
    rules = all_rules()
    if name is None:
        for rule in catalog().values():
            print(f"{rule.name:24}{rule.group or '(always)':10}{rule.severity:9}{rule.summary}")
    elif name in rules:
        print(page_of(rules[name]), end="")
    else:
        raise UsageError(unknown("rule", name, rules))
    return 0


def page_of(rule: Rule) -> str:
    shown = (("C++", rule.cpp or "```cpp" in rule.page), ("Python", rule.python or "```python" in rule.page))
    languages = " and ".join(name for name, is_shown in shown if is_shown)
    group = f"Group `{rule.group}`. " if rule.group else ""
    return f"# {rule.name}\n\n{group}{languages}. {_SEVERITIES[rule.severity]}.\n\n{rule.page.strip()}\n"
