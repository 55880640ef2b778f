"""Find the arrays in a call's arguments or results, and put back the objects that a call has changed.

Objects are never copied. A `Snapshot` notes what each one holds, and restores that in place, perhaps with
other arrays where the caller's were.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from rawguard.runtime.views import is_array, library_of
from rawguard.vary import randomness
from rawguard.vary.libraries import is_a

MOST_OBJECTS = 50_000
_SEQUENCES = (list, collections.deque, set)
_PLAIN_OBJECTS = ("SimpleNamespace", "UserDict", "UserList", "ChainMap", "Namespace")
_STATEFUL = (("torch", "ScriptObject"), ("torch.cuda", "CUDAGraph"), ("torch.optim", "Optimizer"))
_MODULE_TABLES = re.compile(r"\._(?:parameters|buffers|modules)\['([^']*)'\]")


class Holder(NamedTuple):
    """Something whose contents can change. They are read and written as a dict."""

    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], object]


class Walk:
    """All that can be reached from some named values, nearest first.

    Given `is_own`, which knows the program's modules by name, it also follows their functions to the
    variables that these use, and leaves other libraries' objects alone.
    """

    def __init__(self, roots: Mapping[str, Any], is_own: Callable[[str], bool] | None = None) -> None:
        self.arrays: dict[str, Any] = {}
        self.every_array: list[Any] = []  # Those that code leads to have no names to tell them apart.
        self.repeats: dict[str, Any] = {}  # the further names of arrays that were met before
        self.modules: dict[str, Any] = {}  # the innermost PyTorch module that each array is in, if any
        self.scalars: dict[str, Any] = {}
        self.unreadable: dict[str, Any] = {}
        self.holders: list[Holder] = []
        self.generators: list[Any] = []
        self._is_own = is_own
        seen: dict[int, Any] = {}
        queue: collections.deque[tuple[str, Any, Any]] = collections.deque(
            (name, value, None) for name, value in roots.items()
        )
        while queue and len(seen) < MOST_OBJECTS:
            name, value, module = queue.popleft()
            if is_scalar(value):
                self.scalars[name] = value
            elif id(value) not in seen:
                seen[id(value)] = value
                module = value if is_a(value, "torch.nn", "Module") else module
                queue += ((name + step, each, module) for step, each in self._visit(name, value, module))
            elif library_of(value) != "other":
                self.repeats[name] = value
        self.is_whole = not queue

    def _visit(self, name: str, value: Any, module: Any) -> Iterable[tuple[str, Any]]:
        """Note what a value is, and return its members."""
        if isinstance(value, (tuple, frozenset, *_SEQUENCES)):
            if isinstance(value, _SEQUENCES):
                self.holders.append(_sequence_holder(value))
            return [(f"[{position}]", item) for position, item in enumerate(value)]
        if isinstance(value, dict):
            self.holders.append(_dict_holder(value))
            pairs = enumerate(dict.items(value))
            return [(f"[{key!r}]" if is_scalar(key) else f"[key {k}]", item) for k, (key, item) in pairs]
        if library_of(value) != "other" or _is_foreign_array(value):
            name = _MODULE_TABLES.sub(r".\1", name)
            self.arrays[name] = value
            self.every_array.append(value)
            self.modules[name] = module
            return [(f".{key}", each) for key, each in attributes_of(value).items()]
        if randomness.is_generator(value):
            self.generators.append(value)
        elif isinstance(value, (FunctionType, MethodType, ModuleType, type, functools.partial, CellType)):
            return self._visit_code(value, self._is_own) if self._is_own else ()
        elif isinstance(value, Iterator) or any(is_a(value, *kind) for kind in _STATEFUL):
            self.unreadable[name] = value
        elif self._looks_inside(value):
            return self._visit_object(name, value)
        return ()

    def _looks_inside(self, value: Any) -> bool:
        kind = type(value)
        library = str(kind.__module__).partition(".")[0]
        if (
            kind.__name__ in _PLAIN_OBJECTS
            or kind.__module__ == "unittest.mock"
            or is_a(value, "torch.nn", "Module")
        ):
            return True
        if (
            isinstance(value, enum.Enum)
            or library in sys.stdlib_module_names - {"test"}
            or library == "triton"
        ):
            return False
        return self._is_own is None or self._is_own(kind.__module__)

    def _visit_object(self, name: str, value: Any) -> Iterable[tuple[str, Any]]:
        holders = [_dict_holder(vars(value))] if hasattr(value, "__dict__") else []
        if any("__slots__" in vars(kind) for kind in type(value).__mro__):
            holders.append(_slots_holder(value))
        library = str(type(value).__module__).partition(".")[0]
        if not holders and not callable(value) and not library.startswith(("torch", "numpy", "cupy")):
            self.unreadable[name] = value
        self.holders += holders
        members = [(f".{key}", each) for holder in holders for key, each in holder.read().items()]
        return [*members, ("", type(value))] if self._is_own else members

    def _visit_code(self, value: Any, is_own: Callable[[str], bool]) -> Iterable[tuple[str, Any]]:
        members: list[Any] = []
        if isinstance(value, MethodType):
            members = [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            members = [value.func, value.args, value.keywords]
        elif isinstance(value, CellType):
            self.holders.append(_cell_holder(value))
            members = [*self.holders[-1].read().values()]
        elif isinstance(value, FunctionType):
            self.holders.append(_dict_holder(vars(value)))
            members = [*vars(value).values()]
            if is_own(value.__globals__.get("__name__", "")):
                names = value.__globals__.keys() & _names_in(value.__code__)
                self.holders.append(_variables_holder(value.__globals__, names, value.__globals__.update))
                members += [value.__closure__, value.__defaults__, *map(value.__globals__.get, names)]
        elif is_own(value.__module__ if isinstance(value, type) else value.__name__):
            names = {name for name in vars(value) if name == "__call__" or not name.startswith("__")}
            self.holders.append(
                _variables_holder(vars(value), names, functools.partial(_set_attributes, value))
            )
            members = [
                getattr(each, "__func__", each) if isinstance(each, (staticmethod, classmethod)) else each
                for each in self.holders[-1].read().values()
            ]
            members += value.__bases__ if isinstance(value, type) else ()
        return [("", member) for member in members]


class Snapshot:
    """What some holders contain now."""

    def __init__(self, holders: Iterable[Holder]) -> None:
        self._saved = [(holder, holder.read()) for holder in holders]

    def restore(self, replacements: Mapping[int, Any] = {}) -> None:
        """Put the contents back. `replacements` gives, by the id of an array, another for its place."""
        for holder, saved in self._saved:
            wanted = (
                {key: replaced(each, replacements) for key, each in saved.items()} if replacements else saved
            )
            now = holder.read()
            if list(map(id, now.values())) != list(map(id, wanted.values())) or now.keys() != wanted.keys():
                holder.write(wanted)


def is_scalar(value: object) -> bool:
    """Tell whether a value is a number or text, which may offer an array's interface but cannot change."""
    return value is None or isinstance(value, (str, bytes, numbers.Number)) or is_a(value, "numpy", "generic")


