"""Which of the project's functions or macros a call means. Where that is in doubt: none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from rawguard.findings.errors import FileError
from rawguard.findings.source import Source, Span, suffix_of
from rawguard.lint.rules.unguarded_launch.bodies import Body, Call
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.workspace.project import Project

_LIBRARY_NAMESPACES = ("std", "at", "c10", "torch", "py", "pybind11", "cub", "thrust", "cutlass", "cute")
_HEAD_OF_DEFINITION = re.compile(
    rb"\s*+(?:<[^;{}]{0,500}>\s*)?\((?:[^;{}/]++|//.*|/\*(?s:.*?)\*/|/|\{[^;{}]*\}(?=\s*[,)])){0,500}+\{"
)
# A name that more files seem to define is ambiguous, and not worth their outlines.
_MAX_DEFINERS = 12
_COMPILED_ALONE = ("c", "cc", "cpp", "cxx", "cu", "hip")


class Resolver:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[str, CppFile | None] = {}
        self._definers: dict[tuple[str, frozenset[str]], list[Source]] = {}
        self._bodies: dict[tuple[CppFile, str], list[Body]] = {}

    def file_of(self, source: Source) -> CppFile | None:
        if source.path not in self._files:
            file = CppFile(source)
            try:
                self._files[source.path] = file if file.outline else None
            except (FileError, RecursionError):
                self._files[source.path] = None
        return self._files[source.path]

    def callees(self, caller: Body, call: Call) -> list[Body]:
        candidates = self.candidates(caller, call)
        if len({body.file for body in candidates}) > 1:
            return []
        if len(candidates) > 1 and candidates[0].is_macro:
            # A macro that is defined again and again means its latest text; #if variants are all possible.
            earlier = [body for body in candidates if body.span.start < call.span.start]
            is_redefined = len({body.file.directives.branch_at(body.span.start) for body in candidates}) == 1
            return (earlier[-1:] if not caller.is_macro else []) if is_redefined else candidates
        primaries = {
            (body.function.scope, tuple(parameter.type for parameter in body.parameters))
            for body in candidates
            if body.function and not re.match(r"template\s*<\s*>", body.function.prefix)
        }
        return candidates if len(primaries) <= 1 else []

    def candidates(self, caller: Body, call: Call) -> list[Body]:
        """The nearest definitions that fit, which may still be several."""
        if _is_library_call(caller, call):
            return []
        owners = _classes_of_receiver(caller, call)
        if owners == set():
            return []
        fitting: list[Body] = []
        for files in self._files_by_nearness(caller, call, owners):
            found = [
                b
                for file in files
                for b in self._bodies_in(file, call.name)
                if _fits(b, caller, call, owners)
            ]
            # Defaults may be in a declaration elsewhere, so too few arguments only make a fit less likely.
            if complete := [body for body in found if _has_enough_arguments(body, call)]:
                return complete
            fitting = fitting or found
        return fitting

    def _files_by_nearness(
        self, caller: Body, call: Call, owners: set[str] | None
    ) -> Iterator[list[CppFile]]:
        """The caller's own file, then those in its folder and below, then those one folder up, and so on."""
        yield [caller.file]
        scopes = frozenset(owners or call.qualifiers[-1:])
        if (call.name, scopes) not in self._definers:
            sources = self._project.cpp_mentioning(call.name)
            if scopes:
                scoped = {source.path for scope in scopes for source in self._project.cpp_mentioning(scope)}
                sources = [source for source in sources if source.path in scoped]
            self._definers[call.name, scopes] = [
                s for s in sources if _may_define(s.data, call.name.encode())
            ]
        left = [
            source for source in self._definers[call.name, scopes] if source.path != caller.file.source.path
        ]
        folder = caller.file.source.path
        while left and folder != (folder := os.path.dirname(folder)):
            prefix = os.path.join(folder, "")
            near = [source for source in left if source.path.startswith(prefix)]
            if len(near) > _MAX_DEFINERS:
                return
            yield list(filter(None, map(self.file_of, near)))
            left = [source for source in left if not source.path.startswith(prefix)]

    def _bodies_in(self, file: CppFile, name: str) -> list[Body]:
        """Each made once, since the search tells bodies apart by identity."""
        if (file, name) not in self._bodies:
            self._bodies[file, name] = _bodies_named(file, name)
        return self._bodies[file, name]


