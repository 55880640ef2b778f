"""Run the program in this process, as the interpreter would, so that it keeps our pid, signals and files."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rawguard.watch import session, watchers
from rawguard.watch.session import exits, imports, log, outcome, patches


class Program(NamedTuple):
    flag: str  # "-m" for a module, "-c" for code, and empty for a script
    name: str
    arguments: Sequence[str]

    def command(self) -> list[str]:
        """Return the command that runs the program in an interpreter like this one."""
        import subprocess

        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        return [sys.executable, *flags, *filter(None, [self.flag]), self.name, *self.arguments]

    def own_code(self) -> str:
        """Return the script's path or that of the module's top package, unless that is a watched library."""
        if not self.flag:
            return os.path.abspath(self.name)
        top = self.name.partition(".")[0]
        if self.flag == "-c" or top in ("torch", "cupy", "cupyx", "pytest", "unittest", "rawguard"):
            return ""
        try:
            spec = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(
                top
            )
        except (ImportError, ValueError):
            return ""
        return next(iter(spec.submodule_search_locations or ()), spec.origin or "") if spec else ""


def run_here(program: Program, run: session.Session, output: outcome.Output, descriptor: int) -> int:
    """Run a program to its end, conclude the session whose log `descriptor` holds, and return the status."""
    pid, folder = os.getpid(), os.getcwd()

    def conclude(status: int) -> int:
        if os.getpid() != pid:  # A forked child that ran on to the end of the script.
            return status
        exits.last_look()
        with contextlib.suppress(OSError):
            os.chdir(folder)  # Reports give paths from where the run began.
        status = outcome.conclude(run, output, status)
        log.destroy(run.address, descriptor)
        return status

    def hard_exit(leave: Callable[[int], None], status: int) -> None:
        try:
            status = conclude(status)
        finally:
            leave(status)

    def replace_image(become: Callable[..., None], path: Any, argv: Any, *rest: Any, **named: Any) -> None:
        """Become a supervisor of the new program instead, so that someone is left to conclude."""
        if (
            os.getpid() == pid
            and not isinstance(path, int)
            and os.access(path, os.X_OK)
            and os.path.isfile(path)
        ):
            from rawguard.watch import supervisor

            words = [os.fsdecode(word) for word in (os.path.abspath(path), *argv)]
            argv = supervisor.command_line(words[0], words[1:], run, output, descriptor)
            path = argv[0]
            with contextlib.suppress(OSError):
                os.set_inheritable(descriptor, True)
        become(path, argv, *rest, **named)

    patches.wrap(os, "_exit", hard_exit)
    patches.wrap(os, "execv", replace_image)
    patches.wrap(os, "execve", replace_image)
    sys.argv[:] = [program.flag or program.name, *program.arguments]
    watchers.enter(run)
    ending = _execute(program)
    status = _status_of(ending)
    _finish_threads_and_exit_handlers()
    status = conclude(status)
    if isinstance(ending, KeyboardInterrupt):
        _die_of_interrupt()
    return status


def _is_application(program: Program) -> bool:
    """A folder or a zip file, whose `__main__` is to be run."""
    import pkgutil

    return not program.flag and pkgutil.get_importer(os.path.abspath(program.name)) is not None


def _set_search_path(program: Program, is_application: bool) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]
    if is_application:
        sys.path.insert(0, os.path.abspath(program.name))
    elif not sys.flags.safe_path:
        sys.path.insert(0, imports.first_folder(sys.argv[0]))
    # The interpreter starts up as far as `site`, and has added what came later to `sys.modules` for us.
    names = list(sys.modules)
    imports.forget_shadowed(names[names.index("site" if "site" in names else "__main__") + 1 :], sys.path[0])


def _execute(program: Program) -> BaseException | None:
    """Run the program as `__main__`, and return the exception that ended it, if any."""
    import runpy

    is_application = _is_application(program)
    _set_search_path(program, is_application)
    # Unlike runpy's public functions, leave the module in place for threads and exit handlers to use.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    names = vars(main)
    names.update(__builtins__=builtins, __loader__=importlib.machinery.BuiltinImporter)
    if sys.version_info < (3, 14):
        names["__annotations__"] = {}
    try:
        if program.flag == "-c":
            exec(compile(program.name, "<string>", "exec", dont_inherit=True), names)
        elif program.flag or is_application:
            runpy._run_module_as_main("__main__" if is_application else program.name, not is_application)  # type: ignore[attr-defined]
        else:
            path = os.path.abspath(program.name)
            compiled = path.endswith(".pyc")
            machinery = importlib.machinery
            loader = (machinery.SourcelessFileLoader if compiled else machinery.SourceFileLoader)(
                "__main__", path
            )
            names.update(__file__=path, __loader__=loader)
            if sys.version_info < (3, 15):
                names["__cached__"] = None
            code = loader.get_code("__main__") if compiled else None
            exec(code or compile(loader.get_data(path), path, "exec", dont_inherit=True), names)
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
    if "threading" in sys.modules:
        with contextlib.suppress(KeyboardInterrupt):
            sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()


def _die_of_interrupt() -> None:
    """Let the interpreter finish and then end by SIGINT, with no second traceback."""
    sys.excepthook = lambda *_: None
    raise KeyboardInterrupt
