"""One line a finding, as compilers print them."""

from typing import TextIO

from rawguard.lint.diagnostics import Diagnostic
from rawguard.lint.reports import location
from rawguard.lint.terminal import printable


def write(diagnostics: list[Diagnostic], stream: TextIO) -> None:
    for diagnostic in diagnostics:
        print(printable(f"{location(diagnostic.place)}: {diagnostic.rule} {diagnostic.message}"), file=stream)
