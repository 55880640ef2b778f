"""Kernel launches, in each of their spellings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import find_words


class Launcher(NamedTuple):
    kernel: int  # the position of that argument
    first: int  # of the kernel's first argument, or of the `void*` array that holds them all
    takes_array: bool = True


LAUNCHERS = {
    **{f"{api}Launch{kind}Kernel": Launcher(0, 3) for api in ("cuda", "hip") for kind in ("", "Cooperative")},
    "cudaLaunchKernelExC": Launcher(1, 2),
    "cudaLaunchKernelEx": Launcher(1, 2, takes_array=False),
    "hipLaunchKernelGGL": Launcher(0, 5, takes_array=False),
}
_OPENING = re.compile(rb"<<\s?<")
_CLOSING = re.compile(rb"[^;]*?>>\s?>(?=[\s\\]*\()")
_CONFIGURATION = re.compile(rb"<<<([^;]*?)>>>")
_LAUNCHES_OF_A_HABIT = 3
_CASTS = re.compile(r"\w+_cast ?<[^()]*>|\( ?(?:const )?void(?: const)? ?\* ?\)|HIP_KERNEL_NAME|[&() ]")


class Launch(NamedTuple):
    span: Span  # the kernel's name before `<<<`, or the launching function's
    launcher: str  # `<<<` or one of LAUNCHERS
    kernel: str  # the last part of its name, without template arguments; empty if it is no name
    arguments: list[Span] | None  # the kernel's own; None where they come as an array
    end: int
    configuration: list[Span] | None = None  # between `<<<` and `>>>`


def launches(file: CppFile, within: Span | None = None, *, in_macro: bool = False) -> list[Launch]:
    """Those in live code, or with `in_macro` those in the macro body that `within` gives."""
    code = file.code if in_macro else file.flat
    within = within or Span(0, len(code))
    return sorted([*_by_chevrons(file, code, within), *_by_call(file, code, within)], key=lambda x: x.span)


def mostly_names_streams(code: bytes) -> bool:
    """Tell whether the launches in this code name a stream as a rule."""
    configurations = _CONFIGURATION.findall(code) if b"<<<" in code else []
    named = sum(b"tream" in each for each in configurations)
    return named >= _LAUNCHES_OF_A_HABIT and 2 * named > len(configurations)


def _by_chevrons(file: CppFile, code: bytes, within: Span) -> Iterator[Launch]:
    for opening in _OPENING.finditer(code, *within):
        closing = _CLOSING.match(code, opening.end(), min(within.end, opening.end() + 2000))
        inside = closing and file.argument_list(closing.end())
        end = lexing.skip_template_arguments_back(code, opening.start())
        name = lexing.word_ending_at(code, end)
        if closing and inside and name != b"operator":
            span = Span(end - len(name), end) if name else Span(*opening.span())
            chevrons = closing.start() + len(re.sub(rb">>\s?>$", b"", closing[0]))
            configuration = lexing.split_commas(code, Span(opening.end(), chevrons))
            kernel, arguments = name.decode(errors="replace"), file.arguments(closing.end())
            yield Launch(span, "<<<", kernel, arguments, inside.end + 1, configuration)


def _by_call(file: CppFile, code: bytes, within: Span) -> Iterator[Launch]:
    for span in find_words(code, *LAUNCHERS, within=within):
        launcher, inside, arguments = file.text(span), file.argument_list(span.end), file.arguments(span.end)
        position, first, takes_array = LAUNCHERS[launcher]
        if inside and arguments and len(arguments) > position:
            name = re.fullmatch(r"(?:\w*::)*(\w+)(?:<.*>)?", _CASTS.sub("", file.text(arguments[position])))
            own = None if takes_array else arguments[first:]
            yield Launch(span, launcher, name[1] if name else "", own, inside.end + 1)
