"""What a Python module imports, defines and calls outside its functions, read with no parser.

Names are given as `references` gives them: dotted through the imports, or after a `:` if they are the
module's own.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

from rawguard.lint.syntax.python.text import BRACKETS, Definition, PythonText

OWN = ":"
BASES = "^"
FUNCTION, CLASS = "def", "class"

_IMPORT = re.compile(
    rb"[\n:;][ \t]*+(?:from[ \t]*+([\w.]++)[\s\\]*+)?import\b[ \t]*+(\([^)]*+\)|(?:[^\n;\\]++|\\\r?\n)*+)"
)
# On reversed code, where they start with a literal: `a.b(`, `a().b(` and `@a.b`.
_CALLED = re.compile(rb"\(\s*+(\w++(?:\s*+\.\s*+(?:\)[^()]*+\()?\w++)*+)(?![ \t]++(?:fed|ssalc)\b)")
_DECORATOR = re.compile(rb"@[ \t]*+([\w.]++)[ \t\r]*+\n")
_IN_HOLE = re.compile(rb"\{([\w.]++)\(")
_CLASS = re.compile(rb"class[ \t]++(\w++)\s*+(?:\[[^\]]*+\]\s*+)?(%s)?\s*+:" % BRACKETS)
_ALIAS = re.compile(
    rb"\n[ \t]*+(\w++)[ \t]*+(?::[^=\n]*+)?=[\s\\(]*+((?:[A-Za-z_]\w*+(?:\s*+%s)?\s*+\.\s*+)*+[A-Za-z_]\w*+"
    rb"(?:[ \t]*+%s)*+)[\s)]*?\n" % (BRACKETS, BRACKETS)
)
_GROUP = re.compile(BRACKETS)


class Surface:
    def __init__(self, text: PythonText) -> None:
        self._text = text

    @cached_property
    def import_statements(self) -> list[tuple[bytes, bytes]]:
        """The module after `from`, and what follows `import`. Those inside functions count too."""
        return _IMPORT.findall(b"\n" + self._text.code)

    @cached_property
    def imports(self) -> dict[str, list[str]]:
        """What each imported name may be. `*` gives the modules that are imported whole."""
        table: dict[str, list[str]] = {}
        for source, items in self.import_statements:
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
        for definition in self._text.definitions:
            by_name.setdefault(definition.qualified_name, []).append(definition)
        return by_name

    @cached_property
    def outside(self) -> bytes:
        """The code that runs on import: all but the functions' bodies."""
        code, pieces, position = self._text.code, [b"\n"], 0
        for definition in self._text.definitions:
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

    def other_names(self, words: Iterable[bytes]) -> set[str]:
        """Return the names that imports and assignments give to what is called by one of these words."""
        code, wanted = self._text.code, {word.decode() for word in words}
        if not any(re.search(rb"%s(?:\s++as\s|[\s)]*?\n)" % word.encode(), code) for word in wanted):
            return set()
        return {
            alias
            for table in (self.imports, self.aliases)
            for alias, names in table.items()
            if any(
                last != alias and last in wanted for last in (re.split("[.:]", name)[-1] for name in names)
            )
        }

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
        in_strings = (name for name in _IN_HOLE.findall(self._text.source.data) if name in self.outside)
        return called.union(_DECORATOR.findall(self.outside), in_strings)
