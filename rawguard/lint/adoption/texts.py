"""Adds rawguard to the text of a config, of pre-commit's and of lintrunner's. All else in them stays."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Mapping
from typing import Any

import tomlkit
import yaml

from rawguard.findings.errors import FileError
from rawguard.findings.source import SUFFIXES

_HOOK = {
    "id": "rawguard",
    "name": "rawguard",
    "entry": "rawguard check",
    "language": "system",
    "files": rf"(?i)\.({'|'.join(map(re.escape, SUFFIXES))})(\.in)?$",
    "require_serial": True,
}
_LINTER = """[[linter]]
code = 'RAWGUARD'
include_patterns = [
{patterns}
]
command = ['rawguard', 'lintrunner', '--code=RAWGUARD', '--', '@{{{{PATHSFILE}}}}']
"""
_RUNS_THE_LINTER = re.compile(r"\brawguard\b")


def with_settings(text: str, settings: Mapping[str, Any]) -> str:
    """Return a config with those of these settings that it lacks. Its own values stand."""
    document = tomlkit.parse(text)
    table = document.get("tool", {}).get("rawguard", document)
    for key, value in settings.items():
        if key not in table:
            table[key] = tomlkit.item(value)
            if isinstance(value, list):
                table[key].multiline(len(value) > 3)
    return tomlkit.dumps(document)


def with_pre_commit_hook(text: str) -> str:
    try:
        config = yaml.safe_load(text)
        root: Any = yaml.compose(text)
        hooks = [hook for repo in config["repos"] for hook in repo["hooks"]]
        if any(_RUNS_THE_LINTER.search(f"{hook['id']} {hook.get('entry')}") for hook in hooks):
            return text
        repos = next(value for key, value in root.value if key.value == "repos")
    except yaml.YAMLError as error:
        raise FileError(f"not valid YAML: {' '.join(str(error).split())}") from error
    except (TypeError, KeyError, AttributeError, StopIteration) as error:
        raise FileError("it has no list of `repos`, each with `hooks`") from error
    # A YAML writer would drop the comments or change the layout, so the entry is put into the text.
    entry = {"repo": "local", "hooks": [_HOOK]}
    if repos.flow_style:
        at, addition = repos.start_mark.index + 1, json.dumps(entry) + (", " if repos.value else "")
    else:
        at = _end_of_block(text, repos)
        indent = " " * repos.start_mark.column
        hook = textwrap.indent(yaml.safe_dump([_HOOK], sort_keys=False, width=1000), f"  {indent}")
        addition = _after(text[:at], textwrap.indent(f"- repo: local\n  hooks:\n{hook}", indent))
    changed = text[:at] + addition + text[at:]
    _require_only_added(entry, config, changed)
    return changed


def _end_of_block(text: str, block: yaml.Node) -> int:
    """Return where a block ends. The blank lines and the comments after it belong to what follows."""
    at: int = block.end_mark.index
    if at < len(text):
        at = text.rfind("\n", 0, at) + 1
        while not (line := text[text.rfind("\n", 0, at - 1) + 1 : at]).strip() or line.startswith("#"):
            at -= len(line)
    return at


def _require_only_added(entry: Mapping[str, Any], config: Mapping[str, Any], changed: str) -> None:
    lists = [*config["repos"], entry], [entry, *config["repos"]]
    try:
        is_as_meant = yaml.safe_load(changed) in [{**config, "repos": repos} for repos in lists]
    except yaml.YAMLError:
        is_as_meant = False
    if not is_as_meant:
        raise FileError(f"its layout leaves no sure place for the hook; add {json.dumps(entry)} to `repos`")


def with_lintrunner_entry(text: str) -> str:
    patterns = " ".join(f"'**/*.{suffix}'," for suffix in SUFFIXES)
    entry = _LINTER.format(patterns=textwrap.indent(textwrap.fill(patterns, 96), "    "))
    changed = text + _after(text, f"\n{entry}" if text else entry)
    try:
        linters = tomlkit.parse(text).unwrap().get("linter", [])
        if any(_RUNS_THE_LINTER.search(str(linter.get("command"))) for linter in linters):
            return text
        tomlkit.parse(changed)
    except (tomlkit.exceptions.TOMLKitError, TypeError, AttributeError) as error:
        raise FileError(f"not a config to which a [[linter]] can be added: {error}") from error
    return changed


def _after(before: str, lines: str) -> str:
    """Return some lines as they must be written to follow a text: on a new line, and with its line ends."""
    lines = lines if not before or before.endswith("\n") else f"\n{lines}"
    return lines.replace("\n", "\r\n") if "\r\n" in before else lines
