from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp import guards
from rawguard.lint.finding import Edit, Finding, Fix
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.workspace.project import Context

_RULE = "discarded-guard"
_VARIABLE = re.compile(rb"\s+(?:const\s+)?\w+")
_ENDS_BLOCK = re.compile(rb"\s*;\s*\}")


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    if not any(guards.guards_in(file, Span(0, len(file.flat)), context.config.guards)):
        return
    for function in file.outline.functions:
        names = guards.fresh_names(file, function.span, "guard")
        for guard in guards.guards_in(file, function.body, context.config.guards):
            name = file.text(guard.span)
            # A name from the config may be a macro or a function, which a bare call does use.
            is_class = guard.kind in ("device", "stream") or (guard.kind == "own" and name.endswith("Guard"))
            if not is_class or any(other.scope[-1:] != (name,) for other in file.functions_named(name)):
                continue
            if guards.temporary_end(file, file.flat, guard.span):
                if not _is_deliberate(file, function, guard.span):
                    yield _temporary(file, function, guard.span, next(names))
            elif _is_whole_branch(file, guard.span):
                yield Finding(
                    _RULE,
                    guard.span,
                    f"this `{name}` ends with its branch, so the code after it runs on the previous device",
                    "Declare an optional guard before the `if`, such as `c10::cuda::OptionalCUDAGuard`, "
                    "and call its `set_device` in the branch.",
                )


def _is_deliberate(file: CppFile, function: Function, name: Span) -> bool:
    """A test that the constructor throws, or a local class's declaration of that constructor."""
    for block in file.blocks_around(name.start):
        lead = file.text(Span(max(block.start - 100, function.body.start), block.start))
        if re.search(rf"(THROW|DEATH)\w* ?\($|\b(struct|class) {file.text(name)}\b[^;{{]*$", lead):
            return True
        if lead.endswith("try") and file.text(block).count(";") == 1:
            return True
    return False


def _temporary(file: CppFile, function: Function, span: Span, fresh_name: str) -> Finding:
    name, initialiser = file.text(span), guards.initialiser_after(file, span.end)
    assert initialiser
    declared = re.fullmatch(r"\( ?([A-Za-z_]\w*) ?\)", file.text(initialiser))
    what = (
        f"this declares an empty `{name}` named `{declared[1]}`"
        if declared
        else f"this `{name}` ends at once"
    )
    start = lexing.skip_space_back(file.flat, lexing.qualified_start(file.flat, span.start))
    block = next(file.blocks_around(span.start), function.body)
    is_in_switch = any(file.words("case", "goto", within=block))
    has_followers = file.text(Span(initialiser.end, block.end - 1)) != ";"
    fix = None
    if (
        file.flat[start - 1] in b";{}"
        and has_followers
        and not is_in_switch
        and file.text(initialiser) != "()"
    ):
        fix = Fix((Edit.insert(span.end, f" {fresh_name}"),), safe=False)
    message = f"{what}, so the code after it runs on the previous device"
    return Finding(_RULE, span, message, f"Name the guard, as in `{name} guard(...);`.", fix)


def _is_whole_branch(file: CppFile, name: Span) -> bool:
    flat = file.flat
    variable = _VARIABLE.match(flat, name.end)
    initialiser = variable and guards.initialiser_after(file, variable.end())
    if not initialiser:
        return False
    start = lexing.skip_space_back(flat, lexing.qualified_start(flat, name.start))
    if lexing.word_ending_at(flat, start) == b"const":
        start = lexing.skip_space_back(flat, start - len("const"))
    if flat.endswith(b"{", 0, start) and _ENDS_BLOCK.match(flat, initialiser.end):
        start = lexing.skip_space_back(flat, start - 1)
    conditions = (
        file.argument_list(word.end) for word in file.words("if", within=Span(max(start - 2000, 0), start))
    )
    follows_if = flat.endswith(b")", 0, start) and any(c and c.end == start - 1 for c in conditions)
    return follows_if or lexing.word_ending_at(flat, start) == b"else"
