"""Turns a Python function or a module's body into the model's functions."""

from __future__ import annotations

from collections.abc import Iterator

from tree_sitter import Node

from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import MODULE, NESTED, Event, Function, Parameter, Region, Trait, in_context
from rawguard.lint.facts.python.events import FUNCTIONS, EventReader, nodes_of_note, once_regions
from rawguard.lint.facts.python.execution import regions_of
from rawguard.lint.facts.python.origins import TENSOR_ANNOTATION, Origins, used_as_tensors
from rawguard.lint.facts.python.seeds import is_thread_body
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.references import LoneFunction, ModuleBody, nested_name
from rawguard.lint.syntax.python.surface import OWN, Surface
from rawguard.lint.syntax.python.syntax import decorators_of, field, text
from rawguard.lint.syntax.python.text import Definition
from rawguard.lint.syntax.trees import descendants, encloses


def read_module(surface: Surface, own_guards: tuple[str, ...]) -> list[Function]:
    """Return the code that runs on import, and then its lambdas."""
    return _FunctionReader(ModuleBody(surface), own_guards, is_autograd=False).module()


def read_function(surface: Surface, definition: Definition, own_guards: tuple[str, ...]) -> list[Function]:
    """Return a function, and then those inside it."""
    file, scope = LoneFunction(surface, definition), tuple(filter(None, definition.owner.split(".")))
    is_autograd = bool(scope) and any(
        base.endswith("Function") for base in surface.meaning(definition.owner)[1:]
    )
    reader = _FunctionReader(file, own_guards, is_autograd=is_autograd)
    functions = reader.function(file.function, definition.name, scope) if file.function else []
    for function in functions[: is_thread_body(surface, definition)]:
        function.events.insert(0, Event(Role.SPAWNS, *function.span, OWN + definition.qualified_name))
    return functions


