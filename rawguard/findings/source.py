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
_LANGUAGES = dict.fromkeys(CPP_SUFFIXES.split(), "cpp") | dict.fromkeys(PYTHON_SUFFIXES.split(), "python")

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CODING_COOKIE = rb"(?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*([-\w.]+)"
# Python takes these with any ending, such as Emacs' `-unix`.
_CODING_FAMILIES = r"(utf-8|latin-1|iso-8859-1|iso-latin-1)-.*"
# Two-byte characters, whose second byte may be that of a backslash. A lone accented letter is none.
_SHIFT_JIS_PAIR = r"[\x81-\x9f\xe0-\xfc]."
_BIG5_OR_GBK_PAIR = r"[\x81-\xfe]."
_LATIN_LETTER = r"(?<![\x80-\xff])[\xc0-\xff](?=\\)"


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
    """Offsets everywhere in the linter are into `data`: UTF-8 with no mark, line ends untouched."""

    def __init__(self, path: str, data: bytes, encoding: str = "utf-8", mark: bytes = b"") -> None:
        self.path = path
        self.data = data
        self.encoding = encoding
        self.mark = mark

    def with_data(self, data: bytes) -> Source:
        return Source(self.path, data, self.encoding, self.mark)

    def encoded(self) -> bytes:
        return self.mark + self.data.decode().encode(self.encoding)

    @cached_property
    def parseable(self) -> bytes:
        """`data` with the same offsets, less what derails a parser: NUL, a lone CR, a false backslash."""
        data = self.data.replace(b"\0", b" ")
        if self.encoding == "latin-1" and re.search(rb"\\(?<=[\x80-\xbf]\\)", data):
            data = _without_false_backslashes(data.decode()).encode()
        return re.sub(rb"\r(?!\n)", b"\n", data) if b"\r" in data else data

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
        line = self.data[self.line_start(offset) : self.next_line_start(offset)]
        return line.decode(errors="replace").rstrip("\r\n")

    def column_of(self, offset: int) -> int:
        return self._characters_before(offset) - self._characters_before(self.line_start(offset)) + 1

    def _characters_before(self, offset: int) -> int:
        index, rest = divmod(offset, _STRIDE)
        return self._character_counts[index] + _count_characters(self.data[offset - rest : offset])

    @cached_property
    def _character_counts(self) -> list[int]:
        """Counting from the start of the line each time would be quadratic in a very long line."""
        strides = (self.data[start : start + _STRIDE] for start in range(0, len(self.data), _STRIDE))
        return list(accumulate(map(_count_characters, strides), initial=0))

    def position_of(self, offset: int) -> tuple[int | None, int, int]:
        """Return the notebook cell, the line to show, and the line in the file as it is stored."""
        line = self.line_of(offset)
        return None, line, line

    def excerpt_at(self, offset: int) -> tuple[int, str]:
        """Return the line, or of a very long one the part around the offset, and where that starts."""
        start = max(self.line_start(offset), offset - _EXCERPT_REACH)
        while start < offset and self.data[start] in _CONTINUATION_BYTES:
            start += 1
        end = min(self.next_line_start(offset), offset + _EXCERPT_REACH)
        return start, self.data[start:end].decode(errors="replace").rstrip("\r\n")

    def indent_at(self, offset: int) -> str:
        line = self.excerpt_at(self.line_start(offset))[1]
        return line[: len(line) - len(line.lstrip(" \t"))]


def _without_false_backslashes(text: str) -> str:
    """Blank the backslashes that end two-byte characters, in text that was read as Latin-1."""
    try:
        text.encode("latin-1").decode("cp932")
        pair = _SHIFT_JIS_PAIR
    except UnicodeError:
        pair = _BIG5_OR_GBK_PAIR
    return re.sub(f"{_LATIN_LETTER}|{pair}", lambda match: match[0].replace("\\", "_"), text)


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
    if raw.isascii() and b"\0" not in raw[:4]:
        return Source(path, raw)
    mark, declared = next(((mark, name) for mark, name in _MARKS if raw.startswith(mark)), (b"", None))
    body = raw[len(mark) :]
    declared = declared or _unmarked_utf16(body) or _declared_in_python(path, body) or "utf-8"
    try:
        text = body.decode(declared)
        if declared == "utf-8":
            return Source(path, body, declared, mark)
        if text.encode(declared) == body:
            return Source(path, text.encode(), declared, mark)
    except (UnicodeError, LookupError) as error:
        if declared.startswith(("utf-16", "utf-32")):
            raise FileError(f"not valid {declared.upper()}") from error
    # Latin-1 maps every byte to itself, so any ASCII-based encoding survives a fix.
    return Source(path, body.decode("latin-1").encode(), "latin-1", mark)


def _unmarked_utf16(body: bytes) -> str | None:
    nuls = "".join("x" if byte else "0" for byte in body[:4])
    return {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(nuls)


def _declared_in_python(path: str, body: bytes) -> str | None:
    cookie = re.match(_CODING_COOKIE, body[:1024]) if language_of(path) == "python" else None
    if not cookie:
        return None
    name = re.sub(_CODING_FAMILIES, r"\1", cookie[1].decode().lower().replace("_", "-"))
    try:
        return codecs.lookup(name).name
    except LookupError:
        return None


def read_text(path: str) -> str:
    """Read a config, a baseline or a list of paths, in whichever encoding an editor saved it."""
    return decode(path, read_bytes(path)).parseable.decode()
