"""Where a function changes its variables."""

from __future__ import annotations

import re
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import skip_space_back
from rawguard.lint.syntax.cpp.outline import Function

_NAME = rb"\w++(?:(?:\.|->)\w++)*+"
_MUTATION = re.compile(
    rb"(?<![\w.>])(?P<target>%s)\s*+(?P<operator>=(?!=)|(?:[-+*/%%&|^]|<<|>>)=|\+\+|--)"
    rb"|(?P<prefix>\+\+|--|(?<![\w&>])&)(?P<operand>%s)(?!\s*\[)"
    rb"|\b(?:swap|tie|exchange)\s*\((?P<several>[^()]*+)\)"
    rb"|(?P<launch_arguments>\bvoid\s*+\*[\s\w]++\[\w*\][\s=]*+\{[^{}]*+\})" % (_NAME, _NAME)
)
_CALL_STATEMENT = re.compile(rb"(?<=[;{}])\s*+(?!(?:if|for|while|switch|return|[A-Z_]+)\b)[\w.:>-]++\(")


class Mutation(NamedTuple):
    span: Span  # of the variable
    operator: str  # `=`, `+=` and so on; `&` where it may be changed through its address


def mutations_in(file: CppFile, function: Function) -> dict[str, list[Mutation]]:
    """In order, by name or by member path, as in `args.out`. A declaration's `=` counts too."""
    flat, found = file.flat, dict[str, list[Mutation]]()
    for match in _MUTATION.finditer(flat, *function.body):
        if match["launch_arguments"]:  # Their addresses are taken only to be read.
            continue
        if match["several"] is not None:
            changes = [
                (Span(*name.span()), b"&")
                for name in re.compile(_NAME).finditer(flat, *match.span("several"))
            ]
        elif match["prefix"]:
            changes = [(Span(*match.span("operand")), match["prefix"])]
        else:
            is_through_pointer = flat[skip_space_back(flat, match.start()) - 1] == ord("*")
            is_store = is_through_pointer and match["operator"].endswith(b"=")
            changes = [] if is_store else [(Span(*match.span("target")), match["operator"])]
        for span, operator in changes:
            found.setdefault(file.text(span), []).append(Mutation(span, operator.decode()))
    return found


def call_statement_ends(file: CppFile, function: Function) -> list[int]:
    """After such a statement, a member or a global may have another value."""
    openings = (match.end() - 1 for match in _CALL_STATEMENT.finditer(file.flat, *function.body))
    return sorted(file.parentheses[opening] for opening in openings if opening in file.parentheses)
