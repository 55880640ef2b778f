"""What all the processes of one run share. It reaches children through the environment."""

from __future__ import annotations

import importlib
import json
import os
from typing import NamedTuple

GROUPS = ("device", "overlap", "kernel")
VARIABLE = "RAWGUARD_RUN"


class Session(NamedTuple):
    groups: list[str]
    allowed_devices: list[int] | None
    program: str  # The script's file, or the module's top package: its own code, wherever it is installed.
    fault_folder: str  # Holds one empty file for each fault reported.


_current: Session | None = None
_installed: set[str] = set()


def current() -> Session | None:
    return _current


def begin(session: Session) -> None:
    """Watch this process, and arrange for every Python process that it starts to `join`."""
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    os.environ[VARIABLE] = json.dumps(session)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    join()


def join() -> None:
    global _current
    _current = Session(*json.loads(os.environ[VARIABLE]))
    for group in _current.groups:
        if group not in _installed:
            _installed.add(group)
            importlib.import_module(f"{__package__}.watch_{group}").install()
