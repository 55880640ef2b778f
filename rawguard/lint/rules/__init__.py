"""The rules. Each folder here is found by its being there, so a new rule changes nothing else.

A folder's `__init__.py` declares `RULES`, with their pages and triggers. It is imported on every
run and so imports no parser. Its `cpp.py` and `python.py` each have a `check(file, context)`, and
are imported only once a file has set off a trigger.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from rawguard.lint.errors import UsageError

GROUPS = ("device", "overlap", "kernel")
UNUSED_IGNORE = "unused-ignore"

# Given a file's bytes, whether the rule could find anything in it. It must be fast and sharp.
Trigger = Callable[[bytes], bool]


class Rule(NamedTuple):
    name: str
    group: str | None
    summary: str
    # Markdown. The code blocks under "## Example" must be reported, those under "## Use instead" must not.
    page: str
    cpp: Trigger | None = None
    python: Trigger | None = None
    is_hint: bool = False  # selected only by name or by `all`


def mentions(data: bytes, *words: bytes) -> bool:
    return any(map(data.__contains__, words))


@cache
def rules_by_folder() -> dict[str, tuple[Rule, ...]]:
    folders = sorted(entry.name for entry in os.scandir(os.path.dirname(__file__)) if entry.is_dir())
    modules = [importlib.import_module(f"{__name__}.{name}") for name in folders if not name.startswith("_")]
    return {module.__name__: module.RULES for module in modules if hasattr(module, "RULES")}


@cache
def all_rules() -> dict[str, Rule]:
    rules = [rule for declared in rules_by_folder().values() for rule in declared]
    rules.sort(key=lambda rule: ((*GROUPS, None).index(rule.group), rule.name))
    return {rule.name: rule for rule in rules}


def default_rules() -> frozenset[str]:
    return frozenset(name for name, rule in all_rules().items() if not rule.is_hint)


def expand(selectors: Iterable[str], *, hints_too: bool = True) -> frozenset[str]:
    """The rules that these rule names, group names or `all` stand for."""
    rules = all_rules()
    names: set[str] = set()
    for selector in selectors:
        if selector == "all":
            names.update(rules)
        elif selector in GROUPS:
            names.update(
                r.name for r in rules.values() if r.group == selector and (hints_too or not r.is_hint)
            )
        elif selector in rules:
            names.add(selector)
        else:
            raise UsageError(unknown("rule", selector, [*rules, *GROUPS, "all"]))
    return frozenset(names)


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that is none of `choices`."""
    import difflib

    choices = list(choices)
    close = difflib.get_close_matches(name.lower(), [choice.lower() for choice in choices], n=1)
    if not close:
        return f"unknown {kind} `{name}`; the choices are {', '.join(choices)}"
    return f"unknown {kind} `{name}`; did you mean `{next(c for c in choices if c.lower() == close[0])}`?"
