"""`rawguard run`: from its flags to a session, and from its words to a program."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from rawguard.findings.errors import UsageError
from rawguard.watch import config, program, session
from rawguard.watch.program import Program
from rawguard.watch.session import log, outcome
from rawguard.watch.session.log import tell


class Options(NamedTuple):
    select: list[str] | None
    ignore: list[str] | None
    config: str | None
    baseline: str | None
    write_baseline: str | None
    format: str
    output_file: str | None
    allow_device: list[int] | None
    raises: bool
    second_gpu: bool
    elsewhere: bool
    vary: bool
    package: list[str] | None


def run(options: Options, flag: str, words: list[str]) -> int:
    """Run a program and return the exit status; the process must then exit. `flag` is -m, -c or empty."""
    try:
        return _run(options, Program(flag, words[0], words[1:]))
    except UsageError as error:
        tell(f"rawguard: error: {error}\n")
        return outcome.CANNOT_WATCH


def _run(options: Options, target: Program) -> int:
    executable = None if target.flag else _executable(target.name)
    settings = _settings(options, target if executable is None else None)
    paths = (path and _writable(path) for path in (options.output_file, options.write_baseline))
    output = outcome.Output(options.format, *paths)
    if settings.second_gpu:
        from rawguard.watch.device import second_gpu

        os.environ.update(second_gpu.variables("--elsewhere" if options.elsewhere else "--second-gpu"))
    address, descriptor = log.create()
    run = session.Session(settings, address)
    os.environ.update(run.variables(os.environ))
    outcome.expect_work(run)
    if executable is None and not settings.second_gpu:
        return program.run_here(target, run, output, descriptor)

    from rawguard.watch.supervisor import supervise

    words = [target.name, *target.arguments] if executable else target.command()
    return supervise(executable or sys.executable, words, run, output, descriptor)


def _settings(options: Options, target: Program | None) -> session.Settings:
    folders = [os.path.dirname(target.name)] if target and not target.flag else []
    configured = config.named(options.config) if options.config else config.nearest([*folders, os.curdir])
    flags = config.Choices(options.select, options.ignore, options.baseline, options.package)
    settings = config.settings_from(configured, flags, vary=options.vary)
    if options.allow_device and "stray-context" not in settings.rules:
        raise UsageError("--allow-device needs the device group, or stray-context: add it to --select")
    if options.allow_device and options.elsewhere:
        raise UsageError("--elsewhere uses both devices, so --allow-device needs --second-gpu instead")
    if options.write_baseline:
        settings = settings._replace(baseline=None, accepts_all=True)
    config.require_baseline(settings)
    return settings._replace(
        allowed_devices=sorted(set(options.allow_device)) if options.allow_device else None,
        program=target.own_code() if target else "",
        raises=options.raises,
        second_gpu=options.second_gpu or options.elsewhere,
        elsewhere=options.elsewhere,
    )


def _executable(name: str) -> str | None:
    """Return the file to execute if `name` is a command, or None if it is a Python program."""
    if os.path.isfile(name) and os.access(name, os.R_OK):
        with open(name, "rb") as file:
            first_line = file.readline(200)
        is_other_script = first_line.startswith(b"#!") and b"python" not in first_line
        is_command = first_line.startswith(b"\x7fELF") or (is_other_script and not name.endswith(".py"))
        return os.path.abspath(name) if is_command and os.access(name, os.X_OK) else None
    if any(os.path.isfile(os.path.join(name, main)) for main in ("__main__.py", "__main__.pyc")):
        return None
    import shutil

    # The commands of rawguard's own environment are found even if that is not activated.
    if found := shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable)):
        return found
    if os.access(name, os.R_OK):
        return None
    raise UsageError(
        f"cannot open {name}: {'permission denied' if os.path.exists(name) else 'no such file or command'}"
    )


def _writable(path: str) -> str:
    """Return the absolute path of a file to write at the end, so that no long run is made in vain."""
    existing = full = os.path.abspath(path)
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if os.path.isdir(existing) == (existing == full) or not os.access(existing, os.W_OK):
        raise UsageError(f"cannot write {path}: {'it is a folder' if os.path.isdir(full) else 'no access'}")
    return full
