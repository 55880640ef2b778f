"""Tells a use of a raw call in C++ from a declaration, a member, or a variable of the same name.

This works on tokens, so that macros, dead branches and code that cannot be parsed lose none.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api.cpp import RAW_CALLS
from rawguard.lint.facts.cpp.file import CppFacts
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_macro_name, is_name, token_after
from rawguard.lint.syntax.words import as_bytes, find_words

_PARAMETERS = re.compile(r"(const |unsigned )*(int|int32_t|void)\b(?! ?[({])")
_UNEVALUATED = ("decltype", "typeof", "__typeof__", "sizeof")


class RawNames(NamedTuple):
    uses: list[Span]
    redeclared: set[str]  # the names to which the file gives a meaning of its own, outside classes


@lru_cache(maxsize=2)
def raw_names(facts: CppFacts) -> RawNames:
    file = facts.syntax
    names = find_words(file.code, map(as_bytes, RAW_CALLS))
    declared = {span: _class_declaring(file, span) for span in names if _is_declaration(file, span)}
    methods = {(owner, file.text(span)) for span, owner in declared.items() if owner}
    # Looking for a variable of a name takes a parse, so it is spared where the name is only ever called.
    suspects = {file.text(span) for span in names if span in declared or not file.argument_list(span.end)}
    uses = [span for span in names if span not in declared and _is_use(file, span)]
    redeclared = [
        span for span, owner in declared.items() if not owner and not file.directives.at(span.start)
    ]
    redeclared += (span for span in names if span not in declared and _is_brought_in(file, span))
    return RawNames(
        [span for span in uses if file.text(span) not in suspects or not _is_shadowed(facts, span, methods)],
        set(map(file.text, redeclared)),
    )


def _before(file: CppFile, span: Span, count: int = 4) -> list[str]:
    return [*islice(file.tokens_before(span.start), count), *[""] * count]


def _is_brought_in(file: CppFile, span: Span) -> bool:
    """Tell whether this is the `name` of `using a::b::name`."""
    tokens = list(takewhile(lambda token: token == "::" or is_name(token), file.tokens_before(span.start)))
    return tokens[:1] == ["::"] and "using" in tokens[2:]


def _enclosing_call(file: CppFile, span: Span) -> str:
    """Return the name before the last `(`, if nothing has closed since and the statement has not ended."""
    tokens = file.tokens_before(span.start)
    bracket = next((token for token in tokens if token in ("(", ")", ";", "{", "}")), "")
    return next(tokens, "") if bracket == "(" else ""


def _is_in_body(file: CppFile, span: Span) -> bool:
    function = file.function_at(span.start)
    return function is not None and span.start >= function.parameters.end


def _is_declaration(file: CppFile, span: Span) -> bool:
    inside, function = file.argument_list(span.end), file.function_at(span.start)
    if (inside and _PARAMETERS.match(file.text(inside))) or (function and function.name_span == span):
        return True
    previous = _before(file, span)[0]
    if is_name(previous):
        # `CHECK cudaSetDevice(0);` follows a macro, and `Fn cudaSetDevice = ...` a type.
        return not (inside and (file.directives.macro_at(span.start) or _is_in_body(file, span)))
    return (previous in ("*", ">") and not inside) or _enclosing_call(file, span).startswith("MOCK_")


def _class_declaring(file: CppFile, span: Span) -> str:
    function = file.function_at(span.start)
    if function and function.name_span == span:
        return function.scope[-1] if function.scope else ""
    record = None if function else file.class_at(span.start)
    return record.name if record else ""


def _is_use(file: CppFile, span: Span) -> bool:
    macro, before, after = (
        file.directives.macro_at(span.start),
        _before(file, span),
        token_after(file.code, span.end),
    )
    # `#define cudaSetDevice hipSetDevice` is a port, and its users are reported.
    if file.directives.at(span.start) and (
        not macro or macro.name in RAW_CALLS or span.start < macro.body.start
    ):
        return False
    if before[0] == "::":
        is_spaced = file.code[: span.start].rstrip().endswith(b" ::")
        if before[1] == ">" or (is_name(before[1]) and not (is_spaced and is_macro_name(before[1]))):
            return False  # It is another namespace's.
        del before[0]
    is_address = before[0] == "&"
    if (
        before[0] in (".", "->", "#", "##")
        or after == "##"
        or (before[is_address] == "(" and before[1 + is_address] in _UNEVALUATED)
    ):
        return False
    if after in ("(", "=", "==", "!=", "::") or is_address:
        return after == "(" or (is_address and after not in ("=", "==", "!=", "::"))
    # A bare name in a macro's arguments may only be quoted or pasted, as in a table of symbols to load.
    if is_macro_name(callee := _enclosing_call(file, span)):
        return _is_in_body(file, span) and after == "," and before[0] == "("
    statement = takewhile(lambda token: token != ";", file.tokens_before(span.start))
    return callee not in ("if", "while", "assert") and (
        bool(macro) or _is_in_body(file, span) or "=" in statement
    )


def _is_shadowed(facts: CppFacts, span: Span, methods: set[tuple[str, str]]) -> bool:
    file = facts.syntax
    name, definition = file.text(span), file.function_at(span.start)
    if definition is None or file.directives.at(span.start) or _before(file, span)[0] == "::":
        return False
    owners = set(definition.scope)
    for record in reversed(file.outline.classes) if methods else ():
        if record.name in owners:
            owners.update(re.findall(r"\w+", record.bases))
    uses = (
        use for function in facts.functions(definition.name) for each in function.family for use in each.uses
    )
    is_local = any(
        use.term.start == span.start
        and use.term.variable
        and definition.span.holds(use.term.variable.span.end - 1)
        for use in uses
    )
    return is_local or any((owner, name) in methods for owner in owners)
