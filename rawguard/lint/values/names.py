"""What a Python term refers to, as a dotted name.

`cp.cuda.Device(1).use` is `cupy.cuda.Device().use`: `()` stands for a call's result, and a leading `?` for
something unknown, so that `xp.cuda.runtime` is `?.cuda.runtime`. The file's own names start with a colon:
`:Model().step` is a method of an instance of its class `Model`, and `:Model^.step` that of its bases.
"""

from __future__ import annotations

import re

from rawguard.lint.model import PerTerm, Term

OWN = ":"
BASES = "^"
UNKNOWN = "?"
_SPELLINGS = {
    "cupy_backends.cuda.api.runtime": "cupy.cuda.runtime",
    "cupy.cuda.device.Device": "cupy.cuda.Device",
    "cuda.cudart": "cuda.bindings.runtime",
}
# Projects pass CuPy on from a module of their own, as in `from .compat import cupy`.
# They do not do so with NumPy or PyTorch: `jax.numpy` and `safetensors.torch` are other things.
_RE_EXPORTED = re.compile(r".*\.(cupyx?)$")
_MOST_NAMES = 16
_LONGEST = 400


def imported_name(name: str) -> str:
    """Return the usual spelling of an imported name."""
    return _usual(_RE_EXPORTED.sub(r"\1", name) if "cupy" in name else name)


def _usual(name: str) -> str:
    for written, usual in _SPELLINGS.items() if name.startswith("cu") else ():
        if name.startswith(written):
            return usual + name.removeprefix(written)
    return name


def names_of(term: Term | None) -> tuple[str, ...]:
    """Return every name that a value may have. None is left out, as in `except ImportError: cupy = None`."""
    if term is None:
        return ()
    return (_usual(term.path),) if term.path else _names(term)


def name_of(term: Term | None) -> str:
    """Return a value's name if it can have only one, and else `?`."""
    names = names_of(term)
    return names[0] if len(names) == 1 else UNKNOWN


def callee_name(term: Term | None) -> str:
    """Return the name of what was called to give a value, or else `?`."""
    return name_of(term.callee) if term and term.event else UNKNOWN


@PerTerm(meanwhile=())
def _names(term: Term) -> tuple[str, ...]:
    if choices := term.choices:
        names = [name for choice in choices for name in names_of(choice)]
    elif term.kind == "attribute":
        names = [_usual(f"{name}.{term.name}") for name in names_of(term.parts[0]) or [UNKNOWN]]
    elif term.event:
        names = [f"{name}()" for name in names_of(term.callee) or [UNKNOWN]]
    elif term.kind == "entered":
        names = [f"{name}.__enter__()" for name in names_of(term.parts[0])]
    else:
        return () if term.kind == "none" else (UNKNOWN,)
    distinct = tuple(sorted(set(names)))
    return (
        distinct if len(distinct) <= _MOST_NAMES and all(len(n) <= _LONGEST for n in distinct) else (UNKNOWN,)
    )
