"""The `[run]` table of a config file, and the settings that it and the flags come to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rawguard.findings import config
from rawguard.findings.errors import UsageError
from rawguard.watch.session import Settings, rules


class Choices(NamedTuple):
    """What a config or the flags ask for."""

    select: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    baseline: str | None = None
    packages: Sequence[str] | None = None


def nearest(folders: Iterable[str]) -> Choices:
    """Read the config in or above the first of these folders that has one."""
    for folder in map(os.path.abspath, folders):
        while (found := config.config_in(folder, _parse)) is None and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        if found is not None:
            return found
    return Choices()


def named(path: str) -> Choices:
    return config.config_named(path, _parse)


def settings_from(configured: Choices, flags: Choices, *, vary: bool) -> Settings:
    select = next(names for names in (flags.select, configured.select, ["all"]) if names is not None)
    # A rule that the command line names outright runs even if the config ignores it.
    ignored = rules.CATALOG.expand(configured.ignore or ()).difference(flags.select or ())
    ignored |= rules.CATALOG.expand(rules.check_names(flags.ignore or ()))
    groups, chosen = rules.choose(select, ignored)
    baseline = os.path.abspath(flags.baseline) if flags.baseline else configured.baseline
    packages = flags.packages or configured.packages or ()
    if not vary and (named := rules.ONLY_BY_VARYING.intersection(flags.select or ())):
        raise UsageError(f"{min(named)} is found only with --vary")
    if not vary and flags.packages:
        raise UsageError("--package says which code to vary, so it needs --vary")
    for package in packages:
        if not all(part.isidentifier() for part in package.split(".")):
            raise UsageError(f"{package!r} is no name of a package; give the name by which it is imported")
    return Settings(groups, chosen, baseline, gates_tests=True, vary=vary, packages=list(packages))


def require_baseline(settings: Settings) -> None:
    """Raise UsageError now if the baseline cannot be read, rather than at the first fault."""
    if settings.baseline:
        from rawguard.findings.baseline import read_baseline

        read_baseline(settings.baseline)


def _parse(whole: dict[str, Any], folder: str) -> Choices:
    table = config.as_table(whole.get(config.RUN_TABLE, {}), config.RUN_TABLE)
    config.refuse_unknown_keys(table, Choices._fields, f"key in [{config.RUN_TABLE}]")
    select, ignore = (
        rules.check_names(config.as_strings(table[key], f"run.{key}")) if key in table else None
        for key in ("select", "ignore")
    )
    packages = config.as_strings(table["packages"], "run.packages") if "packages" in table else None
    if "baseline" not in table:
        return Choices(select, ignore, None, packages)
    if table["baseline"] == whole.get("baseline"):
        raise UsageError("`run.baseline` names the linter's baseline; give it a file of its own")
    baseline = os.path.join(folder, config.as_string(table["baseline"], "run.baseline"))
    return Choices(select, ignore, baseline, packages)
