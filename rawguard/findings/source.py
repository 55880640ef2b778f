"""A file's text as UTF-8, with what it takes to write it back byte for byte."""

from __future__ import annotations

import codecs
import os
import re
import stat
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from rawguard.findings.errors import FileError, describe_os_error

MAX_BYTES = 32 * 2**20
_EXCERPT_REACH = 400  # bytes of a line that are kept on each side of a place
_STRIDE = 1024  # bytes between the places where characters are counted

CPP_SUFFIXES = "c cc cpp cxx c++ cppm ixx h hh hpp hxx h++ cu cuh hip inl ipp tpp tcc inc"
PYTHON_SUFFIXES = "py pyi pyw ipynb"
CYTHON_SUFFIXES = "pyx pxd pxi"
_LANGUAGES = {
    suffix: language
    for language, suffixes in (
        ("cpp", CPP_SUFFIXES),
        ("python", PYTHON_SUFFIXES),
        ("cython", CYTHON_SUFFIXES),
    )
    for suffix in suffixes.split()
}
SUFFIXES = tuple(_LANGUAGES)

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def suffix_of(path: str) -> str:
    """Return the lower-case suffix, looking through a template's `.in`."""
    _, dot, suffix = path[-12:].lower().removesuffix(".in").rpartition(".")
    return suffix if dot else ""


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(path.rpartition(".")[2] if "." in path else "") or _LANGUAGES.get(suffix_of(path))


class Span(NamedTuple):
    start: int
    end: int

    def holds(self, offset: int) -> bool:
        return self.start <= offset < self.end


class Source:
    """Offsets everywhere in the linter are into `data`: UTF-8 with no mark, line ends untouched.

    A file that declares no encoding is taken as it is, so `data` may hold bytes that are not valid.
    """

    def __init__(self, path: str, data: bytes, encoding: str = "utf-8", mark: bytes = b"") -> None:
        self.path = path
        self.data = data
        self.encoding = encoding
        self.mark = mark
        self._has: dict[str, bool] = {}

    def with_data(self, data: bytes) -> Source:
        return Source(self.path, data, self.encoding, self.mark)

    def encoded(self) -> bytes:
        return self.mark + (
            self.data if self.encoding == "utf-8" else self.data.decode().encode(self.encoding)
        )

    @property
    def is_utf8(self) -> bool:
        return self.encoding == "utf-8" and self._shown == self.data

    def has(self, text: str) -> bool:
        if text not in self._has:
            self._has[text] = text.encode(errors="surrogateescape") in self.data
        return self._has[text]

    @cached_property
    def parseable(self) -> bytes:
        """`data` with the same offsets, less what derails a parser: NUL, and a lone CR."""
        data = self.data.replace(b"\0", b" ")
        return re.sub(rb"\r(?!\n)", b"\n", data) if b"\r" in data else data

    @cached_property
    def _shown(self) -> bytes:
        """`data` with a question mark for each byte that is not valid."""
        return self.data.decode(errors="surrogateescape").encode(errors="replace")

    @cached_property
    def newline(self) -> str:
        first = re.search(rb"\r\n|\r|\n", self.data)
        return first[0].decode() if first else "\n"

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.parseable.split(b"\n")), initial=0))

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line_start(self, offset: int) -> int:
        return self._line_starts[self.line_of(offset) - 1]

    def next_line_start(self, offset: int) -> int:
        return min(self._line_starts[self.line_of(offset)], len(self.data))

    def line_text(self, offset: int) -> str:
        line = self._shown[self.line_start(offset) : self.next_line_start(offset)]
        return line.decode(errors="replace").rstrip("\r\n")

    def column_of(self, offset: int) -> int:
        return self._characters_before(offset) - self._characters_before(self.line_start(offset)) + 1

    def offset_of(self, line: int, column: int) -> int:
        start = self._line_starts[line - 1]
        text = self._shown[start : self.next_line_start(start)].decode()
        return start + len(text[: column - 1].encode())

    def _characters_before(self, offset: int) -> int:
        index, rest = divmod(offset, _STRIDE)
        return self._character_counts[index] + _count_characters(self._shown[offset - rest : offset])

    @cached_property
    def _character_counts(self) -> list[int]:
        """Counting from the start of the line each time would be quadratic in a very long line."""
        strides = (self._shown[start : start + _STRIDE] for start in range(0, len(self.data), _STRIDE))
        return list(accumulate(map(_count_characters, strides), initial=0))

    def position_of(self, offset: int) -> tuple[int | None, int, int]:
        """Return the notebook cell, the line to show, and the line in the file as it is stored."""
        line = self.line_of(offset)
        return None, line, line

    def excerpt_at(self, offset: int) -> tuple[int, str]:
        """Return the line, or of a very long one the part around the offset, and where that starts."""
        start = max(self.line_start(offset), offset - _EXCERPT_REACH)
        while start < offset and self._shown[start] in _CONTINUATION_BYTES:
            start += 1
        end = min(self.next_line_start(offset), offset + _EXCERPT_REACH)
        return start, self._shown[start:end].decode(errors="replace").rstrip("\r\n")

    def indent_at(self, offset: int) -> str:
        line = self.excerpt_at(self.line_start(offset))[1]
        return line[: len(line) - len(line.lstrip(" \t"))]


def _count_characters(data: bytes) -> int:
    return len(data.translate(None, _CONTINUATION_BYTES))


def read_bytes(path: str) -> bytes:
    return read_with_status(path)[0]


def read_with_status(path: str) -> tuple[bytes, os.stat_result]:
    """Return a file's bytes, and its status from just before they were read."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise FileError("not a regular file")
            refuse_if_too_large(status.st_size)
            data = os.read(descriptor, status.st_size)
            while len(data) < status.st_size and (more := os.read(descriptor, status.st_size - len(data))):
                data += more
            return data, status
        finally:
            os.close(descriptor)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and os.path.islink(path):
            raise FileError(f"broken link to {os.readlink(path)}") from error
        raise FileError(describe_os_error(error)) from error


def refuse_if_too_large(size: int) -> None:
    if size > MAX_BYTES:
        raise FileError(f"larger than the limit of {MAX_BYTES >> 20} MiB; add it to `exclude`")


def decode(path: str, raw: bytes) -> Source:
    """A byte order mark or Python's coding line decides the encoding. Without either, it is UTF-8."""
    if raw.isascii() and b"\0" not in raw[:4]:
        return Source(path, raw)
    mark, encoding = next(((mark, name) for mark, name in _MARKS if raw.startswith(mark)), (b"", ""))
    if not mark and re.match(rb"\0?(?:[^\0]\0){8}", raw):
        raise FileError("not text: every other byte is NUL; UTF-16 needs a byte order mark")
    body = raw[len(mark) :]
    try:
        encoding = encoding or ("utf-8" if language_of(path) == "cpp" else _coding_line(body))
        return Source(path, body if encoding == "utf-8" else body.decode(encoding).encode(), encoding, mark)
    except UnicodeError as error:
        raise FileError(f"not valid {encoding.upper()}") from error
    except (SyntaxError, LookupError) as error:
        raise FileError(f"its coding line cannot be used: {error}") from error


def _coding_line(body: bytes) -> str:
    from tokenize import detect_encoding

    lines = body[:1024].decode("ascii", errors="replace").encode().splitlines(keepends=True)
    return codecs.lookup(detect_encoding(iter(lines).__next__)[0]).name


def read_text(path: str) -> str:
    """Read a config, a baseline or a list of paths."""
    return decode(path, read_bytes(path)).parseable.decode(errors="surrogateescape")
