"""The type of a file of either language, for annotations. At run time it imports neither parser."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from rawguard.lint.facts.cpp.file import CppFacts
    from rawguard.lint.facts.python.file import PythonFacts

    Facts: TypeAlias = CppFacts | PythonFacts
else:
    Facts = Any