def attributes_of(array: Any) -> dict[str, Any]:
    """Return what a program has attached to a tensor."""
    return vars(array) if library_of(array) == "torch" else {}


def replaced(value: Any, replacements: Mapping[int, Any]) -> Any:
    """Return a value with arrays replaced. A tuple cannot change, so one that holds an array is made anew."""
    if not isinstance(value, tuple):
        return replacements.get(id(value), value)
    items = [replaced(item, replacements) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return getattr(value, "_make", type(value))(items)


def _is_foreign_array(value: Any) -> bool:
    # An object that makes up any attribute, as a mock does, would seem to offer every interface.
    return not hasattr(type(value), "__getattr__") and not isinstance(value, ModuleType) and is_array(value)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _dict_holder(table: dict[Any, Any]) -> Holder:
    base: Any = collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict

    def write(contents: dict[Any, Any]) -> None:
        base.clear(table)
        for key, value in contents.items():
            base.__setitem__(table, key, value)

    return Holder(lambda: dict(base.items(table)), write)


def _sequence_holder(items: Any) -> Holder:
    def write(contents: dict[int, Any]) -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(contents.values())

    return Holder(lambda: dict(enumerate(items)), write)


def _slots_holder(owner: Any) -> Holder:
    members = (each for kind in type(owner).__mro__ for each in vars(kind).values())
    slots = {slot.__name__: slot for slot in members if isinstance(slot, MemberDescriptorType)}

    def read() -> dict[str, Any]:
        return {name: slot.__get__(owner) for name, slot in slots.items() if hasattr(owner, name)}

    def write(contents: dict[str, Any]) -> None:
        for name, value in contents.items():
            slots[name].__set__(owner, value)

    return Holder(read, write)


def _cell_holder(cell: CellType) -> Holder:
    def read() -> dict[str, Any]:
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            return {"cell_contents": cell.cell_contents}
        return {}

    return Holder(read, functools.partial(_set_attributes, cell))


def _variables_holder(table: Mapping[str, Any], names: set[str], update: Callable[[Any], object]) -> Holder:
    """Hold some variables of a module or a class. Only those that have changed are ever written."""

    def write(contents: dict[str, Any]) -> None:
        update({name: value for name, value in contents.items() if table.get(name) is not value})

    return Holder(lambda: {name: table[name] for name in names if name in table}, write)


def _set_attributes(owner: Any, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        setattr(owner, name, value)
