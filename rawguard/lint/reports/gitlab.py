"""GitLab's Code Quality report."""

import json
from typing import TextIO

from rawguard.lint.diagnostics import Diagnostic
from rawguard.lint.reports import full_message, with_fingerprints
from rawguard.lint.rules import all_rules
from rawguard.lint.terminal import shown_path


def write(diagnostics: list[Diagnostic], stream: TextIO) -> None:
    rows = [
        {
            "check_name": diagnostic.rule,
            "description": full_message(diagnostic),
            "fingerprint": fingerprint,
            "severity": "info" if all_rules()[diagnostic.rule].is_hint else "major",
            "location": {
                "path": shown_path(diagnostic.place.path),
                "lines": {"begin": diagnostic.place.stored_line},
            },
        }
        for diagnostic, fingerprint in with_fingerprints(diagnostics)
    ]
    print(json.dumps(rows, indent=2), file=stream)
