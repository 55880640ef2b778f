"""`rawguard run`: execute a program unchanged, with a watcher installed for each group of faults.

A watcher is a module `watch_GROUP` with an `install()`, which is called once in each process, and perhaps a
`pause()` and a `resume()` for the time between sessions. It builds on `faults` (report once), `frames` (whose
line is it), `imports` (wait for a library), `patches` (wrap a function) and `exits` (a last look).

A watcher raises nothing into the program but `faults.FaultError`, which `--raise` asks for.
"""
