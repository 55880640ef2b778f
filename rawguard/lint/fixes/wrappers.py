"""What to say of a raw call, and what replaces it, in either language."""

from __future__ import annotations

from rawguard.lint.api.wrappers import RAWGUARD, Wrappers
from rawguard.lint.facts.cpp.file import CppFacts
from rawguard.lint.facts.raw_calls import RawUse
from rawguard.lint.facts.restores import Restore
from rawguard.lint.finding import Fix
from rawguard.lint.fixes.cpp_wrappers import fixer_of


def cure_for(use: RawUse, restore: Restore | None, chosen: Wrappers | None) -> tuple[str, Fix | None]:
    """Return the advice and the fix. `chosen` are the wrappers that the user has named, if any.

    Wrappers are a dependency, so no fix chooses them for a project.
    """
    if isinstance(use.file, CppFacts):
        fixer = fixer_of(use.file, chosen)
        advice, fix, needed = fixer.advice(use.name, restore), fixer.fix(use.span, restore), fixer.wrappers
    else:
        from rawguard.lint.fixes import python_wrappers

        (advice, fix), needed = python_wrappers.cure_for(use, restore), RAWGUARD
    if fix and chosen is None:
        return f"{advice} `--wrappers {needed.name}` offers that as a fix.", None
    return advice, fix if chosen and chosen.name == needed.name else None
