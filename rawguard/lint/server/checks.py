"""Checks one open file as `rawguard check` would, and keeps what it has read for the next edit."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import UsageError
from rawguard.findings.source import Source
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.run import Run
from rawguard.lint.engine.settings import Flags, Settings
from rawguard.lint.finding import Gap
from rawguard.lint.graph.shelf import Shelf

_MOST_OBJECTS = 3_000_000  # They take about 400 MiB.


class Checked(NamedTuple):
    findings: list[Diagnostic]
    fix_for: Callable[[Diagnostic], list[tuple[Source, Source]]]
    gaps: list[Gap]  # what kept much of the file from being checked


class Checks:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._shelves: dict[str, Shelf] = defaultdict(Shelf)

    def check(self, path: str, texts: Mapping[str, bytes]) -> Checked:
        """Check a file. `texts` holds its text, and that of every other open file.

        The config, the baseline and the list of files are read anew each time, so none can be stale.
        """
        if sys.getallocatedblocks() > _MOST_OBJECTS:
            self._shelves.clear()
            gc.collect()
        try:
            run = Run(Engine(Settings(self._flags), shelf_for=self._shelves.__getitem__, unsaved=texts))
            run.check_bytes(path, texts[path])
        except UsageError as error:
            return Checked([], lambda finding: [], [Gap(path, 0, str(error))])
        failures = [Gap(path, 0, failure.reason) for failure in run.failures]
        return Checked(run.new_findings(), run.fix_for, failures + run.large_gaps())
