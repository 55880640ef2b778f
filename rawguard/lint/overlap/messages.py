"""What `overlapping-output` and `broadcast-output` say."""

from __future__ import annotations

from rawguard.lint.finding import Finding, Label

_COPIERS = {"torch": "`.clone()`", "cupy": "`.copy()`", "numpy": "`.copy()`"}
_LONGEST = 48


class Broadcast(Finding):
    """A finding of `broadcast-output`. The others here are `overlapping-output`'s."""


def _quoted(code: str) -> str:
    code = " ".join(code.split())
    return f"`{code}`" if len(code) <= _LONGEST else f"`{code[: _LONGEST - 3]}...`"


def _are_spelled_alike(first: str, second: str) -> bool:
    return first.replace(" ", "") == second.replace(" ", "")


def _copier(library: str | None) -> str:
    return _COPIERS.get(library or "", "`clone()` or `copy()`")


def overlapping(
    place: Label, title: str, output: str, source: str, library: str | None, *, is_elementwise: bool
) -> Finding:
    if _are_spelled_alike(output, source):
        message = f"{title} writes {_quoted(output)} while it still reads it, and cannot work in place"
    else:
        how = "overlaps in part" if is_elementwise else "shares memory with"
        message = f"{title} writes {_quoted(output)}, which {how} its input {_quoted(source)}"
    return Finding(
        place,
        f"{message}: elements may be overwritten before they are read",
        f"Read from a copy made with {_copier(library)}, or write to separate memory.",
    )


def two_outputs(place: Label, title: str, first: str, second: str) -> Finding:
    which = (
        f"{_quoted(first)} as both"
        if _are_spelled_alike(first, second)
        else f"the overlapping {_quoted(first)} and {_quoted(second)} as"
    )
    message = f"{title} is given {which} its outputs, so one result overwrites the other"
    return Finding(place, message, "Give each output its own memory, as from `empty_like`.")


def swap(place: Label, target: str, value: str, library: str) -> Finding:
    return Finding(
        place,
        f"this assignment overwrites {_quoted(target)} before it reads {_quoted(value)}, "
        "which is a view of it and not a copy: the old values are lost",
        f"Copy the values on the right with {_copier(library)}.",
    )


def copy(place: Label, name: str, target: str, source: str) -> Finding:
    is_host = name.removeprefix("__builtin_") in ("memcpy", "memcpy_s")
    return Finding(
        place,
        f"`{name}` copies from {_quoted(source)} to {_quoted(target)}, and the ranges overlap: "
        "bytes may be overwritten before they are read",
        "Use `memmove` on host memory; on a GPU, copy through a separate buffer."
        if is_host
        else f"CUDA has no `memmove`: call `{name}` twice, through a separate buffer.",
    )


def self_copy(place: Label, name: str, pointer: str) -> Finding:
    return Finding(
        place,
        f"`{name}` copies {_quoted(pointer)} onto itself, which is undefined and at best does nothing",
        "Check whether another pointer was meant, or drop the call.",
        severity="warning",
    )


def factor(place: Label, name: str, output: str) -> Finding:
    message = (
        f"`{name}` writes {_quoted(output)} while it still reads it as an operand, and cannot work in place"
    )
    return Finding(place, message, f"Give `{name}` a separate output, and swap the two afterwards.")


def restricted(place: Label, name: str, pointer: str, written: str, other: str) -> Finding:
    return Finding(
        place,
        f"{_quoted(pointer)} is both `{other}` and `{written}` of `{name}`, which are `__restrict__`: "
        f"since `{written}` is written, the behaviour is undefined",
        "Pass separate buffers, or drop `__restrict__` from those parameters.",
    )


def reads_elsewhere(place: Label, name: str, array: str, read: str, written: str) -> Finding:
    return Finding(
        place,
        f"{_quoted(array)} is both `{read}` and `{written}` of `{name}`, which reads other indices "
        "than it writes: a thread may read what another has already overwritten",
        f"Read from a copy made with {_copier(None)}, or write to separate memory.",
    )


def broadcast(place: Label, title: str, output: str, spreader: str, library: str | None) -> Finding:
    return Broadcast(
        place,
        f"{title} writes {_quoted(output)}, whose elements share memory after `{spreader}`: "
        "a write to one changes the others",
        f"Give the view its own memory first, with {_copier(library)}.",
    )
