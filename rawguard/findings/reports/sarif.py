"""SARIF 2.1.0, with the fields that GitHub code scanning requires."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from rawguard import __version__
from rawguard.findings.catalog import Catalog, RuleInfo
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.reports import full_message, with_fingerprints
from rawguard.findings.reports.line_hashes import LineHashes
from rawguard.findings.terminal import shown_path

_LEVELS = {"error": "error", "warning": "warning", "hint": "note"}


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    driver = {
        "name": "rawguard",
        "version": __version__,
        "rules": [_rule(rule) for rule in catalog.values()],
    }
    line_hashes = lru_cache(maxsize=1)(LineHashes)  # Findings come sorted by path.
    results = [
        _result(diagnostic, fingerprint, line_hashes(diagnostic.place.path))
        for diagnostic, fingerprint in with_fingerprints(diagnostics)
    ]
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    print(json.dumps(log, indent=2), file=stream)


def _rule(rule: RuleInfo) -> dict[str, object]:
    page = rule.page.strip()
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(page.split("\n\n")[0].split())},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
    }


def _result(diagnostic: Diagnostic, fingerprint: str, line_hashes: LineHashes) -> dict[str, object]:
    fingerprints = {"rawguard/v1": fingerprint}
    if line_hash := line_hashes.of(diagnostic.place.stored_line):
        fingerprints["primaryLocationLineHash"] = line_hash
    return {
        "ruleId": diagnostic.rule,
        "level": _LEVELS[diagnostic.severity],
        "message": _message(full_message(diagnostic)),
        "locations": [_location(diagnostic.place)],
        "relatedLocations": [
            {"id": number, "message": _message(place.caption), **_location(place)}
            for number, place in enumerate(diagnostic.related, 1)
        ],
        "partialFingerprints": fingerprints,
    }


def _message(text: str) -> dict[str, str]:
    """Escape a SARIF message, in which brackets make a link and a number in braces is a placeholder."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", text))}


def _location(place: Place) -> dict[str, object]:
    path = shown_path(place.path)
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    region = {"startLine": place.stored_line}
    if place.cell is None:
        region |= {"startColumn": place.column, "endLine": place.end_line, "endColumn": place.end_column}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