class _FunctionReader:
    def __init__(self, file: PythonFile, own_guards: tuple[str, ...], *, is_autograd: bool) -> None:
        self._file = file
        self._own_guards = own_guards
        self._is_autograd = is_autograd

    def module(self) -> list[Function]:
        root = self._file.root
        reader = EventReader(self._file, None, self._own_guards)
        events, regions, inner = self._read(nodes_of_note(root), reader, set())
        events += reader.reads_of_the_command_line(root)
        module = Function(MODULE, (), 0, 0, 0, (), in_context(events, regions, root.end_byte))
        lambdas = (node for node in inner if node.type == "lambda")
        return [
            module,
            *(function for node in lambdas for function in self.function(node, nested_name(node), ())),
        ]

    def function(
        self, node: Node, name: str, scope: tuple[str, ...], tensors: set[str] | None = None
    ) -> list[Function]:
        """Return a function, and then those inside it. `tensors` are those of the function around it."""
        file, body = self._file, field(node, "body") or node
        decorators = decorators_of(node)
        heading = b"".join(file.text.code[slice(*each.byte_range)] for each in decorators)
        span = (field(node, "name") or node.child(0) or node).byte_range
        if api.KERNEL_DECORATOR.search(heading):
            return [Function(name, scope, *span, Trait.KERNEL, (), [])]
        parameters = list(self._parameters(node, used_as_tensors(file.text.code[slice(*body.byte_range)])))
        if name == "forward" and scope:
            parameters = _with_input(parameters)
        tensors = {each.name for each in parameters if each.is_tensor} | (tensors or set())
        reader = EventReader(file, Origins(file, node, tensors), self._own_guards)
        events, regions, inner = self._read(nodes_of_note(body), reader, {each.name for each in parameters})
        events += reader.looks_at_strides(body)
        events += (
            event for each in decorators for event in reader.of_decorator(each, Role.DECORATES | Role.UNSURE)
        )
        is_keyed = any(
            api.NAMES_A_DEVICE.search(each.name) or each.is_tensor or each.name == "self"
            for each in parameters
        )
        if api.CACHE_DECORATOR.search(heading) and not is_keyed:
            regions += [Region(*body.byte_range, Role.ONCE), *_returned(file, node)]
        traits = self._traits(node, name, decorators) | Trait.TAKES_TENSOR * bool(tensors)
        traits |= Trait.OPERATOR * bool(api.OPERATOR_DECORATOR.search(heading))
        is_bound = scope and not name.startswith(NESTED) and b"staticmethod" not in heading
        has_context = (
            traits & (Trait.OPERATOR | Trait.BACKWARD) and parameters and "ctx" in parameters[0].name
        )
        own = parameters[bool(is_bound or has_context) :]
        function = Function(name, scope, *span, traits, own, in_context(events, regions, node.end_byte))
        inside = (*scope, function.plain_name)
        return [
            function,
            *(each for part in inner for each in self.function(part, nested_name(part), inside, tensors)),
        ]

    def _read(
        self, nodes: list[Node], reader: EventReader, parameters: set[str]
    ) -> tuple[list[Event], list[Region], list[Node]]:
        events: list[Event] = []
        regions: list[Region] = []
        inner: list[Node] = []
        bodies: list[Node] = []  # of the functions whose heads are being read, or that are being skipped
        for node in nodes:
            bodies = [body for body in bodies if node.start_byte < body.end_byte]
            if any(encloses(body, node) for body in bodies):
                continue
            events += reader.events_of(node)
            if node.type in FUNCTIONS:
                inner.append(node)
                bodies.append(field(node, "body") or node)
            elif node.type == "decorator":
                events += reader.of_decorator(node, 0)
            elif node.type == "global_statement":
                regions += once_regions(node, self._file.function_around(node) or node, self._file.text.code)
            elif node.type != "call":
                regions += regions_of(node, parameters)
        return events, regions, inner

    def _parameters(self, function: Node, tensors: set[str]) -> Iterator[Parameter]:
        bindings = (
            each[0]
            for each in self._file.scopes.of(function).bindings.values()
            if each[0].kind == "parameter"
        )
        for binding in sorted(bindings, key=lambda each: each.start):
            name, kind = text(binding.target), text(binding.annotation)
            is_tensor = bool(TENSOR_ANNOTATION.search(kind)) or (not kind and name in tensors)
            yield Parameter(name, kind, binding.value and "", is_tensor)

    def _traits(self, function: Node, name: str, decorators: list[Node]) -> int:
        code = self._file.text.code[slice(*function.byte_range)]
        is_generator = b"yield" in code and any(descendants(function, "yield", skip=FUNCTIONS))
        is_hidden = not all(
            api.TRANSPARENT_DECORATOR.search(text(each).partition("(")[0]) for each in decorators
        )
        return (
            Trait.OPERATOR * (self._is_autograd and name == "forward")
            | Trait.BACKWARD * (name == "backward" and (self._is_autograd or b"ctx" in code))
            | Trait.LAZY * (is_generator or is_hidden or code.startswith(b"async"))
        )


def _with_input(parameters: list[Parameter]) -> list[Parameter]:
    """The first thing that a `forward` is given is a tensor, though nothing in it may show that."""
    first = next((each for each in parameters if each.name not in ("self", "ctx", "cls")), None)
    return [each._replace(is_tensor=True) if each is first and not each.type else each for each in parameters]


def _returned(file: PythonFile, function: Node) -> Iterator[Region]:
    """Yield a function's `return` statements, and the assignments to the names in them."""
    returns = list(descendants(function, "return_statement", skip=FUNCTIONS))
    names = {text(name) for each in returns for name in descendants(each, "identifier", skip=("call",))}
    bindings = file.scopes.of(function).bindings
    assignments = (
        each.statement for name in names for each in bindings.get(name, ()) if each.kind == "assignment"
    )
    return (Region(*statement.byte_range, Role.KEPT) for statement in (*returns, *assignments))
