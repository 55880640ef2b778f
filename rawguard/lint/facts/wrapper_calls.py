"""Tells whether a file calls c10's or rawguard's wrappers of the raw calls."""

from __future__ import annotations

from itertools import islice

from rawguard.findings.source import Source, language_of
from rawguard.lint.api.wrappers import CPP_NAMES, PYTHON_NAMES
from rawguard.lint.syntax.words import as_bytes, find_words, has_word


def calls_wrappers(source: Source) -> bool:
    """Like a raw call, a wrapper is a name, and so is found on the tokens."""
    return _in_cpp(source) if language_of(source.path) == "cpp" else _in_python(source)


def _in_cpp(source: Source) -> bool:
    likely = [
        parts
        for parts in (name.split("::") for name in CPP_NAMES)
        if source.has(parts[0]) and has_word(source.data, as_bytes(parts[-1]))
    ]
    if not likely:
        return False
    from rawguard.lint.syntax.cpp.file import CppFile

    file = CppFile(source)
    for *namespaces, name in likely:
        qualifier = [token for namespace in reversed(namespaces) for token in ("::", namespace)]
        for span in find_words(file.code, [as_bytes(name)]):
            if list(islice(file.tokens_before(span.start), len(qualifier))) == qualifier:
                return True
    return False


def _in_python(source: Source) -> bool:
    if not source.has("rawguard") or not any(map(source.has, PYTHON_NAMES)):
        return False
    from rawguard.lint.facts.python.file import PythonFacts
    from rawguard.lint.values.names import names_of

    file = PythonFacts(source, ())
    aliases = (alias for name in PYTHON_NAMES for alias in file.syntax.imported_as(name))
    functions = (each for outer in file.mentioning(*PYTHON_NAMES, *aliases) for each in outer.family)
    callees = {name for function in functions for call in function.calls for name in names_of(call.callee)}
    return any(f"rawguard.runtime.{name}" in callees for name in PYTHON_NAMES)
