"""What the engine must know of each rule before any file needs it, so that most runs import none.

`rules/index.json` holds it, and `python docs/make_rule_pages.py` writes that from the rules.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from rawguard.findings.catalog import Catalog, RuleInfo, Severity

INDEX = os.path.join(os.path.dirname(__file__), "rules", "index.json")


class Listing(NamedTuple):
    name: str
    group: str | None
    severity: Severity
    summary: str
    needs: Sequence[Sequence[int]]
    crosses_files: bool
    is_for_libraries: bool
    enforces_wrappers: bool


@cache
def listings() -> dict[str, Listing]:
    with open(INDEX, "rb") as stream:
        return {row[0]: Listing(*row) for row in json.load(stream)}


@cache
def catalog() -> Catalog:
    """Return the rules without their pages."""
    return Catalog(RuleInfo(*listing[:4], "") for listing in listings().values())
