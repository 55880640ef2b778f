"""`rawguard run`: execute a program unchanged, with a watcher installed for each group of faults.

`command` turns flags into a session, and `watchers` starts the watchers of each process. A watcher is a
folder with an `install()`, which is called once in each process, and perhaps a `pause()` and a `resume()`
for the time between sessions. It builds on `session/`.

A watcher raises nothing into the program but `faults.FaultError`, which `--raise` asks for.
"""
