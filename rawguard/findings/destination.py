"""Where a report goes: to a stream, or to the file that `--output-file` names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rawguard.findings.errors import UsageError, describe_os_error
from rawguard.findings.source import language_of


def refuse_source_as_output(path: str | None) -> None:
    """Catch `--output-file a.cu`, where the flag's value was left out and a path to check took its place."""
    if path is not None and language_of(path):
        raise UsageError(f"--output-file would overwrite {path}, which is named like a source file")


@contextmanager
def destination(path: str | None, default: TextIO) -> Iterator[TextIO]:
    """Open the file at `path`, with the folders that it needs, or use `default` if there is no path."""
    if path is None:
        yield default
        default.flush()
        return
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as stream:
            yield stream
    except OSError as error:
        raise UsageError(f"cannot write {path}: {describe_os_error(error)}") from error
