"""Wait for the program to import a module, and keep our own imports out of its way."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from rawguard.watch.session import faults

Callback = Callable[[Any], object]

_waiting: dict[str, list[Callback]] = {}
_following: list[tuple[Callable[[ModuleSpec], bool], Callback]] = []


def when_imported(name: str, callback: Callback) -> None:
    """Call `callback(module)` just after the module's body has run, or now if it is already imported.

    It runs on the importing thread, before the `import` statement returns. If it raises, the program goes
    on, and the run fails.
    """
    if sys.modules.get(name) is not None:
        _notify(name, callback)
        return
    _waiting.setdefault(name, []).append(callback)
    _add_finder()


def when_any_imported(is_wanted: Callable[[ModuleSpec], bool], callback: Callback) -> None:
    """Do as `when_imported` does, for each later import of a module whose spec is wanted."""
    _following.append((is_wanted, callback))
    _add_finder()


def _add_finder() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def first_folder(program: str) -> str:
    """Return what the interpreter puts first on `sys.path`, given its `sys.argv[0]` for a file, -m or -c."""
    if program in ("-c", "-", ""):
        return ""
    return os.getcwd() if program == "-m" else os.path.dirname(os.path.realpath(program))


def forget_shadowed(names: Iterable[str], folder: str) -> None:
    """Of the modules that we have loaded, drop those for which the program's folder has one of its own."""
    for name in names:
        ours = getattr(sys.modules.get(name), "__spec__", None)
        if "." not in name and name != "rawguard" and ours and ours.has_location:
            own = PathFinder.find_spec(name, [folder])
            if own and own.has_location and own.origin != ours.origin:
                for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                    del sys.modules[loaded]


def _notify(name: str, callback: Callback) -> None:
    with faults.starting(name):
        callback(sys.modules[name])


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name not in _waiting and not _following:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                callbacks = [callback for is_wanted, callback in _following if is_wanted(spec)]
                if (callbacks or name in _waiting) and hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, callbacks)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, callbacks: list[Callback]) -> None:
        self._spec, self._callbacks = spec, callbacks
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            with faults.starting(self._spec.name):
                callback(module)
        for callback in _waiting.pop(self._spec.name, ()):
            _notify(self._spec.name, callback)
