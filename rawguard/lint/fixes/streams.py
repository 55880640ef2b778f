"""Puts the current stream where a launch or a call has the default one."""

from __future__ import annotations

import re
from functools import lru_cache

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.facts.cpp.calls import STREAM_IN_CONFIGURATION
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.includes import takes_cpp_include, uses_pytorch, uses_stable_abi
from rawguard.lint.model import Event, Function, Variable
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_name, skip_space, skip_space_back


def current_stream_for(call: Event, position: int | None) -> Fix | None:
    """`position` is that of the stream among the arguments, if the callee is the project's."""
    file = cpp_file(call.function).syntax
    own = next((each for each in call.function.parameters if each.is_stream), None)
    around = file.function_at(call.start)
    if around and "__device__" in around.prefix:
        return None
    needs: tuple[str, ...] = ()
    if own and own.name:
        stream = own.name if _is_visible(own, call) else ""
    else:
        stream = "c10::cuda::getCurrentCUDAStream()" if _is_for_pytorch(file) else ""
        needs = ("<c10/cuda/CUDAStream.h>",)
    given, filler = call.arguments, ""
    if call.configuration is not None:
        given, position = call.configuration, STREAM_IN_CONFIGURATION
        filler = ", 0" if len(given) == position - 1 else ""
    elif position is None and call.name in api.CALLS:
        position = api.CALLS[call.name].stream or None  # The first argument is a launch's configuration.
    if not stream or not given or position is None or len(given) + bool(filler) < position:
        return None
    if position < len(given):
        return Fix((Edit(given[position].span, stream),), False, needs)
    return Fix((Edit.insert(_past_parentheses(file, given[-1].span), f"{filler}, {stream}"),), False, needs)


def _past_parentheses(file: CppFile, span: Span) -> int:
    """Return where an argument ends, with any parentheses that it is written in."""
    start, end = span
    while True:
        opening, closing = skip_space_back(file.code, start) - 1, skip_space(file.code, end)
        if file.parentheses.get(opening) != closing or is_name(next(file.tokens_before(opening), "")):
            return end
        start, end = opening, closing + 1


def _is_visible(parameter: Variable, call: Event) -> bool:
    """Tell whether no local hides a parameter at a call, and every lambda on the way captures it."""
    function, blocks = call.function, list(call.block.outward())
    lambdas = [
        block
        for block in blocks
        if block.kind == "lambda" and block is not function.body and block.start > function.body.start
    ]
    captures = (
        function.file.text(Span(block.test.start + 1, block.test.at - 1)) for block in lambdas if block.test
    )
    declared = [
        event.term.last_name
        for event in _declarations(function)
        if event.start < call.start and event.block in blocks
    ]
    is_hidden = parameter.name in (*declared, *(each.name for block in lambdas for each in block.parameters))
    return not is_hidden and all(
        re.search(rf"^ ?[&=] ?(,|$)|\b{parameter.name}\b", each) for each in captures
    )


@lru_cache(maxsize=2)
def _declarations(function: Function) -> list[Event]:
    return [event for event in function.events if event.kind == "declare"]


@lru_cache(maxsize=2)
def _is_for_pytorch(file: CppFile) -> bool:
    """Tell whether a file can include c10. Many get PyTorch through a header of the project's."""
    names_it = re.search(rb"\b(?:at|torch|c10)\s*::|AT_DISPATCH_", file.code) is not None
    return (uses_pytorch(file) or (names_it and not uses_stable_abi(file))) and takes_cpp_include(file)
