"""The rules. Each folder here is found by its being there, so a new rule changes nothing else.

A folder's `__init__.py` declares `RULES`, with their pages and screens. It is imported on every run and
so imports no parser. A rule that reads one file has a `check(file, context)` in `cpp.py` or `python.py`,
which is imported once a file has set off its screen. A rule that crosses files has a
`check(function, program)` in `program.py`, and its screen is the roles that it starts from.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from rawguard.findings.catalog import Catalog, RuleInfo, Severity
from rawguard.lint.syntax.text import Text

# Whether the rule could find anything in a file. It only skips work: findings are the same without it.
Screen = Callable[[Text], bool]


class Rule(NamedTuple):
    name: str
    group: str | None
    summary: str
    # Markdown. The code blocks under "## Example" must be reported, those under "## Use instead" must not.
    page: str
    cpp: Screen | None = None
    python: Screen | None = None
    severity: Severity = "error"
    starts_from: int = 0  # For a rule that crosses files: the roles of the events whose functions it checks.
    is_for_libraries: bool = False  # It skips tests, examples and scripts.

    @property
    def crosses_files(self) -> bool:
        return bool(self.starts_from)


@cache
def rules_by_folder() -> dict[str, tuple[Rule, ...]]:
    folders = sorted(entry.name for entry in os.scandir(os.path.dirname(__file__)) if entry.is_dir())
    modules = [importlib.import_module(f"{__name__}.{name}") for name in folders if not name.startswith("_")]
    return {module.__name__: module.RULES for module in modules if hasattr(module, "RULES")}


@cache
def all_rules() -> dict[str, Rule]:
    return {rule.name: rule for declared in rules_by_folder().values() for rule in declared}


@cache
def crossing_files() -> frozenset[str]:
    return frozenset(rule.name for rule in all_rules().values() if rule.crosses_files)


@cache
def catalog() -> Catalog:
    return Catalog(RuleInfo(r.name, r.group, r.severity, r.summary, r.page) for r in all_rules().values())
