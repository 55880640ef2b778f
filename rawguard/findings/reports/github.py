"""GitHub Actions workflow commands, which become annotations on a pull request."""

import re
from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.reports import full_message, location
from rawguard.findings.terminal import printable, shown_path

_COMMANDS = {"error": "error", "warning": "warning", "hint": "notice"}


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    for diagnostic in diagnostics:
        place = diagnostic.place
        fields = {
            "title": f"rawguard ({diagnostic.rule})",
            "file": shown_path(place.path),
            "line": place.stored_line,
        }
        if place.cell is None:
            fields["endLine"] = place.end_line
            if place.end_line == place.line:
                fields |= {"col": place.column, "endColumn": place.end_column}
        properties = ",".join(f"{key}={_escape(str(value), ':,')}" for key, value in fields.items())
        # The log shows only the message, so it repeats the place.
        message = f"{location(place)}: {diagnostic.rule} {full_message(diagnostic)}"
        print(f"::{_COMMANDS[diagnostic.severity]} {properties}::{_escape(message)}", file=stream)


def _escape(text: str, also: str = "") -> str:
    return printable(re.sub(f"[%\r\n{also}]", lambda match: f"%{ord(match[0]):02X}", text))
