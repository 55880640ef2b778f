"""What a Python module imports, defines and calls outside its functions, read with no parser.

Names are given as `references` gives them: dotted through the imports, or after a `:` if they are the
module's own.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property

from rawguard.lint.syntax.python.text import BRACKETS, REST, Definition, PythonText
from rawguard.lint.syntax.text import lazily_compiled

OWN = ":"
BASES = "^"
FUNCTION, CLASS = "def", "class"

# On reversed code, where they start with a literal: `a.b(`, `a().b(` and `@a.b`.
_CALLED = re.compile(rb"\(\s*+(\w++(?:\s*+\.\s*+(?:\)[^()]*+\()?\w++)*+)(?![ \t]++(?:fed|ssalc)\b)")
_DECORATOR = re.compile(rb"@[ \t]*+([\w.]++)[ \t\r]*+\n")
_IN_HOLE = re.compile(rb"\{([\w.]++)\(")
_CLASS = lazily_compiled(rb"class[ \t]++(\w++)\s*+(?:\[[^\]]*+\]\s*+)?(%s)?\s*+:" % BRACKETS)
_ASSIGNED = (
    rb"[ \t]*+(?::[^=\n]*+)?=[\s\\(]*+((?:[A-Za-z_]\w*+(?:\s*+%s)?\s*+\.\s*+)*+[A-Za-z_]\w*+"
    rb"(?:[ \t]*+%s)*+)[\s)]*?(?=\n)" % (BRACKETS, BRACKETS)
)
_ALIAS = lazily_compiled(rb"\n[ \t]*+(\w++)" + _ASSIGNED)
_MEMBER = lazily_compiled(rb"self\.(\w++)" + _ASSIGNED)
_DECORATORS = lazily_compiled(rb"(?:@%s\s*+)++" % REST)
_HEAD = re.compile(rf"{OWN}(\w+)")
_MAX_MEANINGS = 8
_GROUP = lazily_compiled(BRACKETS)


class Surface:
    def __init__(self, text: PythonText) -> None:
        self.text = text
        self._members: dict[str, dict[str, list[str]]] = {}
        self._outer: dict[str, list[str]] = {}

    @cached_property
    def imports(self) -> dict[str, list[str]]:
        """What each imported name may be. `*` gives the modules that are imported whole."""
        table: dict[str, list[str]] = {}
        for source, items in self.text.import_statements:
            module = source.decode()
            prefix = module + "." * (not module.endswith(".")) if module else ""
            for item in items.translate(None, b"()\\").decode(errors="replace").split(","):
                if words := item.split():
                    name = words[0] if len(words) > 1 else words[0].partition(".")[0]
                    known = table.setdefault(words[-1] if len(words) > 1 else name, [])
                    if (dotted := module if name == "*" else prefix + name) not in known:
                        known.append(dotted)
        return table

    @cached_property
    def functions(self) -> dict[str, list[Definition]]:
        """By their names, which for a method is `Class.method`."""
        by_name: dict[str, list[Definition]] = {}
        for definition in self.text.definitions:
            by_name.setdefault(definition.qualified_name, []).append(definition)
        return by_name

    @cached_property
    def outside(self) -> bytes:
        """The code that runs on import: all but the functions' bodies."""
        code, pieces, position = self.text.code, [b"\n"], 0
        for definition in self.text.definitions:
            parameters = _GROUP.search(code, definition.name_end, definition.span.end)
            pieces += [code[position : definition.span.start], b"def:", parameters[0] if parameters else b""]
            position = definition.span.end
        return b"".join([*pieces, code[position:], b"\n"])

    @cached_property
    def _bases(self) -> dict[str, list[bytes]]:
        return {
            name.decode(): [base for base in _GROUP.sub(b"", bases[1:-1]).split(b",") if b"=" not in base]
            for name, bases in _CLASS.findall(self.outside)
        }

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """The variables that are set to a name or to a call's result, as in `norm = Norm.apply`."""
        table: dict[str, list[str]] = {}
        for name, value in _ALIAS.findall(self.outside):
            table.setdefault(name.decode(), []).extend(self.expand(_GROUP.sub(b"()", value)))
        return table

    def expand(self, written: bytes) -> list[str]:
        """Return what a dotted name, written outside any function, may stand for."""
        name = b"".join(written.split()).decode(errors="replace")
        head = name.partition(".")[0].partition("(")[0]
        return [dotted + name[len(head) :] for dotted in self.imports.get(head, ())] or [OWN + name] * bool(
            name
        )

    def outer(self, name: str) -> list[str]:
        """Return what a name of the module's stands for inside a function, through its aliases."""
        if name not in self._outer:
            is_defined = name in self.functions or name in self._bases
            self._outer[name] = [*self.imports.get(name, ()), *[OWN + name] * is_defined]
            if not self._outer[name]:
                self._outer[name] = self._settled(self.meaning(name))
        return self._outer[name]

    def _settled(self, names: list[str]) -> list[str]:
        found = []
        for name in names:
            head = _HEAD.match(name)
            found += [each + name[head.end() :] for each in self.outer(head[1])] if head else [name]
        return found[:_MAX_MEANINGS]

    def members(self, owner: str) -> dict[str, list[str]]:
        """Return what a class's constructor sets each `self.x` to, if that is a name or a call's result."""
        if owner not in self._members:
            table = self._members[owner] = {}
            for start, end in (each.span for each in self.functions.get(f"{owner}.__init__", ())):
                for name, value in _MEMBER.findall(self.text.code[start:end] + b"\n"):
                    known = self._settled(self.expand(_GROUP.sub(b"()", value)))
                    table.setdefault(name.decode(), []).extend(known or ["?"])
        return self._members[owner]

    def decorators_start(self, definition: Definition) -> int:
        """Return where a function's decorators begin, or else the function itself."""
        code, start = self.text.code, definition.span.start
        index = bisect_left(self.text.definitions, start, key=lambda each: each.span.start)
        at = code.find(b"@", self.text.definitions[index - 1].span.end if index else 0, start)
        while at >= 0 and not _DECORATORS.fullmatch(code, at, start):
            at = code.find(b"@", at + 1, start)
        return start if at < 0 else at

    def other_names(self, words: Iterable[bytes]) -> set[str]:
        """Return the names that imports and assignments give to what is called by one of these words."""
        code, found = self.text.code, set[bytes]()
        for word in words:
            for match in re.finditer(rb"%s(?:\s++as\s++(\w++)|[ \t\r)]*+\n)" % word, code):
                line = code[code.rfind(b"\n", 0, match.start()) + 1 : match.start()]
                alias = re.fullmatch(rb"(?:    )?(\w++)\s*=[\s(]*+(?:[\w.]*\.)?", line)
                found.update(filter(None, (match[1], alias and alias[1])))
        return {name for name in map(bytes.decode, found) if name in self.imports or name in self.aliases}

    def meaning(self, name: str) -> list[str]:
        """Return FUNCTION, or CLASS and the bases, or what the name is another name for."""
        if name in self.functions:
            return [FUNCTION]
        if (bases := self._bases.get(name.rpartition(".")[2])) is not None:
            return [CLASS, *(dotted for base in bases for dotted in self.expand(base))]
        if "." in name:
            return []
        others = [*self.imports.get(name, ()), *self.aliases.get(name, ())]
        starred = (module + "." * (not module.endswith(".")) + name for module in self.imports.get("*", ()))
        return others or list(starred)

    def called_outside(self) -> set[bytes]:
        """Return the dotted names that are called on import, as they are written."""
        called = {_GROUP.sub(b"()", name[::-1]) for name in set(_CALLED.findall(self.outside[::-1]))}
        # The blanked code keeps the words of an f-string, but not its brackets.
        in_strings = (name for name in _IN_HOLE.findall(self.text.source.data) if name in self.outside)
        return called.union(_DECORATOR.findall(self.outside), in_strings)
