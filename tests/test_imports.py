import ast
import graphlib
from pathlib import Path

import rawguard

PACKAGE = Path(rawguard.__file__).parent


def test_no_module_imports_one_that_imports_it():
    """In the linter, imports inside functions and for type checkers count too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        tree = ast.parse(path.read_bytes())
        for node in (
            ast.walk(tree) if module.startswith(("rawguard.lint", "rawguard.findings")) else tree.body
        ):
            if isinstance(node, ast.ImportFrom):
                inside = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in inside} & paths.keys()
    assert "rawguard.lint.scan" in graph["rawguard.lint.engine"]
    graphlib.TopologicalSorter(graph).prepare()
