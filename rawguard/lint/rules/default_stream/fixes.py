"""Puts the current stream where a launch or a call has the default one."""

from __future__ import annotations

import re

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.facts.cpp.launches import launches
from rawguard.lint.facts.model import Event, Trait
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.includes import takes_cpp_include, uses_pytorch, uses_stable_abi
from rawguard.lint.fixes.surroundings import LAMBDA_HEAD, lead
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile

_STREAM_IN_CONFIGURATION = 3


def fix_for(file: CppFile, event: Event, position: int | None) -> Fix | None:
    """`position` is that of the stream among the arguments, if the callee is the project's."""
    function = event.function
    own = [each.name for each in function.streams]
    stream, needs = (
        (own[0], ())
        if own and own[0]
        else ("c10::cuda::getCurrentCUDAStream()", ("<c10/cuda/CUDAStream.h>",))
    )
    around = file.function_at(event.start)
    is_device_code = around is not None and "__device__" in around.prefix
    if is_device_code or (needs and not (_is_for_pytorch(file) and takes_cpp_include(file))):
        return None
    if not needs and around and not _is_visible(file, stream, event.span, around.body):
        return None
    rest = Span(event.start, min(event.start + 2000, len(file.code)))
    found = launches(file, rest, in_macro=bool(function.traits & Trait.MACRO))
    given = next((launch.configuration for launch in found if launch.span == event.span), None)
    if given is not None:
        position, filler = _STREAM_IN_CONFIGURATION, ", 0" * (len(given) == _STREAM_IN_CONFIGURATION - 1)
    else:
        given, filler = file.arguments(_past_template_arguments(file, event.end)), ""
        position = api.CALLS[event.name].stream if position is None and event.name in api.CALLS else position
    if not given or position is None or len(given) + bool(filler) < position:
        return None
    edit = (
        Edit(given[position], stream)
        if position < len(given)
        else Edit.insert(given[-1].end, f"{filler}, {stream}")
    )
    return Fix((edit,), False, needs)


def _is_visible(file: CppFile, parameter: str, at: Span, body: Span) -> bool:
    """Tell whether no local hides the parameter there, and every lambda on the way captures it."""
    variable = file.variable(parameter, at)
    heads = (lead(file.flat, block.start, body.start) for block in file.blocks_around(at.start))
    captures = (head[2].decode() for head in map(LAMBDA_HEAD.search, heads) if head)
    is_captured = all(re.search(rf"^ ?[&=] ?(,|$)|\b{parameter}\b", each) for each in captures)
    return is_captured and (variable is None or variable.is_parameter)


def _is_for_pytorch(file: CppFile) -> bool:
    """Many files get PyTorch through a header of the project's."""
    names_it = re.search(rb"\b(?:at|torch|c10)::|AT_DISPATCH_", file.code)
    return uses_pytorch(file) or (names_it is not None and not uses_stable_abi(file))


def _past_template_arguments(file: CppFile, name_end: int) -> int:
    has_some = file.code.startswith(b"<", lexing.skip_space(file.code, name_end))
    opening = file.code.find(b"(", name_end)
    return (
        opening
        if has_some and file.code.endswith(b">", 0, lexing.skip_space_back(file.code, opening))
        else name_end
    )
