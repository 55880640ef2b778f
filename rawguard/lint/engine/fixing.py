"""Fixes and checks some sources until no fix is left, and puts each result in its file's place."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rawguard.findings.atomic import write_atomically
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError, describe_os_error
from rawguard.findings.source import Source, read_bytes
from rawguard.lint.engine.discovery import Failure
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.record import Found
from rawguard.lint.engine.sources import as_file_error, directives_of
from rawguard.lint.fixes.apply import apply_fixes

# Fixes that collide wait for the next round. Real code needs two or three.
_MAX_ROUNDS = 20

Sieve = Callable[[list[Diagnostic]], list[Diagnostic]]


class Fixed(NamedTuple):
    source: Source
    fixed: list[Diagnostic]


def fix_sources(
    engine: Engine,
    sources: dict[str, Source],
    sieve: Sieve,
    on_failure: Callable[[Failure], None],
    *,
    unsafe: bool,
) -> dict[str, Fixed]:
    """Fix these sources together, as one's fix may settle another's. `sieve` keeps what is to be fixed."""
    results = {path: Fixed(source, []) for path, source in sources.items()}
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        found = engine.check({path: result.source.encoded() for path, result in results.items()}).found
        wanted, by_file = set(sieve([each.diagnostic for each in found])), dict[str, list[Found]]()
        for each in sorted(found, key=lambda each: each.diagnostic.order()):
            if each.fix and (each.fix.safe or unsafe) and each.diagnostic in wanted:
                by_file.setdefault(each.diagnostic.place.path, []).append(each)
        if not (paths := sorted(by_file.keys() & results.keys())):
            break
        for path in paths:
            try:
                if not rounds_left:
                    raise FileError(
                        "a bug in rawguard: the fixes do not settle, so the file is left as it is"
                    )
                with as_file_error():
                    results[path] = _fix_once(results[path], by_file[path])
            except FileError as error:
                on_failure(Failure(path, str(error)))
                del results[path]
    return results


def _fix_once(before: Fixed, found: list[Found]) -> Fixed:
    fixes = [each.fix for each in found if each.fix]
    source, applied = apply_fixes(before.source, fixes, directives_of(before.source))
    return Fixed(source, [*before.fixed, *(each.diagnostic for each in found if each.fix in applied)])


def replace_file(before: Source, after: Source) -> None:
    if read_bytes(before.path) != before.encoded():
        raise FileError(
            "not fixed: the file changed while it was being checked, or its encoding would change other bytes"
        )
    try:
        write_atomically(before.path, after.encoded())
    except OSError as error:
        raise FileError(f"not fixed: {describe_os_error(error)}") from error
