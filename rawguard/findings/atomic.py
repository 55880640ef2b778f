"""Replaces a file so that, whenever the process dies, it is either the old one or the new."""

import contextlib
import errno
import os
import stat


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file, keeping its mode and, where allowed, its owner. A link stays a link."""
    path = os.path.realpath(path)
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    if old and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "the file is read-only")
    draft = os.path.join(os.path.dirname(path), f".rawguard-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as stream:
            if old:
                if hasattr(os, "chown"):
                    with contextlib.suppress(PermissionError):
                        os.chown(draft, old.st_uid, old.st_gid)
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
