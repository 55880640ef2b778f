"""The rules. Each file here is one, and sets `RULE`."""

from __future__ import annotations

import importlib
import json
import os
from functools import cache
from typing import TYPE_CHECKING

from rawguard.findings.catalog import Catalog, RuleInfo
from rawguard.lint.catalog import Listing

if TYPE_CHECKING:
    from rawguard.lint.rule import Rule


@cache
def load(name: str) -> Rule:
    rule: Rule = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").RULE
    return rule


def all_rules() -> dict[str, Rule]:
    """Import every rule's file, whatever the index says."""
    files = (
        name for name in os.listdir(os.path.dirname(__file__)) if name.endswith(".py") and name[0] != "_"
    )
    return {rule.name: rule for rule in (load(name.removesuffix(".py")) for name in sorted(files))}


def catalog_with_pages() -> Catalog:
    return Catalog(RuleInfo(*rule[:5]) for rule in all_rules().values())


def index_text() -> str:
    """Return what `index.json` should hold."""
    rules = all_rules().values()
    rows = (
        Listing(*rule[:4], rule.needs, rule.leads is not None, rule.is_for_libraries, rule.enforces_wrappers)
        for rule in rules
    )
    return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n"
