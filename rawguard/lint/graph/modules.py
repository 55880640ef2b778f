"""Which of the project's files a Python module's name means."""

from __future__ import annotations

import os
from collections.abc import Iterable

_INIT = "__init__.py"


class Modules:
    """A module is known by its path with no suffix, which for a package is its folder."""

    def __init__(self, root: str, paths: Iterable[str]) -> None:
        self._files: dict[str, str] = {}
        self._folders: set[str] = set()
        self._packages: set[str] = set()
        for path in paths:
            if path.endswith(".py"):
                folder, _, name = path.rpartition(os.sep)
                self._files[folder if name == _INIT else path[:-3]] = path
                if name == _INIT:
                    self._packages.add(folder)
                while folder not in self._folders and folder.startswith(root):
                    self._folders.add(folder)
                    folder = folder.rpartition(os.sep)[0]
        self._top_level: dict[str, list[str]] = {}
        for module in sorted(self._folders | self._files.keys()):
            parent, _, name = module.rpartition(os.sep)
            if parent not in self._packages:
                self._top_level.setdefault(name, []).append(module)
        self.has_packages = bool(self._packages)

    def file_of(self, module: str) -> str | None:
        return self._files.get(module)

    def child(self, module: str, name: str) -> str | None:
        child = module + os.sep + name
        return child if child in self._files or child in self._folders else None

    def top_level(self, name: str, importer: str) -> str | None:
        """Return the module that `import name` gives: the nearest that lies in no package."""
        candidates = [
            module
            for module in self._top_level.get(name, ())
            if (module in self._packages and not self.is_in_package(module))
            or importer.startswith(module.rpartition(os.sep)[0] + os.sep)
        ]
        if len(candidates) < 2:
            return next(iter(candidates), None)
        # A folder with no `__init__.py` is the last thing that Python tries.
        ranked = sorted((m in self._files, len(os.path.commonpath([m, importer])), m) for m in candidates)
        return ranked[-1][2] if ranked[-1][:2] != ranked[-2][:2] else None

    def is_in_package(self, path: str) -> bool:
        while (path := path.rpartition(os.sep)[0]) in self._folders:
            if path in self._packages:
                return True
        return False
