"""`rawguard check`."""

from __future__ import annotations

import sys
from collections import Counter
from typing import NamedTuple

from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.reports import write_report
from rawguard.findings.terminal import plural, printable, shown_path, tell
from rawguard.lint.engine import Engine
from rawguard.lint.rules import catalog
from rawguard.lint.run import Run
from rawguard.lint.workspace.settings import Flags, Settings


class Options(NamedTuple):
    paths: list[str]
    format: str
    fix: bool
    unsafe_fixes: bool
    diff: bool
    write_baseline: str | None
    no_baseline: bool
    stdin_filename: str | None
    statistics: bool
    jobs: int | None


def check(flags: Flags, options: Options) -> int:
    run = Run(
        Engine(Settings(flags)),
        options.jobs,
        use_baseline=not (options.write_baseline or options.no_baseline),
    )
    if options.stdin_filename is None:
        run.check_paths(options.paths or ["."])
    else:
        run.check_bytes(options.stdin_filename, sys.stdin.buffer.read())

    if options.diff:
        status = _show_diff(run, options)
    else:
        fixed = run.fix(unsafe=options.unsafe_fixes) if options.fix else 0
        status = (
            _write_baseline(run, options.write_baseline)
            if options.write_baseline
            else _report(run, options, fixed)
        )
    for path, reason in sorted(run.failures):
        tell(printable(f"error: {shown_path(path)}: {reason}"))
    return 2 if run.failures else status


def _report(run: Run, options: Options, fixed: int) -> int:
    stream = sys.stdout
    if options.fix and run.piped is not None:
        sys.stdout.buffer.write(run.piped)
        stream = sys.stderr
    new = run.new_findings()
    for_people = options.format in ("text", "concise")
    if options.statistics:
        print(_statistics(new), end="", file=stream if for_people else sys.stderr)
    if not for_people or (new and not options.statistics):
        write_report(options.format, new, catalog(), stream)
    stream.flush()
    if gone := run.gone_from_baseline():
        for entry in gone:
            tell(printable(f"gone: {shown_path(entry.path)}: {entry.rule} `{entry.code}`"))
        tell(f"Gone from the code: {plural(len(gone), 'finding')} of the baseline. Run `--write-baseline`.")
    if for_people:
        tell(_summary(run, new, fixed))
    return int(bool(new))


def _statistics(diagnostics: list[Diagnostic]) -> str:
    fixable = Counter(diagnostic.rule for diagnostic in diagnostics if diagnostic.fix)
    counts = sorted(
        Counter(diagnostic.rule for diagnostic in diagnostics).items(), key=lambda c: (-c[1], c[0])
    )
    return "".join(
        f"{count:6}  {rule}" + (f" ({fixable[rule]} fixable)\n" if fixable[rule] else "\n")
        for rule, count in counts
    )


def _summary(run: Run, new: list[Diagnostic], fixed: int) -> str:
    parts = [
        f"Checked {plural(len(run.paths), 'file')}: {plural(len(new), 'finding') if new else 'no findings'}"
    ]
    if fixed:
        parts.append(f"{fixed:,} fixed")
    if known := len(run.findings()) - len(new):
        parts.append(f"{known:,} more in the baseline")
    fixes = Counter(diagnostic.fix for diagnostic in new)
    if fixes["safe"]:
        parts.append(f"{fixes['safe']:,} fixable with --fix")
    if fixes["unsafe"]:
        parts.append(f"{fixes['unsafe']:,} fixable with --fix --unsafe-fixes")
    return ", ".join(parts) + "."


def _show_diff(run: Run, options: Options) -> int:
    from rawguard.lint.fixes.diff import unified_diff

    changes = list(run.fixes(unsafe=options.unsafe_fixes))
    for before, after in changes:
        sys.stdout.buffer.write(unified_diff(before, after.source))
    sys.stdout.flush()
    fixable, found = sum(len(after.fixed) for _, after in changes), len(run.new_findings())
    hint = ""
    if not options.unsafe_fixes and any(diagnostic.fix == "unsafe" for diagnostic in run.new_findings()):
        hint = " --unsafe-fixes shows more."
    tell(f"Would fix {fixable:,} of {plural(found, 'finding')}, in {plural(len(changes), 'file')}.{hint}")
    return int(bool(found))


def _write_baseline(run: Run, path: str) -> int:
    from rawguard.findings.baseline import write_baseline

    count = write_baseline(path, run.findings(), run.covers)
    tell(f"Wrote {plural(count, 'finding')} to {path}.")
    return 0
