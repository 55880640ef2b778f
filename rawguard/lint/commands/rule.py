"""`rawguard rule`."""

from __future__ import annotations

from rawguard.lint.errors import UsageError
from rawguard.lint.rules import Rule, all_rules, unknown


def explain(name: str | None) -> int:
    rules = all_rules()
    if name is None:
        for rule in rules.values():
            print(f"{rule.name:24}{rule.group or '(always)':10}{rule.summary}{' (a hint)' * rule.is_hint}")
    elif name in rules:
        print(page_of(rules[name]), end="")
    else:
        raise UsageError(unknown("rule", name, rules))
    return 0


def page_of(rule: Rule) -> str:
    languages = " and ".join(name for name, has in (("C++", rule.cpp), ("Python", rule.python)) if has)
    group = f"Group `{rule.group}`. " if rule.group else ""
    when = "A hint: selected only by name or by `all`" if rule.is_hint else "On by default"
    return f"# {rule.name}\n\n{group}{languages}. {when}.\n\n{rule.page.strip()}\n"