def _is_library_call(caller: Body, call: Call) -> bool:
    """Extensions do put functions of their own into `at::native` and the like."""
    if not call.qualifiers or call.qualifiers[0] not in _LIBRARY_NAMESPACES or "native" in call.qualifiers:
        return False
    return caller.function is None or call.qualifiers[0] not in caller.function.scope


def _classes_of_receiver(caller: Body, call: Call) -> set[str] | None:
    """The words of the receiver's declared type; None for a call with no receiver."""
    if call.receiver is None or call.receiver == "this":
        return None
    # Most receivers are the function's tensors, and those need no parse.
    is_tensor = any(p.name == call.receiver and "Tensor" in p.type for p in caller.parameters)
    is_known = call.receiver and not is_tensor and not caller.is_macro
    variable = caller.file.variable(call.receiver, call.span) if is_known else None
    if variable is None:
        return set()
    declared = variable.type
    if declared.startswith("auto") and variable.value:
        declared = caller.file.text(variable.value).partition("(")[0]
    declared = re.sub(r"^std::(?:make_\w+|\w+_ptr)<", "", declared).partition("<")[0]
    *namespaces, name = declared.strip("*&> ").split("::")
    return set() if name == "Tensor" or set(namespaces) & set(_LIBRARY_NAMESPACES) else {name}


def _may_define(data: bytes, name: bytes) -> bool:
    """A quick look that spares the outline of most files that only declare or call it."""
    start = data.find(name)
    while start >= 0:
        end = start + len(name)
        is_macro = data[max(start - 20, 0) : start].rstrip().endswith(b"define")
        is_whole = is_macro or not data[start - 1 : start].isalnum()
        if is_macro or (is_whole and _HEAD_OF_DEFINITION.match(data, end)):
            return True
        start = data.find(name, end)
    return False


def body_of(file: CppFile, function: Function) -> Body:
    # From the parameters' end, to take in a constructor's initialisers.
    span = Span(function.parameter_list.end, function.body.end)
    return Body(file, function.name, function.name_span, span, function, function.parameters)


def _bodies_named(file: CppFile, name: str) -> list[Body]:
    bodies = [body_of(file, function) for function in file.functions_named(name) if not function.is_kernel]
    for macro in file.directives.macros:
        if macro.name == name:
            start = file.code.index(name.encode(), macro.span.start)
            bodies.append(Body(file, name, Span(start, start + len(name)), macro.body, is_macro=True))
    return bodies


def _fits(body: Body, caller: Body, call: Call, owners: set[str] | None) -> bool:
    function = body.function
    is_visible = body.file is caller.file or suffix_of(body.file.source.path) not in _COMPILED_ALONE
    if function is None:
        return is_visible and owners is None and not call.qualifiers and not call.is_construction
    if (function.is_file_local and not is_visible) or not _takes(function, call.count):
        return False
    scope = tuple(filter(None, function.scope))
    if scope[-1:] == (call.name,):
        return owners is None  # a constructor
    if call.is_construction:
        return False
    if owners is not None:
        return bool(scope) and scope[-1] in owners and "virtual" not in function.prefix
    if call.qualifiers:
        return scope[-len(call.qualifiers) :] == call.qualifiers
    return not scope or _is_in_reach(scope, caller)


def _is_in_reach(scope: tuple[str, ...], caller: Body) -> bool:
    """Whether a name in this class or namespace needs no qualifier where the caller is."""
    function = caller.function or caller.file.function_at(caller.span.start)
    if caller.is_macro or (function and scope[-1] in function.scope):
        return True
    using = rb"using\s[\w\s:]*\b%s\b" % re.escape(scope[-1].encode())
    return re.search(using, caller.file.flat) is not None


def _takes(function: Function, count: int | None) -> bool:
    is_variadic = any("..." in parameter.type for parameter in function.parameters)
    return count is None or is_variadic or count <= len(function.parameters)


def _has_enough_arguments(body: Body, call: Call) -> bool:
    return call.count is None or call.count >= sum(not parameter.has_default for parameter in body.parameters)
