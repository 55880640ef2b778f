from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.finding import Finding
from rawguard.lint.rules.embedded import check_embedded
from rawguard.lint.rules.overlap_check_disabled import cpp
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.workspace.project import Context


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    yield from check_embedded(file, context, cpp.check)
