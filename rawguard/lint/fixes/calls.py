"""Turns one Python call into another without losing a comment."""

from __future__ import annotations

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.finding import Edit
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import outermost, text
from rawguard.lint.syntax.text import WORD_BYTES
from rawguard.lint.syntax.trees import descendants, encloses, span_of


def rewrite_call(
    file: PythonFile, old: Node, head: str, kept: Node | None, tail: str = ""
) -> tuple[Edit, ...]:
    """Return edits that make `old` read `head`, then its part `kept`, then `tail` and a closing parenthesis.

    `head` opens that parenthesis, so the comments in the text that goes can move inside it.
    """
    if kept and kept != old and encloses(old, outermost(kept)):
        kept = outermost(kept)
    middle = span_of(kept) if kept else Span(old.end_byte, old.end_byte)
    indent = file.source.indent_at(old.start_byte)
    comments = [
        (comment.start_byte, f"  {text(comment).rstrip()}\n{indent}")
        for comment in descendants(old, "comment")
    ]
    if old.start_byte and file.source.data[old.start_byte - 1] in WORD_BYTES:  # as in `not(call)()`
        head = f" {head}"
    before = head + "".join(comment for start, comment in comments if start < middle.start)
    after = tail + "".join(comment for start, comment in comments if start >= middle.end) + ")"
    if kept is None or kept == old:
        return (Edit(span_of(old), before + text(kept) + after),)
    return Edit(Span(old.start_byte, middle.start), before), Edit(Span(middle.end, old.end_byte), after)
