"""Arguments in, exit code out. A command's modules are imported only when it runs."""

from __future__ import annotations

import argparse
import os
import sys

import rawguard

GROUPS = ("device", "overlap", "kernel")


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="rawguard")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor")
    commands.add_parser("include-dir")
    run = commands.add_parser("run")
    run.add_argument("--select", default=",".join(GROUPS))
    run.add_argument("--allow-device", type=int, action="append")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER)
    run.add_argument("script", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    if options.command == "include-dir":
        print(os.fspath(rawguard.get_include()))
        return 0
    if options.command == "doctor":
        from rawguard.runtime.doctor import diagnose

        return diagnose()
    from rawguard.runtime.run import run_program

    target, *rest = [*(options.module or ()), *options.script]
    return run_program(
        target,
        rest,
        as_module=options.module is not None,
        groups=frozenset(options.select.split(",")),
        allowed_devices=frozenset(options.allow_device) if options.allow_device else None,
    )
