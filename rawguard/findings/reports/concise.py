"""One line a finding, as compilers print them."""

from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.reports import heading, location
from rawguard.findings.terminal import printable


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    for diagnostic in diagnostics:
        print(
            printable(f"{location(diagnostic.place)}: {heading(diagnostic)} {diagnostic.message}"),
            file=stream,
        )
