"""Which config and which rules hold for a file, once the flags have had their say."""

from __future__ import annotations

import os
from typing import NamedTuple

from rawguard.findings.catalog import SEVERITIES, UNUSED_IGNORE, Severity
from rawguard.findings.config import config_in, config_named
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.globs import config_globs
from rawguard.lint.api.wrappers import BUILT_IN
from rawguard.lint.catalog import catalog
from rawguard.lint.config import Config, parse_config


class Flags(NamedTuple):
    select: list[str] | None = None
    ignore: list[str] | None = None
    config: str | None = None
    wrappers: str | None = None
    baseline: str | None = None
    extend_select: list[str] | None = None
    exclude: list[str] | None = None
    fail_on: Severity | None = None
    no_baseline: bool = False


class Settings:
    def __init__(self, flags: Flags) -> None:
        self.flags = flags
        self._select = None if flags.select is None else catalog().expand(flags.select, hints_too=False)
        self._extension = catalog().expand(flags.extend_select or (), hints_too=False)
        self._excluder = _excluder(flags.exclude) if flags.exclude else None
        self._ignore = catalog().expand(flags.ignore or ())
        self._default = self._with_flags(Config())
        self._chains: dict[str, tuple[Config, ...]] = {}
        self._named = (
            None if flags.config is None else self._with_flags(config_named(flags.config, parse_config))
        )

    def __reduce__(self) -> tuple[type[Settings], tuple[Flags]]:
        return Settings, (self.flags,)

    def config_for(self, path: str) -> Config:
        chain = self._chain_above(path)
        return chain[0] if chain else self._default

    def rules_for(self, path: str) -> frozenset[str]:
        config = self.config_for(path)
        assert config.select is not None
        return config.select - config.ignored_in(path) if config.per_file_ignores else config.select

    def excludes(self, path: str) -> bool:
        """Tell whether `--exclude` names the path, or the `exclude` of any config above it."""
        if self._excluder and self._excluder.excludes(path):
            return True
        chain = self._chain_above(path)
        return bool(chain) and any(config.excludes(path) for config in chain)

    def shows(self, diagnostic: Diagnostic) -> bool:
        """Tell whether a finding is reported. A hint is only counted, unless its rule is named."""
        return (
            diagnostic.severity != "hint" or diagnostic.rule in self.config_for(diagnostic.place.path).named
        )

    def fails(self, path: str, severity: Severity) -> bool:
        """Tell whether a finding of this severity in this file makes the exit status 1."""
        return SEVERITIES.index(severity) <= SEVERITIES.index(self.config_for(path).fail_on)

    def _chain_above(self, path: str) -> tuple[Config, ...]:
        # This runs twice for every file, and `dirname` is slow enough to show.
        known = self._chains.get(path.rpartition(os.sep)[0])
        return self._chain(os.path.dirname(path)) if known is None else known

    def _chain(self, folder: str) -> tuple[Config, ...]:
        """Return the configs of this folder and those above, nearest first."""
        if self._named:
            return (self._named,)
        if (chain := self._chains.get(folder)) is None:
            parent = os.path.dirname(folder)
            chain = () if parent == folder else self._chain(parent)
            is_excluded = any(config.excludes(os.path.join(folder, "")) for config in chain)
            if not is_excluded and (config := config_in(folder, parse_config)):
                chain = (self._with_flags(config), *chain)
            self._chains[folder] = chain
        return chain

    def _with_flags(self, config: Config) -> Config:
        select = next(s for s in (self._select, config.select, catalog().defaults) if s is not None)
        # A rule that the command line names outright runs even if the config ignores it.
        ignore = (
            config.ignore.difference(self.flags.select or (), self.flags.extend_select or ()) | self._ignore
        )
        named = config.named if self.flags.select is None else catalog().named_by(self.flags.select)
        baseline = os.path.abspath(self.flags.baseline) if self.flags.baseline else config.baseline
        return config._replace(
            select=(select | self._extension | {UNUSED_IGNORE}) - ignore,
            named=named | catalog().named_by(self.flags.extend_select or ()),
            wrappers=BUILT_IN[self.flags.wrappers] if self.flags.wrappers else config.wrappers,
            baseline=None if self.flags.no_baseline else baseline,
            fail_on=self.flags.fail_on or config.fail_on,
        )


def _excluder(patterns: list[str]) -> Config:
    """Return `--exclude` as a config in the working directory. A pattern may be an absolute path below it."""
    here = os.path.join(os.getcwd(), "")
    relative = (
        f"/{pattern.removeprefix(here)}" if pattern.startswith(here) else pattern for pattern in patterns
    )
    return Config(here, exclude=config_globs(relative))
