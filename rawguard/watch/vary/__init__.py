"""`--vary`: find the calls from a test into the project's code, and vary the first of each kind.

`wrappers` stands in front of what `project` says is the project's. `visits` lets the real call run and then
studies it, `reports` words the faults, and `crashes` deals with a trial that the process cannot survive.
"""

from __future__ import annotations

from rawguard.watch.vary import wrappers


def install() -> None:
    wrappers.install()
