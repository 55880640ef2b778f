"""Finds the device guards and the wrappers of raw calls that a project has written or chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from rawguard.findings.errors import FileError
from rawguard.findings.source import suffix_of
from rawguard.lint.api.cpp import RAW_CALLS
from rawguard.lint.api.wrappers import C10, RAWGUARD
from rawguard.lint.engine.sources import as_file_error
from rawguard.lint.engine.workspace import Workspace
from rawguard.lint.facts.cpp.file import CppFacts, cpp_file
from rawguard.lint.facts.cpp.guards import kind_of_guard
from rawguard.lint.facts.either import Facts
from rawguard.lint.facts.python.file import decorator_names
from rawguard.lint.graph.files import Files
from rawguard.lint.model import Event, Function, Trait
from rawguard.lint.roles import Role
from rawguard.lint.values.origins import origins_given

_HEADERS = ("h", "hh", "hpp", "hxx", "cuh")
_STATUS = "Error"  # as in `cudaError_t`
_SELECTS = Role.GUARD | Role.SELECTS
_RAW = Role.RAW_SET | Role.RAW_GET | Role.RAW_COUNT


class OwnCode:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._files = Files(workspace.project())
        self._functions = list(self._functions_with(_SELECTS | _RAW))

    def _functions_with(self, roles: int) -> Iterator[Function]:
        for path in self._files.any_root(roles):
            with suppress(FileError), as_file_error():  # The check that follows names such a file.
                file = self._files.open(path)
                names = [name for name in self._files.roots(file, [[roles]]) if _is_candidate(file, name)]
                yield from [function for name in names for function in file.functions(name)]

    def guards(self) -> list[str]:
        """Return the names of the guards that the linter would not know by their names."""
        restoring = {
            each.name[1:] for each in self._functions if each.name[:1] == "~" and each.having(_SELECTS)
        }
        names = {
            each.name
            for each in self._functions
            if (_is_guard_in_python(each) if each.is_python else _is_guard_in_cpp(each, restoring))
        }
        return sorted(name for name in names if not kind_of_guard(name, ()))

    def wrappers(self) -> str | dict[str, str] | None:
        """Return the config's value for `wrappers`, if the project calls any."""
        if caller := next(filter(self._workspace.calls_wrappers, self._workspace.paths), None):
            return RAWGUARD.name if self._files.open(caller).source.has(RAWGUARD.name) else C10.name
        by_include: dict[str, dict[str, str]] = {}
        for function in self._functions:
            if (raw := _raw_call_wrapped_by(function)) and (include := self._include_for(function)):
                by_include.setdefault(include, {})[raw.name] = "::".join((*function.scope, function.name))
        # A table has one header, and the wrapper that matters is that of the switch.
        tables = [
            {"include": include, **calls}
            for include, calls in by_include.items()
            if any(RAW_CALLS[name] & Role.RAW_SET for name in calls)
        ]
        return tables[0] if len(tables) == 1 else None

    def _include_for(self, function: Function) -> str | None:
        """Return how the project most often includes the one header that names a function."""
        headers = [
            path for path in self._files.with_word(function.name, "cpp") if suffix_of(path) in _HEADERS
        ]
        same_stem = [path for path in headers if PurePath(path).stem == PurePath(function.path).stem]
        if len(found := same_stem or headers) != 1:
            return None
        header, spellings = PurePath(found[0]), Counter[str]()
        for path in self._files.with_word(header.stem.rpartition("-")[2], "cpp"):
            file = self._files.open(path)
            assert isinstance(file, CppFacts)
            included = (each.header for each in file.syntax.directives.includes)
            spellings.update(name for name in included if header.as_posix().endswith(f"/{name}"))
        return f'"{spellings.most_common(1)[0][0]}"' if spellings else None


def _is_candidate(file: Facts, name: str) -> bool:
    """Tell from the outline whether a function may be a guard or a wrapper, which spares reading most."""
    if file.is_python:
        return file.source.has("contextmanager")
    return name in file.syntax.macros or any(
        each.scope[-1:] == (name.lstrip("~"),) or _STATUS in each.prefix
        for each in file.syntax.functions.get(name, ())
    )


def _is_guard_in_cpp(function: Function, restoring: set[str]) -> bool:
    """`restoring` names the classes whose destructor selects a device."""
    if function.traits & Trait.MACRO:
        return function.name in cpp_file(function).own_guards
    is_constructor = function.scope[-1:] == (function.name,) and function.name in restoring
    saves_and_switches = function.having(Role.READS_INDEX) and function.having(Role.SELECTS)
    return bool(is_constructor and saves_and_switches and not function.having(Role.NEEDS_CONTEXT))


def _is_guard_in_python(function: Function) -> bool:
    """Tell whether it is a context manager that takes one thing, and selects the device of that."""
    is_manager = any(name.endswith("contextmanager") for name in decorator_names(function))
    selects_it = any(any(origins_given(call)) for call in function.having(_SELECTS))
    return is_manager and not function.scope and len(function.parameters) == 1 and selects_it


def _raw_call_wrapped_by(function: Function) -> Event | None:
    """Return the raw call whose argument a C++ function takes, and whose status it returns."""
    if function.is_python or function.traits & Trait.METHOD or len(function.parameters) != 1:
        return None
    definition, (parameter,) = cpp_file(function).syntax.function_at(function.span.start), function.parameters
    if definition is None or _STATUS not in definition.prefix or parameter.type not in ("int", "int*"):
        return None
    calls = (call for call in function.having(_RAW) if call.name in RAW_CALLS and call.arguments)
    return next((call for call in calls if call.arguments[0].parameter is parameter), None)
