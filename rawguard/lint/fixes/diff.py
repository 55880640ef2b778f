"""What `--diff` prints: a patch that `git apply` and `patch -p1` take."""

import difflib
import io
import os

from rawguard.findings.source import Source
from rawguard.findings.terminal import shown_path


def unified_diff(before: Source, after: Source) -> bytes:
    path = os.fsencode(shown_path(before.path))
    # The tab ends a name that holds spaces.
    old, new = (prefix + path.lstrip(b"/") + (b"\t" if b" " in path else b"") for prefix in (b"a/", b"b/"))
    lines = difflib.diff_bytes(difflib.unified_diff, _lines(before), _lines(after), old, new)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _lines(source: Source) -> list[bytes]:
    # A patch cannot hold UTF-16, so such a file's diff is for reading only.
    is_wide = source.encoding.startswith(("utf-16", "utf-32"))
    return io.BytesIO(source.data if is_wide else source.encoded()).readlines()
