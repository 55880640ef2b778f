"""Where rawguard keeps what it can make again."""

import os


def cache_folder(name: str) -> str:
    """Return the folder of one of the caches. It may not exist yet."""
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rawguard")
    return os.path.join(os.environ.get("RAWGUARD_CACHE_DIR") or default, name)
