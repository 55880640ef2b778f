"""`rawguard check`."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr
from typing import TYPE_CHECKING, NamedTuple, TextIO

from rawguard.findings.destination import destination, refuse_source_as_output
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import UsageError
from rawguard.findings.reports import write_report
from rawguard.findings.source import Source, language_of
from rawguard.findings.terminal import plural, printable, shown_path, tell
from rawguard.lint.catalog import catalog
from rawguard.lint.commands import summary
from rawguard.lint.engine.batches import checked_before
from rawguard.lint.engine.discovery import Failure, discover
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.run import Run
from rawguard.lint.engine.settings import Flags, Settings
from rawguard.lint.paths import is_library_path
from rawguard.lint.rules import catalog_with_pages

if TYPE_CHECKING:
    from rawguard.lint.engine.fixing import Fixed


class Options(NamedTuple):
    paths: list[str]
    format: str
    output_file: str | None
    quiet: bool
    exit_zero: bool
    fix: bool
    unsafe_fixes: bool
    diff: bool
    write_baseline: str | None
    no_baseline: bool
    stdin_filename: str | None
    statistics: bool
    show_gaps: bool
    show_files: bool
    add_ignores: bool
    jobs: int | None
    no_cache: bool

    @property
    def writes(self) -> bool:
        return (self.fix or self.add_ignores) and not self.diff


def check(flags: Flags, options: Options) -> int:
    refuse_source_as_output(options.output_file)
    settings = Settings(flags)
    if options.show_files:
        return _show_files(options, settings)
    run = Run(
        Engine(settings, options.jobs, use_cache=not options.no_cache),
        use_baseline=not (options.write_baseline or options.no_baseline),
    )
    # Standard output is taken if the fixed source goes there.
    stream = sys.stderr if options.writes and options.stdin_filename is not None else sys.stdout
    with redirect_stderr(io.StringIO() if options.quiet else sys.stderr):
        if options.stdin_filename is None:
            run.check_paths(options.paths or ["."])
        elif sys.stdin:
            run.check_bytes(options.stdin_filename, sys.stdin.buffer.read())
        else:
            raise UsageError("standard input is closed")

        fixed = run.write(_changes(run, options)) if options.writes else 0
        new = [] if options.write_baseline else run.new_findings()
        failing = [found for found in new if settings.fails(found.place.path, found.severity)]
        failing = [] if options.exit_zero else failing
        if options.diff:
            _show_diff(run, options, new)
        elif options.write_baseline:
            _write_baseline(run, options.write_baseline)
        else:
            _report(run, options, _less_earlier_batches(new, run, f"{flags} {options.fix}"), stream)
            _tell_gaps(run, options)
            _tell_of_baseline(run, options, settings)
            _sum_up(run, options, new, failing, fixed)
    for gap in run.large_gaps():
        outcome = "not fully checked, as" if gap.line else "not read:"
        tell(printable(f"warning: {shown_path(gap.path)}: {outcome} {gap.cause}"))
    return tell_failures(run.failures) or int(bool(failing))


def tell_failures(failures: list[Failure]) -> int:
    """Name the files that could not be checked, and return the exit status that they mean."""
    for path, reason in sorted(failures):
        tell(printable(f"error: {shown_path(path)}: {reason}"))
    return 2 if failures else 0


def _show_files(options: Options, settings: Settings) -> int:
    files, failures, _ = discover(options.paths or ["."], settings)
    missing = {path for path in files if not os.path.lexists(path)}
    failures += (Failure(path, "no such file or directory") for path in missing)
    with destination(options.output_file, sys.stdout) as stream:
        stream.writelines(f"{printable(shown_path(path))}\n" for path in files if path not in missing)
    return tell_failures(failures)


def _changes(run: Run, options: Options) -> Iterator[tuple[Source, Fixed]]:
    return run.ignores() if options.add_ignores else run.fixes(unsafe=options.unsafe_fixes)


def _less_earlier_batches(new: list[Diagnostic], run: Run, command: str) -> list[Diagnostic]:
    earlier = checked_before(run.paths, command)
    return [each for each in new if not any(place.path in earlier for place in (each.place, *each.related))]


def _tell_gaps(run: Run, options: Options) -> None:
    for gap in run.gaps if options.show_gaps else ():
        place = f"{shown_path(gap.path)}:{gap.line}" if gap.line else shown_path(gap.path)
        tell(printable(f"gap: {place}: {gap.cause}"))
    if run.skipped:
        tell(printable(summary.skipped(list(map(shown_path, run.skipped)))))


def _report(run: Run, options: Options, new: list[Diagnostic], default: TextIO) -> None:
    if options.writes and run.piped is not None:
        sys.stdout.buffer.write(run.piped)
    for_people = options.format in ("text", "concise")
    with destination(options.output_file, default) as stream:
        if options.statistics:
            print(summary.statistics(new), end="", file=stream if for_people else sys.stderr)
        if new and options.format == "text" and not options.statistics:
            from rawguard.findings.reports.text import write_folded

            write_folded(_most_telling_first(new, run), stream)
        elif not for_people or (new and not options.statistics):
            write_report(
                options.format, new, catalog_with_pages() if options.format == "sarif" else catalog(), stream
            )


def _most_telling_first(found: list[Diagnostic], run: Run) -> list[Diagnostic]:
    """A folded report shows only a rule's first findings. Those in tests, or with one place, say least."""
    root = os.path.commonpath(list(run.paths))
    return sorted(found, key=lambda each: (not is_library_path(each.place.path, root), not each.related))


