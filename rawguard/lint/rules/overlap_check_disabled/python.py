from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.findings import Finding
from rawguard.lint.project import Context
from rawguard.lint.python.file import PythonFile
from rawguard.lint.rules.overlap_check_disabled import cpp


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    for part in file.embedded:
        yield from map(part.adopt, cpp.check(part.file, context))
