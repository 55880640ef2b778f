"""Reads a source file and its ignore comments."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.ignores import Directive, directives_in, may_hold_directives
from rawguard.findings.source import Source, Span, decode, language_of, read_bytes, suffix_of
from rawguard.lint.syntax.damage import too_deep


def load(path: str, raw: bytes | None = None) -> Source:
    source = decode(path, read_bytes(path) if raw is None else raw)
    if suffix_of(path) == "ipynb":
        from rawguard.lint.engine.notebook import Notebook

        return Notebook(source)
    return source


def digest_of(raw: bytes) -> str:
    return f"{len(raw):x}-{zlib.crc32(raw):x}-{zlib.adler32(raw):x}"


def directives_of(source: Source) -> list[Directive]:
    if not may_hold_directives(source.data):
        return []
    if language_of(source.path) == "cpp":
        from rawguard.lint.syntax.cpp.file import CppFile

        return list(directives_in(source, CppFile(source).comments))
    from rawguard.lint.facts.python.file import PythonFacts

    file = PythonFacts(source, ())
    inner: list[Span] = [
        piece.place(comment)[1] for piece in file.compiled for comment in piece.syntax.comments
    ]
    return list(directives_in(source, file.syntax.comments + inner))


@contextmanager
def as_file_error() -> Iterator[None]:
    """Turn a fault of ours on one file into its error, so that the findings in the others are not lost."""
    try:
        yield
    except (FileError, UsageError):
        raise
    except RecursionError as error:
        raise too_deep() from error
    except Exception as error:
        import traceback

        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise FileError(f"a bug in rawguard: {error!r} at {frame.filename}:{frame.lineno}") from error
