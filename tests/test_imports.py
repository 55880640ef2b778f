import ast
import graphlib
from pathlib import Path

import rawguard

PACKAGE = Path(rawguard.__file__).parent


def test_no_module_imports_one_that_imports_it():
    """Imports inside functions and for type checkers count too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names} & paths.keys()
            elif isinstance(node, ast.ImportFrom):
                inside = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in inside} & paths.keys()
    assert "rawguard.lint.engine.judge" in graph["rawguard.lint.engine.workspace"]
    graphlib.TopologicalSorter(graph).prepare()
