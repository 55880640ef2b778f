"""Which code is under test, which is a test's, and which is a library's."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, Literal

from rawguard.watch import session
from rawguard.watch.session import frames

Owner = Literal["project", "tests", "library"]

_TEST_NAME = re.compile(r"_?tests?|_?testing|conftest|test_.*|.*_tests?|__main__|__mp_main__")
_LIBRARIES = frozenset({"torch", "triton", "numpy", "cupy", "cupyx", "pytest", "_pytest", "rawguard"})


def owner_of(variables: Mapping[str, Any]) -> Owner:
    """Say whose a module is, given its variables."""
    name, path = variables.get("__name__"), variables.get("__file__")
    return owner_at(name, path if isinstance(path, str) else None) if isinstance(name, str) else "library"


def owner_of_module(name: object) -> Owner:
    module = sys.modules.get(name) if isinstance(name, str) else None
    return owner_of(getattr(module, "__dict__", {}))


def is_programs(module: str) -> bool:
    return owner_of_module(module) != "library"


def owner_at(name: str, path: str | None) -> Owner:
    run = session.current()
    return _owner(name, path, tuple(run.settings.packages) if run else ())


@functools.cache
def _owner(name: str, path: str | None, packages: tuple[str, ...]) -> Owner:
    if name == "__main__" and path is None:  # as with `python -c`
        return "tests"
    is_named = any(f"{name}.".startswith(f"{package}.") for package in packages)
    is_own = path is not None and frames.is_own_file(path) and name.partition(".")[0] not in _LIBRARIES
    if not is_named and not is_own:
        return "library"
    # A package that is named may itself have a name like a test's.
    if any(map(_TEST_NAME.fullmatch, name.split(".")[is_named:])):
        return "tests"
    # An extension that a named package builds at run time lies outside it.
    is_compiled = path is not None and not path.endswith((".py", ".pyc"))
    if is_named or is_compiled:
        return "project"
    assert path is not None
    folders = os.path.relpath(os.path.dirname(path), _STARTED_IN).split(os.sep)
    return "tests" if packages or {"test", "tests"} & set(folders) else "project"


_STARTED_IN = os.getcwd()
