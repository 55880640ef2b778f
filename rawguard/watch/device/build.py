"""Build the C files in `native/` with the machine's compiler, once for all processes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator

from rawguard import cache
from rawguard.findings.errors import describe_os_error
from rawguard.watch import session

_SOURCES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "native")
_FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread")
_DIGEST_SIZE = hashlib.sha256().digest_size


class BuildError(Exception):
    """Why there is no library, with the cure."""


def library(name: str, driver: str = "") -> str:
    """Return the path of the library built from `name`.c. Given a driver's path, it stands in for that."""
    key = hashlib.sha256(
        repr((_FLAGS, driver, os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"))).encode()
    )
    for source in sorted(os.listdir(_SOURCES)):
        key.update(_bytes_of(os.path.join(_SOURCES, source)))
    reasons = []
    for folder in _folders():
        path = os.path.join(folder, f"{name}-{key.hexdigest()[:24]}.so")
        try:
            if not _is_whole(path):
                _build(name, driver, path)
            return path
        except OSError as error:
            reasons.append(f"{folder}: {describe_os_error(error)}")
    raise BuildError(f"no folder can hold its native part ({'; '.join(reasons)}); set {cache.VARIABLE}")


def _folders() -> Iterator[str]:
    """Yield the cache, then a private temporary folder. LD_PRELOAD's paths hold no space or colon."""
    if not {" ", ":"} & set(folder := cache.cache_folder("native")):
        yield folder
    import contextlib
    import stat
    import tempfile

    with contextlib.suppress(OSError):
        folder = os.path.join(tempfile.gettempdir(), f"rawguard-{os.geteuid()}")
        os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
        if found.st_uid == os.geteuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o022:
            yield folder


def _is_whole(path: str) -> bool:
    """Tell whether a library ends with its own digest. Loading a damaged one would crash the process."""
    data = _bytes_of(path) if os.path.isfile(path) else b""
    return hashlib.sha256(data[:-_DIGEST_SIZE]).digest() == data[-_DIGEST_SIZE:]


def _bytes_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _build(name: str, driver: str, path: str) -> None:
    import json
    import tempfile

    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as drafts:
        draft, link, flags = os.path.join(drafts, "draft.so"), os.path.join(drafts, "link.so"), []
        if driver:
            # The library takes the driver's name, so it must need the driver by its path instead.
            _compile("-x", "c", os.devnull, "-Xlinker", "-soname", "-Xlinker", driver, "-o", link)
            define = f"-DDRIVER_PATH={json.dumps(driver, ensure_ascii=False)}"
            flags = [define, "-Wl,-soname,libcuda.so.1,--no-as-needed", link]
        _compile(os.path.join(_SOURCES, f"{name}.c"), *flags, "-ldl", "-o", draft)
        with open(draft, "ab") as file:
            file.write(hashlib.sha256(_bytes_of(draft)).digest())
        os.replace(draft, path)


def _compile(*arguments: str) -> None:
    import shlex
    import shutil
    import subprocess

    chosen = shlex.split(os.environ.get("CC", ""))
    compiler = chosen or [*filter(None, map(shutil.which, ("cc", "gcc", "clang")))][:1]
    if not compiler or not shutil.which(compiler[0]):
        missing = f"CC={shlex.join(chosen)} was not found" if chosen else "there is no C compiler"
        raise BuildError(f"{missing}; install gcc or clang, or name one in CC")
    # A compiler that is a Python script must not be watched, or it would build this again.
    result = subprocess.run(
        [*compiler, *_FLAGS, *arguments],
        env=os.environ | {session.VARIABLE: ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
        reason = next((line for line in lines if "error" in line), lines[-1])
        raise BuildError(f"{compiler[0]} could not build its native part: {reason}")
