"""One array of findings. Its fields are a promise: add to them, never rename."""

import json
from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.terminal import shown_path


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    rows = ",\n ".join(json.dumps(_row(diagnostic)) for diagnostic in diagnostics)
    print(f"[{rows}]", file=stream)


def _row(diagnostic: Diagnostic) -> dict[str, object]:
    row = {"rule": diagnostic.rule, "severity": diagnostic.severity, **_position(diagnostic.place)}
    row |= {"message": diagnostic.message, "help": diagnostic.help, "fix": diagnostic.fix}
    if diagnostic.related:
        row["related"] = [_related(place) for place in diagnostic.related]
    return row


def _related(place: Place) -> dict[str, object]:
    return {**_position(place), "message": place.caption, **({"role": "fault"} if place.is_fault else {})}


def _position(place: Place) -> dict[str, object]:
    return {
        "path": shown_path(place.path),
        **({} if place.cell is None else {"cell": place.cell}),
        "line": place.line,
        "column": place.column,
        "end_line": place.end_line,
        "end_column": place.end_column,
    }
