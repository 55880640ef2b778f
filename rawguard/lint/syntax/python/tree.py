"""Parses one Python function, or the code outside all functions, and reads a baseline's key from the tree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import tree_sitter_python
from tree_sitter import Language, Node, Parser, Range

from rawguard.findings.errors import FileError
from rawguard.findings.source import Span
from rawguard.lint.syntax.damage import refuse_deep_nesting
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.outline import Definition, logical_lines
from rawguard.lint.syntax.words import as_text

_MAX_INDENTATION = 200  # CPython stops at 100.
_EMPTY_FUNCTION = b"():0"
_PLAIN_PARAMETERS = re.compile(rb"\s*+\([^()]*+\)[^\n(]*?:")  # with no call in a default or an annotation
_LINE_BREAK = re.compile(rb"(?<! ) *+\r?\n")  # with the comment before it, which is blank in lexed code


@cache
def _language() -> Language:
    return Language(tree_sitter_python.language())


@lru_cache(maxsize=4)
def parse(file: PythonFile, definition: Definition | None) -> Node:
    """Return the tree of a function, or with None that of the module, in which most functions are empty."""
    code, data, spans = file.code, file.source.parseable, [definition.span] if definition else []
    if definition is None:
        emptied, lexed, start = bytearray(data), bytearray(code), 0
        for each in file.definitions:
            if _PLAIN_PARAMETERS.match(file.code, each.name_end, each.span.end - 1):
                stub = Span(each.name_end, each.name_end + len(_EMPTY_FUNCTION))
                emptied[stub.start : stub.end] = lexed[stub.start : stub.end] = _EMPTY_FUNCTION
                spans.append(Span(start, stub.end))
                start = each.span.end
        code, data, spans = bytes(lexed), bytes(emptied), [*spans, Span(start, len(data))]
    _refuse_deep_code(b"".join(code[start:end] for start, end in spans))
    root = _parsed(data, spans)
    if root.has_error and not (mended := _parsed(_with_joined_lines(code, data, spans), spans)).has_error:
        return mended
    return root


def _parsed(data: bytes, spans: list[Span]) -> Node:
    # Rows mean nothing here, but must rise.
    ranges = [Range((start, 0), (end, 0), start, end) for start, end in spans if start < end]
    return Parser(_language(), included_ranges=ranges).parse(data).root_node


def _with_joined_lines(code: bytes, data: bytes, spans: list[Span]) -> bytes:
    """Join the lines inside brackets. The grammar can take one that is indented less for a block's end."""
    joined = bytearray(data)
    for line in (line for span in spans for line in logical_lines(code, span)):
        for gap in _LINE_BREAK.finditer(code, *line):
            joined[slice(*gap.span())] = b" " * len(gap[0])
    return bytes(joined)


def _refuse_deep_code(code: bytes) -> None:
    refuse_deep_nesting(code)
    # The grammar's scanner has a fixed amount of room for open blocks.
    if b" " * _MAX_INDENTATION in code or b"\t" * _MAX_INDENTATION in code:
        openers = re.findall(rb"\n([ \t]*+)[^\n]*:[ \t\r]*(?=\n)", code)
        if len(set(openers)) > _MAX_INDENTATION:
            raise FileError(
                f"indented deeper than the limit of {_MAX_INDENTATION} levels; add it to `exclude`"
            )


def operands(node: Node) -> list[Node]:
    """Return the named children, less comments."""
    return [child for child in node.named_children if not child.is_extra]


def text(node: Node | None) -> str:
    return as_text(node.text or b"") if node else ""


def string_pieces(file: PythonFile, span: Span) -> Iterator[tuple[Span, str]]:
    """Yield the parts of a string, each of which is "raw" or "escaped" text, or a "hole" of an f-string."""
    node = parse(file, file.function_at(span.start)).descendant_for_byte_range(*span)
    for string in (operands(node) if node.type == "concatenated_string" else [node]) if node else ():
        kind = "raw" if string.children and "r" in text(string.children[0]).lower() else "escaped"
        for piece in string.named_children:
            if piece.type in ("string_content", "interpolation"):
                yield Span(*piece.byte_range), "hole" if piece.type == "interpolation" else kind


def identify(file: PythonFile, span: Span) -> tuple[str, str]:
    """Return the enclosing function's name and the code at a span, as a baseline knows them."""
    definition = file.function_at(span.start)
    root = parse(file, definition)
    node = root.descendant_for_byte_range(*span) or root
    holders = (up for up in _ancestors(node) if up.type in ("function_definition", "class_definition"))
    scope = [text(up.child_by_field_name("name")) for up in holders]
    if definition and definition.owner:
        scope.append(definition.owner)
    if node.type == "identifier":
        span = Span(*_call_or_reference(node).byte_range)
    return ".".join(reversed(scope)), _without_layout(file.without_comments(span))


def _ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def _call_or_reference(name: Node) -> Node:
    """Return the attribute that a name ends, or else the name; or the call of that, if it is called."""
    parent = name.parent
    reference = parent if parent and parent.child_by_field_name("attribute") == name else name
    callee = reference
    for up in _ancestors(reference):
        if up.type != "parenthesized_expression":
            return up if up.type == "call" and up.child_by_field_name("function") == callee else reference
        callee = up
    return reference


def _without_layout(code: str) -> str:
    """Drop what formatters change: spaces, quotes, trailing commas, and parentheses that only group."""
    code = re.sub(r"[\s\\]+", "", code).replace('"', "'")
    kept: list[str] = []
    is_call: list[bool] = []
    for character in code:
        if character in ")]}" and kept[-1:] == [","]:
            kept.pop()
        if character == "(":
            is_call.append(bool(kept) and (kept[-1].isalnum() or kept[-1] in "_)]"))
            if not is_call[-1]:
                continue
        elif character == ")" and is_call and not is_call.pop():
            continue
        kept.append(character)
    return "".join(kept)
