"""GitLab's Code Quality report."""

import json
from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.reports import full_message, with_fingerprints
from rawguard.findings.terminal import shown_path

_SEVERITIES = {"error": "major", "warning": "minor", "hint": "info"}


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    rows = [
        {
            "check_name": diagnostic.rule,
            "description": full_message(diagnostic),
            "fingerprint": fingerprint,
            "severity": _SEVERITIES[diagnostic.severity],
            "location": {
                "path": shown_path(diagnostic.place.path),
                "lines": {"begin": diagnostic.place.stored_line},
            },
        }
        for diagnostic, fingerprint in with_fingerprints(diagnostics)
    ]
    print(json.dumps(rows, indent=2), file=stream)