def _tell_of_baseline(run: Run, options: Options, settings: Settings) -> None:
    gone = run.gone_from_baseline()
    for entry in gone:
        tell(printable(f"gone: {shown_path(entry.path)}: {entry.rule} `{entry.code}`"))
    if gone and (baseline := settings.config_for(gone[0].path).baseline):
        import shlex  # It would add to every start.

        command = f"rawguard check --write-baseline {shlex.quote(shown_path(baseline))}"
        tell(printable(f"Fixed or excused: {plural(len(gone), 'finding')} of the baseline. Run `{command}`."))
    if options.fix and any(each.fix for each in set(run.findings()).difference(run.new_findings())):
        tell("The findings in the baseline were not fixed. To fix them, add `--no-baseline`.")


def _sum_up(run: Run, options: Options, new: list[Diagnostic], failing: list[Diagnostic], fixed: int) -> None:
    known = len(run.findings()) - len(new)
    if options.format in ("text", "concise"):
        if options.add_ignores:
            tell(
                f"Added ignore comments for {plural(fixed, 'finding')}. Give each its reason, after a colon."
            )
        tell(summary.tally(new, files=len(run.paths), fixed=0 if options.add_ignores else fixed, known=known))
        if hints := run.hidden_hints():
            tell(summary.hints(hints))
        if run.gaps:
            tell(summary.gaps(len(run.gaps), are_shown=options.show_gaps))
    if options.format == "text":
        has_baseline, has_python = (
            bool(known or options.no_baseline),
            any(language_of(each) == "python" for each in run.paths),
        )
        for step in summary.next_steps(new, failing, has_baseline=has_baseline, has_python=has_python):
            tell(step)


def _show_diff(run: Run, options: Options, new: list[Diagnostic]) -> None:
    from rawguard.lint.fixes.diff import unified_diff

    changes = list(_changes(run, options))
    with destination(options.output_file, sys.stdout) as stream:
        for before, after in changes:
            stream.buffer.write(unified_diff(before, after.source))
    fixable = sum(len(after.fixed) for _, after in changes)
    has_unsafe = any(diagnostic.fix == "unsafe" for diagnostic in new)
    advice = (
        " --unsafe-fixes shows more."
        if has_unsafe and not (options.unsafe_fixes or options.add_ignores)
        else ""
    )
    verb, files = "ignore" if options.add_ignores else "fix", plural(len(changes), "file")
    tell(f"Would {verb} {fixable:,} of {plural(len(new), 'finding')}, in {files}.{advice}")


def _write_baseline(run: Run, path: str) -> None:
    from rawguard.findings.baseline import write_baseline

    count = write_baseline(path, run.findings(), run.covers, run.paths)
    tell(f"Wrote {plural(count, 'finding')} to {path}.")
