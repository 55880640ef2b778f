"""Where rawguard keeps what it can make again."""

import os

VARIABLE = "RAWGUARD_CACHE_DIR"


def cache_folder(name: str) -> str:
    """Return the path of one part of the cache, which may not exist yet."""
    shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(os.path.join(os.environ.get(VARIABLE) or os.path.join(shared, "rawguard"), name))
