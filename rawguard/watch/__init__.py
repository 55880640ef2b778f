"""`rawguard run`: execute a program unchanged, with a watcher installed for each group of faults.

A watcher is a module `watch_GROUP` with an `install()`, which is called once in each process before the
program's first line. It builds on `faults` (report once), `frames` (whose line is it), `imports` (wait for
a library) and `exits` (a last look). A watcher never raises into the program.
"""

from rawguard.watch.program import run_program

__all__ = ["run_program"]
