"""What all the processes of one run share. It reaches children through the environment.

Watchers build on the modules here: `faults` reports once, `frames` says whose line it is, `imports` waits
for a library, `patches` wraps a function, `threads` reaches running threads, and `exits` gives a last look.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rawguard.watch.session import log

VARIABLE = "RAWGUARD_RUN"
TEST_VARIABLE = "RAWGUARD_TEST"
_STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup")

Listener = Callable[[log.Record], object]  # takes a process's new records in place of standard error


class Settings(NamedTuple):
    groups: list[str]  # whose watchers run
    rules: list[str]  # whose faults are reported
    baseline: str | None = None
    allowed_devices: list[int] | None = None
    program: str = ""  # The script's file, or the module's top package: its own code, even if installed.
    raises: bool = False
    accepts_all: bool = False  # as a baseline is being written
    gates_tests: bool = False
    second_gpu: bool = False
    elsewhere: bool = False
    vary: bool = False
    packages: Sequence[str] = ()  # those under test, if they are named


class Session:
    def __init__(self, settings: Settings, address: log.Address) -> None:
        self.settings = settings
        self.address = address
        self.log = log.Log(address)
        self.test = os.environ.get(TEST_VARIABLE, "")
        self.verdicts: dict[tuple[str, str], log.Record | None] = {}  # by identity and test
        self.listener: Listener | None = None
        self.descriptor: int | None = None  # of the log, in the process that has made a temporary session
        # While a call is varied: the rules that are not to be reported, and how the call is being made.
        self.muted: frozenset[str] = frozenset()
        self.circumstance = ""
        # It goes on in a new process, and is told whether this one can still run the tests' teardown.
        self.restart: Callable[[bool], None] | None = None

    def wants(self, rule: str) -> bool:
        return rule in self.settings.rules and rule not in self.muted

    def encoded(self) -> str:
        return json.dumps([self.settings, self.address])

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return what to set in an environment, so that a Python that starts with it joins the session."""
        path = environment.get("PYTHONPATH", "")
        if _STARTUP not in path.split(os.pathsep):
            path = os.pathsep.join(filter(None, [_STARTUP, path]))
        # `rawguard.pth` reads RAWGUARD_STARTUP, for a Python whose PYTHONPATH is replaced or ignored.
        variables = {VARIABLE: self.encoded(), "PYTHONPATH": path, "RAWGUARD_STARTUP": _STARTUP}
        return variables | {TEST_VARIABLE: self.test} if self.test else variables


_current: Session | None = None


def current() -> Session | None:
    return _current


def exchange(session: Session | None) -> Session | None:
    """Make a session this process's, and return the one that was."""
    global _current
    before, _current = _current, session
    return before


def decode(text: str) -> Session:
    settings, address = json.loads(text)
    return Session(Settings(*settings), log.Address(*address))
