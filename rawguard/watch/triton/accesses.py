"""Which of its pointer parameters a Triton kernel reads and writes, found by following its source."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

# The parameters from which a value may have been derived; for a tuple, those of each item.
Origins: TypeAlias = "frozenset[str] | tuple[Origins, ...]"

_NONE: frozenset[str] = frozenset()
_UNKNOWN: Any = object()
_READS = frozenset({"load", "gather", "load_tensor_descriptor"})
_WRITES = frozenset({"store", "scatter", "store_tensor_descriptor"})
_DESCRIPTIONS = frozenset({"dtype", "type", "shape"})


class Accesses(NamedTuple):
    used: set[str]  # read or written
    written: set[str]


@functools.lru_cache(1024)
def accesses_of(kernel: Any, arguments: tuple[tuple[str, object], ...]) -> Accesses:
    """Follow a kernel, taking only the branches that these values of its parameters leave open.

    `kernel` is a Python function, or what `triton.jit` makes of one. `...` stands for a tensor.
    """
    found = Accesses(set(), set())
    pointers: dict[str, Origins] = {name: frozenset([name]) for name, value in arguments if value is ...}
    _Body(found, (kernel,), pointers, dict(arguments)).run()
    return found


class _Body:
    """One call of a function. `stack` holds the functions that it is inside, and ends with its own."""

    def __init__(
        self, found: Accesses, stack: tuple[Any, ...], origins: dict[str, Origins], constants: dict[str, Any]
    ) -> None:
        self._found, self._stack = found, stack
        self._origins, self._constants = origins, constants
        self._returned: list[Origins] = []

    def run(self) -> Origins:
        self._block(_definition(self._stack[-1]).body)
        return functools.reduce(_either, self._returned) if self._returned else _NONE

    def _block(self, statements: list[ast.stmt]) -> bool:
        """Follow statements in order. True if they are sure to return."""
        return any(self._statement(statement) for statement in statements)

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Return(value):
                self._returned.append(self._value(value) if value else _NONE)
                return True
            case ast.Assign(targets, value):
                self._assign(targets, self._value(value), self._constant(value))
            case ast.AnnAssign(target, value=ast.expr() as value):
                self._assign([target], self._value(value), self._constant(value))
            case ast.AugAssign(target, value=value):
                self._assign([target], _flat([self._value(target), self._value(value)]))
            case ast.If(test, body, orelse):
                self._value(test)
                return self._one_of(self._open_branches(test, body, orelse))
            case ast.For(iter=head, body=body) | ast.While(test=head, body=body):
                self._value(head)
                for name in ast.walk(node):
                    if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                        self._constants.pop(name.id, None)
                self._one_of([body, []])
            case ast.With(body=body):
                return self._block(body)
            case ast.Expr(value):
                self._value(value)
        return False

    def _open_branches(self, test: ast.expr, body: Any, orelse: Any) -> list[Any]:
        value = self._constant(test)
        return [body, orelse] if value is _UNKNOWN else [body if value else orelse]

    def _one_of(self, blocks: list[list[ast.stmt]]) -> bool:
        before, ends = (self._origins, self._constants), []
        for block in blocks:
            self._origins, self._constants = dict(before[0]), dict(before[1])
            if not self._block(block):
                ends.append((self._origins, self._constants))
        for origins, constants in ends:
            for name, value in list(origins.items()):
                self._origins[name] = _either(value, self._origins.get(name, value))
            self._constants = {k: v for k, v in self._constants.items() if constants.get(k, _UNKNOWN) is v}
        return not ends

    def _assign(self, targets: Iterable[ast.expr], value: Origins, constant: Any = _UNKNOWN) -> None:
        for target in targets:
            if isinstance(target, ast.Name):
                self._origins[target.id] = value
                self._constants.pop(target.id, None)
                if constant is not _UNKNOWN:
                    self._constants[target.id] = constant
            elif isinstance(target, ast.Tuple):
                is_matched = isinstance(value, tuple) and len(value) == len(target.elts)
                for position, item in enumerate(target.elts):
                    self._assign([item], value[position] if is_matched else _flat([value]))  # type: ignore[index]

    def _constant(self, node: ast.expr) -> Any:
        """The value of an expression of the launch's plain arguments alone, or _UNKNOWN."""
        try:
            return eval(_compiled(node), {"__builtins__": {}}, dict(self._constants))
        except Exception:
            return _UNKNOWN

    def _value(self, node: ast.AST) -> Origins:
        match node:
            case ast.Name(name):
                return self._origins.get(name, _NONE)
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.IfExp(test, body, orelse):
                return functools.reduce(_either, map(self._value, self._open_branches(test, body, orelse)))
            case ast.Call():
                return self._call(node)
        origins = _flat(map(self._value, ast.iter_child_nodes(node)))
        is_pointer = not isinstance(node, ast.Compare) and getattr(node, "attr", "") not in _DESCRIPTIONS
        return origins if is_pointer else _NONE

    def _call(self, node: ast.Call) -> Origins:
        helper = self._helper(node.func)
        if helper is not None:
            names = [parameter.arg for parameter in _definition(helper).args.args]
            given = dict(zip(names, node.args, strict=False)) | {k.arg or "": k.value for k in node.keywords}
            origins = {name: self._value(value) for name, value in given.items()}
            known = {name: c for name, value in given.items() if (c := self._constant(value)) is not _UNKNOWN}
            return _Body(self._found, (*self._stack, helper), origins, known).run()
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        keywords = sorted(node.keywords, key=lambda keyword: keyword.arg not in ("pointer", "desc"))
        receiver, *arguments = (_flat([self._value(part)]) for part in (node.func, *node.args, *keywords))
        is_write = name in _WRITES or name.startswith("atomic_")
        if not is_write and name not in _READS:
            return receiver.union(*arguments)
        target = receiver or next(iter(arguments), _NONE)
        self._found.used.update(target)
        self._found.written.update(target if is_write else ())
        return _NONE

    def _helper(self, node: ast.expr) -> Any:
        """The program's own `triton.jit` function that an expression names, or None."""
        named = self._named(node)
        is_jit = inspect.isfunction(getattr(named, "fn", None)) and hasattr(named, "arg_names")
        is_own = is_jit and not named.fn.__module__.startswith("triton.language")
        return named if is_own and named not in self._stack else None

    def _named(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._named(node.value), node.attr, None)
        if not isinstance(node, ast.Name):
            return None
        function = getattr(self._stack[-1], "fn", self._stack[-1])
        if node.id in function.__code__.co_freevars:
            return function.__closure__[function.__code__.co_freevars.index(node.id)].cell_contents
        return self._constants.get(node.id, function.__globals__.get(node.id))


@functools.lru_cache(1024)
def _definition(kernel: Any) -> ast.FunctionDef:
    source = getattr(kernel, "src", None) or textwrap.dedent(inspect.getsource(getattr(kernel, "fn", kernel)))
    return next(node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))


@functools.lru_cache(16384)
def _compiled(node: ast.expr) -> Any:
    """An expression's code. One that calls anything is not run, and has none."""
    is_call = any(isinstance(inner, ast.Call) for inner in ast.walk(node))
    return None if is_call else compile(ast.Expression(node), "<kernel>", "eval")


def _flat(values: Iterable[Origins]) -> frozenset[str]:
    return _NONE.union(*(_flat(value) if isinstance(value, tuple) else value for value in values))


def _either(first: Origins, second: Origins) -> Origins:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_either, first, second))
    return _flat([first, second])
