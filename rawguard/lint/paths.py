"""Tells a project's library from its tests, examples and tools, by their paths alone."""

import os
import re
from functools import cache

_PROGRAM_FILE = (
    r"(?i:tests?|testing|(?:test|bench|benchmark|example)_.*|.*_(?:unit)?(?:tests?|bench|benchmark)|conftest|setup"
    r"|__main__)\..*|.*(?:Test|Bench)\w{0,4}\..*|.*\.(?:ipynb|pyi)"
)
_PROGRAM_FOLDER = (
    r"(?i)(?:.*[_-])?(?:tests?|testing|bench|benchmarks?|benchmarking|examples?)|tests?[_-].*|unittests?|demos?"
    r"|samples?|tutorials?|docs?|tools|scripts"
)


def is_program_file(path: str) -> bool:
    """Tell whether a file's own name is that of a test, an example, a benchmark or a notebook."""
    return re.fullmatch(_PROGRAM_FILE, path.rpartition(os.sep)[2]) is not None


@cache
def is_library_path(path: str, root: str) -> bool:
    """Tell whether neither a file's name nor that of a folder above it is a program's."""
    folders = path[len(root) :].split(os.sep)[:-1]
    return not is_program_file(path) and not any(re.fullmatch(_PROGRAM_FOLDER, name) for name in folders)
