"""Arguments in, exit status out. A command's modules are imported only when it runs."""

from __future__ import annotations

import argparse
import errno
import io
import os
import sys
from collections.abc import Callable

import rawguard

TYPE_CHECKING = False  # `rawguard run` should not pay for importing typing.
if TYPE_CHECKING:
    from rawguard.lint.engine.settings import Flags

_FORMATS = ("text", "concise", "json", "sarif", "github", "gitlab")
_UNSAFE_FIXES = "include the fixes that you should review"
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: list[str] | None = None) -> int:
    try:
        options, extras = _parser().parse_known_args(argv)
    except SystemExit as stop:  # --help and --version print, and that too can fail.
        status = int(stop.code or 0)
        raise SystemExit(_with_output(lambda: status)) from None
    # argparse takes only the first run of paths, and leaves those that follow a flag.
    if extras and (not hasattr(options, "paths") or any(word.startswith("-") for word in extras)):
        options.refuse(f"unrecognized arguments: {' '.join(extras)}")
    if extras:
        options.paths += extras
    if options.command == "run":
        # The script's streams, signals and errors are its own.
        return _run(options)
    return _with_output(lambda: options.handler(options))


def _with_output(command: Callable[[], int]) -> int:
    """Run a command that prints, and turn whatever stops it into a message and an exit status."""
    from rawguard.findings.errors import UsageError, describe_os_error

    # A closed stream is None, which `print` takes for success, or for standard output.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
    except UsageError as error:
        return _give_up(f"error: {error}\n", 2)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _give_up("", _BROKEN_PIPE)
    except OSError as error:
        is_output = error.errno in (errno.EBADF, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        subject = error.filename or ("cannot write the output" if is_output else "cannot go on")
        return _give_up(f"error: {subject}: {describe_os_error(error)}\n", 2)
    return status


def _give_up(message: str, status: int) -> int:
    for stream, text in ((sys.stdout, ""), (sys.stderr, message)):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            # Python flushes once more on exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def _formatter(prog: str) -> argparse.HelpFormatter:
    """argparse would import shutil, and three compressors with it, to ask for the terminal's width."""
    columns = os.get_terminal_size().columns if os.isatty(1) else 0
    return argparse.HelpFormatter(prog, width=(columns or 80) - 2)


def _parser() -> argparse.ArgumentParser:
    summary = (rawguard.__doc__ or "").partition("\n")[0]
    parser = argparse.ArgumentParser(
        "rawguard", description=summary, allow_abbrev=False, formatter_class=_formatter
    )
    parser.add_argument("--version", action="version", version=f"rawguard {rawguard.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, handler: Callable[[argparse.Namespace], int], text: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name, help=text, description=text, allow_abbrev=False, formatter_class=_formatter
        )
        subparser.set_defaults(handler=handler, refuse=subparser.error)
        return subparser

    _add_check_arguments(command("check", _check, "check C, C++, CUDA, HIP and Python source"))

    adapter = command("lintrunner", _lintrunner, "check files for lintrunner")
    adapter.add_argument("--code", required=True, help="the linter's code in .lintrunner.toml")
    adapter.add_argument("paths", nargs="*", metavar="PATH", help="a file, or @FILE that lists one a line")
    _add_shared_arguments(adapter)
    adapter.add_argument("--unsafe-fixes", action="store_true", help=_UNSAFE_FIXES)
    adapter.set_defaults(fail_on=None, no_baseline=False)

    init = command("init", _init, "give this project a config, a baseline and a hook")
    init.add_argument("--yes", "-y", action="store_true", help="write them without asking")

    server = command("server", _server, "run the language server for editors, on standard input and output")
    _add_shared_arguments(server)
    server.set_defaults(fail_on=None, no_baseline=False)

    command("rule", _rule, "list the rules, or explain one").add_argument("name", nargs="?", metavar="NAME")
    command("doctor", _doctor, "show the driver, the devices, and why there are none")

    _add_run_arguments(command("run", _run, "run a Python program unchanged and report its CUDA faults"))
    command("include-dir", _include_dir, "print the folder that holds the C++ headers")
    completion = command("completion", _completion, "print a script that completes commands in a shell")
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--select", type=_names, action="extend", metavar="R,R", help="rules, groups or `all`")
    add("--extend-select", type=_names, action="extend", metavar="R,R", help="rules to add to the selection")
    add("--ignore", type=_names, action="extend", metavar="R,R", help="rules or groups to leave out")
    add("--exclude", type=_globs, action="extend", metavar="GLOB", help="paths to skip, besides the config's")
    add("--config", metavar="FILE", help="use this config, not the nearest one")
    add("--wrappers", choices=("rawguard", "c10"), help="the wrappers that fixes write")
    add("--baseline", metavar="FILE", help="report only the findings that are not in FILE")


def _add_check_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders; . by default, - for standard input")
    _add_shared_arguments(parser)
    add("--fix", action="store_true", help="apply the safe fixes")
    add("--unsafe-fixes", action="store_true", help=_UNSAFE_FIXES)
    add("--diff", action="store_true", help="print the fixes as a patch, and change nothing")
    add("--format", "--output-format", choices=_FORMATS, default="text")
    add("--output-file", metavar="FILE", help="write the findings to FILE, not to standard output")
    add("--quiet", "-q", action="store_true", help="print findings and errors, and nothing else")
    add("--fail-on", choices=("error", "warning"), help="the mildest severity that means exit status 1")
    add("--exit-zero", action="store_true", help="exit with status 0 whatever is found")
    add("--write-baseline", metavar="FILE", help="accept the current findings")
    add("--no-baseline", action="store_true", help="report and fix the baseline's findings too")
    add("--stdin-filename", metavar="NAME", help="check standard input as if it were this file")
    add("--statistics", action="store_true", help="count the findings of each rule")
    add("--show-gaps", action="store_true", help="list the code that could not be judged")
    add("--show-files", action="store_true", help="list the files that would be checked, and check none")
    add("--add-ignores", action="store_true", help="hide each finding with an ignore comment")
    add("--jobs", type=_at_least(1), metavar="N", help="processes to use; by default, as many as pay")
    add("--no-cache", action="store_true", help="neither read nor write the cache")


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--select", type=_names, action="extend", metavar="R,R", help="rules, or device, overlap, kernel")
    add("--ignore", type=_names, action="extend", metavar="R,R", help="rules or groups to leave out")
    add("--config", metavar="FILE", help="use this config's [run] table, not the nearest one's")
    add("--format", "--output-format", choices=_FORMATS, default="concise", help="of the list at the end")
    add("--output-file", metavar="FILE", help="write that list to FILE")
    add("--baseline", metavar="FILE", help="report only the faults that are not in FILE")
    add("--write-baseline", metavar="FILE", help="accept this run's faults")
    add("--raise", dest="raises", action="store_true", help="raise an exception at each faulty line")
    add(
        "--allow-device",
        type=_at_least(0),
        action="append",
        metavar="N",
        help="a context on any other device is a fault; may be repeated",
    )
    add(
        "--vary", action="store_true", help="repeat each call of a test with other strides, margins and sizes"
    )
    add(
        "--package", type=_names, action="extend", metavar="NAME", help="the installed code that --vary tests"
    )
    add("--second-gpu", action="store_true", help="show the first GPU as two devices")
    add("--elsewhere", action="store_true", help='and put a bare "cuda" on the second, on a side stream')
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("-c", dest="code", nargs=argparse.REMAINDER, help="run code, as python -c does")
    add("words", nargs=argparse.REMAINDER, metavar="SCRIPT | COMMAND [ARG ...]")


def _names(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("expected at least one name")


def _globs(text: str) -> list[str]:
    if patterns := [pattern.strip() for pattern in text.split(",") if pattern.strip()]:
        return patterns
    raise argparse.ArgumentTypeError("expected a pattern")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def _flags(options: argparse.Namespace) -> Flags:
    from rawguard.lint.engine.settings import Flags

    return Flags(*(getattr(options, name) for name in Flags._fields))


def _check(options: argparse.Namespace) -> int:
    from rawguard.lint.commands.check import Options, check

    if "-" in options.paths and options.stdin_filename is None:
        options.refuse("standard input needs --stdin-filename, which tells the language")
    if options.stdin_filename is not None and options.paths not in ([], ["-"]):
        options.refuse("--stdin-filename reads standard input, so it takes no paths")
    if options.diff and (options.write_baseline or options.format not in ("text", "concise")):
        options.refuse("--diff prints a patch, so it goes with neither --write-baseline nor --format")
    if options.output_file is not None and options.write_baseline:
        options.refuse("--write-baseline prints no findings, so it does not go with --output-file")
    if options.add_ignores and (options.fix or options.write_baseline):
        options.refuse("--add-ignores hides the findings, so it goes with neither --fix nor --write-baseline")
    if options.show_files and options.stdin_filename is not None:
        options.refuse("--show-files lists files on disk, so it does not go with --stdin-filename")
    return check(_flags(options), Options(*(getattr(options, name) for name in Options._fields)))


def _lintrunner(options: argparse.Namespace) -> int:
    from rawguard.lint.commands.lintrunner import lintrunner

    return lintrunner(_flags(options), options.code, options.paths, unsafe_fixes=options.unsafe_fixes)


def _init(options: argparse.Namespace) -> int:
    from rawguard.lint.commands.init import init

    return init(asks=not options.yes)


def _server(options: argparse.Namespace) -> int:
    from importlib.util import find_spec

    if find_spec("pygls") is None:
        options.refuse("the server needs pygls; install rawguard with its extra `server`")
    from rawguard.lint.server.handlers import serve

    return serve(_flags(options))


def _completion(options: argparse.Namespace) -> int:
    from rawguard.completion import script_for

    print(script_for(_parser(), options.shell))
    return 0


def _rule(options: argparse.Namespace) -> int:
    from rawguard.lint.catalog import catalog
    from rawguard.lint.commands.rule import explain
    from rawguard.watch.session.rules import CATALOG

    if options.name in CATALOG and options.name not in catalog():
        rule = CATALOG[options.name]
        print(f"# {rule.name}\n\nGroup `{rule.group}`. Reported by `rawguard run`.\n\n{rule.page}")
        return 0
    return explain(options.name)


def _doctor(options: argparse.Namespace) -> int:
    from rawguard.runtime.doctor import diagnose

    return diagnose()


def _run(options: argparse.Namespace) -> int:
    from rawguard.watch.command import Options, run

    flag = "-m" if options.module is not None else "-c" if options.code is not None else ""
    words = [*(options.module or options.code or ()), *options.words]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        options.refuse("expected a script, a command, -m and a module, or -c and code")
    return run(Options(*(getattr(options, name) for name in Options._fields)), flag, words)


def _include_dir(options: argparse.Namespace) -> int:
    print(rawguard.get_include())
    return 0
