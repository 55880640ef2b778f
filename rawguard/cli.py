"""Arguments in, exit status out. A command's modules are imported only when it runs."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Callable

import rawguard

TYPE_CHECKING = False  # `rawguard run` should not pay for importing typing.
if TYPE_CHECKING:
    from rawguard.lint.workspace.settings import Flags

_FORMATS = ("text", "concise", "json", "sarif", "github", "gitlab")
_RUN_GROUPS = ("device", "overlap", "kernel")
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: list[str] | None = None) -> int:
    options, extras = _parser().parse_known_args(argv)
    # argparse takes only the first run of paths, and leaves those that follow a flag.
    if extras and (not hasattr(options, "paths") or any(word.startswith("-") for word in extras)):
        options.refuse(f"unrecognized arguments: {' '.join(extras)}")
    if extras:
        options.paths += extras
    if options.command == "run":
        # The script's streams, signals and errors are its own.
        return _run(options)
    from rawguard.findings.errors import UsageError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.handler(options)
        sys.stdout.flush()
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more on exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rawguard", description=rawguard.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"rawguard {rawguard.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, handler: Callable[[argparse.Namespace], int], text: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        subparser.set_defaults(handler=handler, refuse=subparser.error)
        return subparser

    _add_check_arguments(command("check", _check, "check C, C++, CUDA, HIP and Python source"))

    adapter = command("lintrunner", _lintrunner, "check files for lintrunner")
    adapter.add_argument("--code", required=True, help="the linter's code in .lintrunner.toml")
    adapter.add_argument("paths", nargs="*", metavar="PATH", help="a file, or @FILE that lists one a line")
    _add_shared_arguments(adapter)

    command("rule", _rule, "list the rules, or explain one").add_argument("name", nargs="?", metavar="NAME")
    command("doctor", _doctor, "show the driver, the devices, and why there are none")

    run = command("run", _run, "run a Python script unchanged and report its CUDA faults")
    run.add_argument(
        "--select", type=_names, action="extend", metavar="GROUP,GROUP", help=", ".join(_RUN_GROUPS)
    )
    run.add_argument(
        "--allow-device",
        type=_at_least(0),
        action="append",
        metavar="N",
        help="a context on any other device is a fault; may be repeated",
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...]")

    command("include-dir", _include_dir, "print the folder that holds the C++ headers")
    return parser


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--select", type=_names, action="extend", metavar="R,R", help="rules, groups or `all`")
    add("--ignore", type=_names, action="extend", metavar="R,R", help="rules or groups to leave out")
    add("--config", metavar="FILE", help="use this config, not the nearest one")
    add("--wrappers", choices=("rawguard", "c10"), help="the wrappers that fixes write")
    add("--baseline", metavar="FILE", help="report only the findings that are not in FILE")
    add("--unsafe-fixes", action="store_true", help="include the fixes that need a person's look")


def _add_check_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders; . by default, - for standard input")
    _add_shared_arguments(parser)
    add("--fix", action="store_true", help="apply the safe fixes")
    add("--diff", action="store_true", help="print the fixes as a patch, and change nothing")
    add("--format", choices=_FORMATS, default="text")
    add("--write-baseline", metavar="FILE", help="accept the current findings")
    add("--no-baseline", action="store_true", help="report and fix the baseline's findings too")
    add("--stdin-filename", metavar="NAME", help="check standard input as if it were this file")
    add("--statistics", action="store_true", help="count the findings of each rule")
    add("--jobs", type=_at_least(1), metavar="N", help="processes to use; by default, as many as pay")


def _names(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("expected at least one name")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def _flags(options: argparse.Namespace) -> Flags:
    from rawguard.lint.workspace.settings import Flags

    return Flags(*(getattr(options, name) for name in Flags._fields))


def _check(options: argparse.Namespace) -> int:
    from rawguard.lint.commands.check import Options, check

    if "-" in options.paths and options.stdin_filename is None:
        options.refuse("standard input needs --stdin-filename, which tells the language")
    if options.stdin_filename is not None and options.paths not in ([], ["-"]):
        options.refuse("--stdin-filename reads standard input, so it takes no paths")
    if options.diff and (options.write_baseline or options.format not in ("text", "concise")):
        options.refuse("--diff prints a patch, so it goes with neither --write-baseline nor --format")
    return check(_flags(options), Options(*(getattr(options, name) for name in Options._fields)))


def _lintrunner(options: argparse.Namespace) -> int:
    from rawguard.lint.commands.lintrunner import lintrunner

    return lintrunner(_flags(options), options.code, options.paths, unsafe_fixes=options.unsafe_fixes)


def _rule(options: argparse.Namespace) -> int:
    from rawguard.lint.commands.rule import explain

    return explain(options.name)


def _doctor(options: argparse.Namespace) -> int:
    from rawguard.runtime.doctor import diagnose

    return diagnose()


def _run(options: argparse.Namespace) -> int:
    from rawguard.watch import run_program

    words = [*(options.module or ()), *options.script]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        options.refuse("expected a script, or -m and a module")
    for group in options.select or ():
        if group not in (*_RUN_GROUPS, "all"):
            options.refuse(f"unknown group `{group}`; the choices are {', '.join(_RUN_GROUPS)}, all")
    return run_program(
        words[0],
        words[1:],
        as_module=options.module is not None,
        groups=frozenset(options.select if options.select and "all" not in options.select else _RUN_GROUPS),
        allowed_devices=frozenset(options.allow_device) if options.allow_device else None,
    )


def _include_dir(options: argparse.Namespace) -> int:
    print(rawguard.get_include())
    return 0
