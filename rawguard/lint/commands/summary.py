"""The last lines of `rawguard check`: what was found, and what to do next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rawguard.findings.catalog import SEVERITIES
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.terminal import plural

_TOO_MANY_AT_ONCE = 20
_MOST_NAMED = 3
_PROVED_BY = {
    "rawguard run": "broadcast-output kernel-signature overlapping-output",
    "rawguard run --vary": "lost-write unchecked-output unchecked-strides",
    "rawguard run --elsewhere": "cached-device-state default-stream discarded-guard "
    "hard-coded-device late-guard thread-without-device unguarded-launch",
}
_PROOFS = {rule: command for command, rules in _PROVED_BY.items() for rule in rules.split()}


def statistics(diagnostics: list[Diagnostic]) -> str:
    fixable = Counter(diagnostic.rule for diagnostic in diagnostics if diagnostic.fix)
    counts = Counter(diagnostic.rule for diagnostic in diagnostics)
    return "".join(
        f"{counts[rule]:6}  {rule}" + (f" ({fixable[rule]} fixable)\n" if fixable[rule] else "\n")
        for rule in sorted(counts, key=lambda rule: (-counts[rule], rule))
    )


def tally(new: list[Diagnostic], *, files: int, fixed: int, known: int) -> str:
    counts = Counter(diagnostic.severity for diagnostic in new)
    kinds = ", ".join(plural(counts[severity], severity) for severity in SEVERITIES if counts[severity])
    found = f"{plural(len(new), 'finding')} ({kinds})" if new else "no findings"
    fixes = Counter(diagnostic.fix for diagnostic in new)
    parts = {
        "fixed": fixed,
        "more in the baseline": known,
        "fixable with --fix": fixes["safe"],
        "fixable with --fix --unsafe-fixes": fixes["unsafe"],
    }
    details = "".join(f", {count:,} {words}" for words, count in parts.items() if count)
    return f"Checked {plural(files, 'file')}: {found}{details}."


def hints(hidden: list[Diagnostic]) -> str:
    rules = ",".join(sorted({diagnostic.rule for diagnostic in hidden}))
    return f"{plural(len(hidden), 'hint')} not shown. To see hints, add `--extend-select {rules}`."


def gaps(count: int, *, are_shown: bool) -> str:
    advice = "" if are_shown else " `--show-gaps` says where."
    return f"{plural(count, 'gap')}: code that could not be judged.{advice}"


def skipped(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return f"Skipped, as neither C++ nor Python: {', '.join(paths[:_MOST_NAMED])}{more}."


def _proof(new: list[Diagnostic]) -> str | None:
    """Return the command that would show the commonest of the gravest findings happening, if any would."""
    provable = [each for each in new if each.rule in _PROOFS]
    if not provable:
        return None
    rule = _commonest([each for each in provable if each.severity == "error"] or provable)
    return f"To see `{rule}` happen, run your tests on a GPU: `{_PROOFS[rule]} pytest`."


def _commonest(diagnostics: list[Diagnostic]) -> str:
    return Counter(diagnostic.rule for diagnostic in diagnostics).most_common(1)[0][0]


def next_steps(
    new: list[Diagnostic], failing: list[Diagnostic], *, has_baseline: bool, has_python: bool
) -> Iterator[str]:
    """Yield advice for a run that found `new`, of which `failing` make the exit status 1."""
    errors = [diagnostic for diagnostic in new if diagnostic.severity == "error"]
    if first := errors or new:
        rule = _commonest(first)
        task = f"fix the {'error' if len(errors) == 1 else 'errors'}" if errors else "review what is listed"
        yield f"Next: {task}. `rawguard rule {rule}` explains that rule."
    if has_python and (proof := _proof(new)):
        yield proof
    if fixes := {diagnostic.fix for diagnostic in first if diagnostic.fix}:
        flags = "--diff --unsafe-fixes" if "unsafe" in fixes else "--diff"
        yield f"`{flags}` shows the fixes without applying them."
    if len(failing) > len(errors):
        yield "`--fail-on error` lets warnings pass, and `--ignore RULE` turns a rule off."
    if len(failing) > _TOO_MANY_AT_ONCE and not has_baseline:
        yield "To fail only on new findings, run `rawguard init`, which writes a baseline."
