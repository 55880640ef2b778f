from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.findings import Finding
from rawguard.lint.project import Context
from rawguard.lint.python.embedded import check_embedded
from rawguard.lint.python.file import PythonFile
from rawguard.lint.rules.overlap_check_disabled import cpp


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    yield from check_embedded(file, context, cpp.check)
