"""What is derived from the linter's source, or must hold throughout it."""

import ast
import re
import warnings
from pathlib import Path

import pytest

import rawguard
from rawguard.lint import catalog
from rawguard.lint.rules import index_text

PACKAGE = Path(rawguard.__file__).parent


def test_the_index_is_that_of_the_rules():
    assert Path(catalog.INDEX).read_text() == index_text(), "run `python docs/make_rule_pages.py`"


def has_possessive_group(parsed):
    if isinstance(parsed, tuple) and parsed and parsed[0] is re._parser.POSSESSIVE_REPEAT:
        low, high = parsed[1][2].getwidth()
        if (low, high) != (1, 1) or parsed[1][2][0][0] is re._parser.SUBPATTERN:
            return True
    return isinstance(parsed, list | tuple | re._parser.SubPattern) and any(map(has_possessive_group, parsed))


@pytest.mark.slow
def test_no_pattern_has_a_possessive_group():
    """Python mishandles those before 3.11.5, and Debian 12 has 3.11.2. `(?>(?:...)*)` does the same."""
    assert has_possessive_group(re._parser.parse(r"x(?:ab|c)*+"))
    for path in [*PACKAGE.glob("lint/**/*.py"), *PACKAGE.glob("findings/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
                text = node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
                try:
                    with warnings.catch_warnings(action="ignore"):
                        assert not has_possessive_group(re._parser.parse(text)), f"{path}:{node.lineno}"
                except re.error:  # It is a piece of a pattern, or none.
                    assert not re.match(r"[^(\[]*(?<!\\)\)[*+?]\+", text), f"{path}:{node.lineno}"
