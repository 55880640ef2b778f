"""`rawguard completion`: shtab writes the script, once it is told which arguments are paths or rules."""

from __future__ import annotations

import argparse

import shtab

from rawguard.findings.catalog import GROUPS, RUN_FAULTS
from rawguard.lint.catalog import catalog

_PATHS = ("paths", "words", "config", "baseline", "write_baseline", "output_file", "stdin_filename")
_SELECTORS = ("select", "extend_select", "ignore")


def script_for(parser: argparse.ArgumentParser, shell: str) -> str:
    """Return the script. This adds choices to the parser, which is then of no use for parsing."""
    (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for action in command._actions:
            if action.dest in _PATHS:
                action.complete = shtab.FILE
            elif action.dest in _SELECTORS:
                action.choices = [*(RUN_FAULTS if name == "run" else catalog()), *GROUPS, "all"]
            elif name == "rule" and action.dest == "name":
                action.choices = sorted({*catalog(), *RUN_FAULTS})
    return shtab.complete(parser, shell)
