"""One array of findings. Its fields are a promise: add to them, never rename."""

import json
from typing import TextIO

from rawguard.lint.diagnostics import Diagnostic, Place
from rawguard.lint.terminal import shown_path


def write(diagnostics: list[Diagnostic], stream: TextIO) -> None:
    rows = ",\n ".join(json.dumps(_row(diagnostic)) for diagnostic in diagnostics)
    print(f"[{rows}]", file=stream)


def _row(diagnostic: Diagnostic) -> dict[str, object]:
    row = {"rule": diagnostic.rule, **_position(diagnostic.place)}
    row |= {"message": diagnostic.message, "help": diagnostic.help, "fix": diagnostic.fix}
    if diagnostic.related:
        row["related"] = [{**_position(place), "message": place.caption} for place in diagnostic.related]
    return row


def _position(place: Place) -> dict[str, object]:
    return {
        "path": shown_path(place.path),
        **({} if place.cell is None else {"cell": place.cell}),
        "line": place.line,
        "column": place.column,
        "end_line": place.end_line,
        "end_column": place.end_column,
    }
