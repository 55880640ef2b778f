"""Tells a use of a raw call from a declaration, a member, or a variable of the same name."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import RAW_CALLS
from rawguard.lint.finding import Finding
from rawguard.lint.fixes.surroundings import code_before
from rawguard.lint.rules.raw_device_calls import verdicts
from rawguard.lint.rules.raw_device_calls.cpp_fixes import Fixer
from rawguard.lint.rules.raw_device_calls.cpp_restores import Restores
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import find_words
from rawguard.lint.workspace.project import Context

_PARAMETERS = re.compile(r"(const |unsigned )*(int|int32_t|void)\b(?! ?[({])")
# In a path, these mark code whose CUDA names a build translates for GPUs that are not NVIDIA's.
_OTHER_VENDOR = re.compile(r"(?i)(?<![a-z])(?:rocm|rccl|(?:amd|hip|maca|musa)(?![a-z0-9]))")
_UNEVALUATED = re.compile(rb"\b(?:decltype|typeof|__typeof__|sizeof)\s*\(\s*(?:&\s*)?(?:::\s*)?$")


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    names = list(find_words(file.code, *RAW_CALLS))
    declared = {span for span in names if _is_declaration(file, span)}
    methods = {(owner, file.text(span)) for span in declared if (owner := _class_declaring(file, span))}
    # Looking for a variable of a name takes a parse, so it is spared where the name is only ever called.
    suspects = {file.text(span) for span in names if span in declared or not file.argument_list(span.end)}
    uses = [
        span
        for span in names
        if span not in declared
        and _is_use(file, span)
        and not (file.text(span) in suspects and _is_shadowed(file, span, methods))
    ]
    if not uses:
        return
    redeclared = {file.text(span) for span in names if _is_redeclared(file, span, declared)}
    restores, fixer = Restores(file), Fixer(file, context.config.wrappers, redeclared)
    is_port = _OTHER_VENDOR.search(file.source.path, len(context.root)) is not None
    findings = []
    for span in uses:
        name = file.text(span)
        restore = restores.made_by(span) if RAW_CALLS[name] == "raw-set-device" else None
        advice, fix = fixer.advice(name, restore), fixer.fix(span, restore)
        if restore:
            is_certain = restores.is_certain(restore) and not is_port
            findings.append(verdicts.restore(span, name, advice, fix, restore.save, is_certain=is_certain))
        else:
            findings.append(verdicts.raw_call(RAW_CALLS[name], span, name, advice, fix))
    yield from verdicts.fixed_together(findings, file.source, context.config)


def _is_redeclared(file: CppFile, span: Span, declared: set[Span]) -> bool:
    """Tell whether the name is declared here outside any class, or is brought in from another namespace."""
    if span in declared:
        return not file.directives.at(span.start) and _class_declaring(file, span) is None
    return re.search(rb"\busing [\w: ]*\w ?::$", code_before(file, span.start)) is not None


def _qualifier(before: bytes) -> bytes | None:
    """Return the `ns` of `ns::name`, an empty string for `::name`, and None for a plain name."""
    if not before.endswith(b"::"):
        return None
    rest = before[:-2].rstrip()
    word = lexing.word_ending_at(rest, len(rest))
    is_macro = before.endswith(b" ::") and lexing.is_macro_name(word.decode(errors="replace"))
    if is_macro or word in lexing.KEYWORDS_BEFORE_EXPRESSION:
        return b""
    return word or (b">" if before.endswith(b">::") else b"")


def _is_in_body(file: CppFile, span: Span) -> bool:
    function = file.function_at(span.start)
    return function is not None and span.start >= function.parameter_list.end


def _is_declaration(file: CppFile, span: Span) -> bool:
    inside, before = file.argument_list(span.end), code_before(file, span.start)
    if inside and _PARAMETERS.match(file.text(inside)):
        return True
    macro, function = file.directives.macro_at(span.start), file.function_at(span.start)
    if function and function.name_span == span:
        return True
    word = lexing.word_ending_at(before, len(before))
    if word and word not in lexing.KEYWORDS_BEFORE_EXPRESSION:
        # `CHECK cudaSetDevice(0);` follows a macro, and `Fn cudaSetDevice = ...` a type.
        return not (inside and (macro or _is_in_body(file, span)))
    follows_type = before.endswith((b"*", b">")) and not before.endswith(b"->")
    is_mocked = re.search(rb"\bMOCK_\w+\s*\([^()]*$", before) is not None
    return (follows_type and not inside) or is_mocked


def _class_declaring(file: CppFile, span: Span) -> str | None:
    function = file.function_at(span.start)
    if function and function.name_span == span:
        return function.scope[-1] if function.scope else None
    record = None if function else file.class_at(span.start)
    return record.name if record else None


def _is_use(file: CppFile, span: Span) -> bool:
    macro, before = file.directives.macro_at(span.start), code_before(file, span.start)
    # `#define cudaSetDevice hipSetDevice` is a port, and its users are reported.
    if file.directives.at(span.start) and (
        not macro or macro.name in RAW_CALLS or span.start < macro.body.start
    ):
        return False
    after = _after(file, span)
    qualifier = _qualifier(before)
    if qualifier or before.endswith((b".", b"->", b"#")) or after == b"##" or _UNEVALUATED.search(before):
        return False
    if after.startswith(b"("):
        return True
    if after.startswith(b"=") or after in (b"!=", b"::"):
        return False
    before = before.removesuffix(b"::").rstrip()
    if before.endswith(b"&") and not before.endswith(b"&&"):
        return True
    # A bare name in a macro's arguments may only be quoted or pasted, as in a table of symbols to load.
    if call := re.search(rb"(\w+)\s*\([^()]*$", before):
        if lexing.is_macro_name(call[1].decode()):
            return _is_in_body(file, span) and after.startswith(b",") and before.endswith(b"(")
        if call[1] in (b"if", b"while", b"assert"):
            return False
    return bool(macro) or _is_in_body(file, span) or b"=" in before.rpartition(b";")[2]


def _after(file: CppFile, span: Span) -> bytes:
    start = lexing.skip_space(file.code, span.end)
    return file.code[start : start + 2]


def _is_shadowed(file: CppFile, span: Span, methods: set[tuple[str, str]]) -> bool:
    name, function = file.text(span), file.function_at(span.start)
    if function is None or file.directives.at(span.start) or code_before(file, span.start).endswith(b"::"):
        return False
    owners = set(function.scope)
    for record in reversed(file.outline.classes) if methods else ():
        if record.name in owners:
            owners.update(re.findall(r"\w+", record.bases))
    if any((owner, name) in methods for owner in owners):
        return True
    # A local `extern` declaration names the real function; a variable does not.
    variable = file.variable(name, span)
    return variable is not None and file.argument_list(variable.span.end) is None
