"""What a rule declares about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.catalog import Severity

if TYPE_CHECKING:
    from rawguard.lint.facts.either import Facts
    from rawguard.lint.finding import Finding, Gap
    from rawguard.lint.graph.program import Program
    from rawguard.lint.model import Function


class Rule(NamedTuple):
    name: str
    group: str | None
    severity: Severity
    summary: str
    # In Markdown. The code blocks under "## Example" must be reported, and those under "## Use instead" not.
    page: str
    # A function is checked if it meets any one of these alternatives, by showing a sign of some role in each
    # of its masks. The rarest mask comes first. This only skips work: `check` must be right for any function.
    needs: Sequence[Sequence[int]] = ()
    check: Callable[[Function, Program], Iterable[Finding | Gap]] | None = None
    # A rule that judges a whole file has this in place of `check`. It gets the functions that meet its needs.
    check_file: Callable[[Facts, Iterable[Function], Program], Iterable[Finding]] | None = None
    # Only a rule that crosses files has this. Given a file's functions, it returns all others whose
    # findings may have a place in them.
    leads: Callable[[list[Function], Program], Iterable[Function]] | None = None
    is_for_libraries: bool = False  # It skips tests, examples and scripts.
    enforces_wrappers: bool = False  # In a project that has wrappers, its hints are warnings.
