"""Run the program in this process, as the interpreter would, so that it keeps our pid, signals and files."""

from __future__ import annotations

import atexit
import builtins
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Collection, Sequence

from rawguard.watch import exits, faults, session

_CANNOT_RUN = 2


def run_program(
    target: str,
    arguments: Sequence[str],
    *,
    as_module: bool = False,
    groups: Collection[str] = session.GROUPS,
    allowed_devices: Collection[int] | None = None,
) -> int:
    """Run a script or module to its end and return the exit status. The process must then exit."""
    import shutil
    import tempfile

    problem = _usage_problem(target, as_module, groups, allowed_devices)
    if problem:
        faults.note(problem)
        return _CANNOT_RUN
    _set_search_path(target, as_module)
    sys.argv[:] = ["-m" if as_module else target, *arguments]
    folder, pid = tempfile.mkdtemp(prefix="rawguard-"), os.getpid()

    def conclude(status: int) -> int:
        if os.getpid() != pid:  # A forked child that ran on to the end of the script.
            return status
        count = faults.fault_count()
        shutil.rmtree(folder, ignore_errors=True)
        if count:
            faults.note(f"{count} fault{'s' * (count > 1)}")
        return status if status % 256 else int(count > 0)

    exits.filter_hard_exit(conclude)
    session.begin(
        session.Session(
            groups=[group for group in session.GROUPS if group in groups],
            allowed_devices=None if allowed_devices is None else sorted(allowed_devices),
            program=_package_of(target) if as_module else os.path.abspath(target),
            fault_folder=folder,
        )
    )
    ending = _execute(target, as_module)
    status = _status_of(ending)
    _finish_threads_and_exit_handlers()
    status = conclude(status)
    if isinstance(ending, KeyboardInterrupt):
        _die_of_interrupt()
    return status


def _usage_problem(
    target: str, as_module: bool, groups: Collection[str], allowed_devices: Collection[int] | None
) -> str | None:
    for group in sorted(set(groups) - set(session.GROUPS)):
        return f"unknown group '{group}': choose from {', '.join(session.GROUPS)}"
    if allowed_devices and min(allowed_devices) < 0:
        return f"--allow-device {min(allowed_devices)}: a device index cannot be negative"
    if allowed_devices and "device" not in groups:
        return "--allow-device needs the device group: add it to --select"
    if not as_module and not os.access(target, os.R_OK):
        return f"cannot open {target}: {'permission denied' if os.path.exists(target) else 'no such file'}"
    return None


def _is_application(target: str) -> bool:
    """A folder or a zip file, whose `__main__` is to be run."""
    import pkgutil

    return pkgutil.get_importer(os.path.abspath(target)) is not None


def _set_search_path(target: str, as_module: bool) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]
    if not as_module and _is_application(target):
        sys.path.insert(0, os.path.abspath(target))
    elif not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd() if as_module else os.path.dirname(os.path.realpath(target)))


def _package_of(module: str) -> str:
    """Where the module's top package lives; empty for a launcher that is part of a watched library."""
    top = module.partition(".")[0]
    try:
        spec = None if top in ("torch", "cupy", "cupyx", "rawguard") else importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return ""
    return next(iter(spec.submodule_search_locations or ()), spec.origin or "") if spec else ""


def _execute(target: str, as_module: bool) -> BaseException | None:
    """Run the program as `__main__`, and return the exception that ended it, if any."""
    import runpy

    # Unlike runpy's public functions, leave the module in place for threads and exit handlers to use.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    try:
        if as_module or _is_application(target):
            runpy._run_module_as_main(target if as_module else "__main__", as_module)  # type: ignore[attr-defined]
        else:
            path = os.path.abspath(target)
            compiled = path.endswith(".pyc")
            machinery = importlib.machinery
            loader = (machinery.SourcelessFileLoader if compiled else machinery.SourceFileLoader)(
                "__main__", path
            )
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            code = loader.get_code("__main__") if compiled else None
            code = code or compile(loader.get_data(path), path, "exec", dont_inherit=True)
            exec(code, vars(main))
    except BaseException as error:
        return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    return None


def _status_of(ending: BaseException | None) -> int:
    """Show what the interpreter would show for this ending, and return its status."""
    if ending is None:
        return 0
    if not isinstance(ending, SystemExit):
        sys.excepthook(type(ending), ending, ending.__traceback__)
        return 1
    if ending.code is None or isinstance(ending.code, int):
        return int(ending.code or 0)
    print(ending.code, file=sys.stderr)
    return 1


def _finish_threads_and_exit_handlers() -> None:
    """The interpreter does this only once the status is fixed, too late for their faults to count."""
    import contextlib

    if "threading" in sys.modules:
        with contextlib.suppress(KeyboardInterrupt):
            sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()


def _die_of_interrupt() -> None:
    """Let the interpreter finish and then end by SIGINT, with no second traceback."""
    sys.excepthook = lambda *_: None
    raise KeyboardInterrupt
