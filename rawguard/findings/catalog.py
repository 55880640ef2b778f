"""The names, groups and severities of a command's rules, and what a selector such as `device` stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from rawguard.findings.errors import UsageError, unknown

Severity = Literal["error", "warning", "hint"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "hint")  # gravest first
FAIL_LEVELS = SEVERITIES[:2]  # what `fail-on` takes
GROUPS = ("device", "overlap", "kernel")
UNUSED_IGNORE = "unused-ignore"

# What `rawguard run` can report, with each fault's group. The linter spares comments that name these.
RUN_FAULTS = {
    "cached-device-state": "device",
    "cuda-after-fork": "device",
    "default-stream": "device",
    "stray-context": "device",
    "wrong-device": "device",
    "broadcast-output": "overlap",
    "overlapping-output": "overlap",
    "index-overflow": "kernel",
    "kernel-signature": "kernel",
    "lost-write": "kernel",
    "out-of-bounds": "kernel",
    "unchecked-strides": "kernel",
    "unwritten-memory": "kernel",
}


class RuleInfo(NamedTuple):
    name: str
    group: str | None
    severity: Severity  # A rule whose findings are all hints runs only if it is named.
    summary: str
    page: str  # Markdown, whose first paragraph stands alone


class Catalog(Mapping[str, RuleInfo]):
    """The rules of one command by name, in the order in which they are listed."""

    def __init__(self, rules: Iterable[RuleInfo]) -> None:
        ordered = sorted(rules, key=lambda rule: ((*GROUPS, None).index(rule.group), rule.name))
        self._rules = {rule.name: rule for rule in ordered}
        self.defaults = frozenset(rule.name for rule in ordered if rule.severity != "hint")

    def __getitem__(self, name: str) -> RuleInfo:
        return self._rules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)

    def expand(self, selectors: Iterable[str], *, hints_too: bool = True) -> frozenset[str]:
        """Return the rules that these rule names, group names or `all` stand for."""
        names: set[str] = set()
        for selector in selectors:
            if selector == "all":
                names.update(self)
            elif selector in GROUPS:
                names.update(n for n in (self if hints_too else self.defaults) if self[n].group == selector)
            elif selector in self:
                names.add(selector)
            else:
                raise UsageError(unknown("rule", selector, [*self, *GROUPS, "all"]))
        return frozenset(names)

    def named_by(self, selectors: Iterable[str]) -> frozenset[str]:
        """Return the rules whose hints these selectors ask for. A group asks for none."""
        return self.expand(selector for selector in selectors if selector not in GROUPS)
