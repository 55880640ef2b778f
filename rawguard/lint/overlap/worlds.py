"""Tries a claim under each way of choosing what the source leaves unknown.

Sizes are large, offsets may be small or large, indices may also be zero, and any two may be equal or far
apart. A claim counts as proved if some choice makes the code valid and none refutes it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from itertools import chain, product
from math import prod

from rawguard.lint.model import CHANGING, CONSTANT, Term

# The extent of every axis that the source does not give. It has many divisors, for reshapes.
EXTENT = 2**44 * 315
LARGE = 2**24

_RANKS = (2, 1, 3, 4, 5)
_SMALL = 4
_HUGE = EXTENT**8
# The smaller scales serve where an array's known size leaves no room for the larger.
_SCALES = (LARGE, 256, 16)
_MAX_WORLDS = 4000


class Meaning(enum.IntEnum):
    """What an unknown integer is used as. Each of the first three may be anything the one before may."""

    SIZE = 0
    OFFSET = 1
    INDEX = 2
    ITEM_SIZE = 3


class Invalid(Exception):
    """With these choices the code would fail, or do nothing."""


class Unproved(Exception):
    """The code does something that is not modelled."""


class World:
    def __init__(self, rank: int, values: dict[Term, int], roles: dict[Term, Meaning]) -> None:
        self._rank = rank
        self._values = values
        self._roles = roles
        self.needs_rank = False

    @property
    def rank(self) -> int:
        """The rank of every array whose shape is unknown."""
        self.needs_rank = True
        return self._rank

    def unknown(self, term: Term, role: Meaning) -> int:
        if CONSTANT in term.traits:
            role = max(role, Meaning.OFFSET)
        if self._roles.get(term, -1) < role:
            self._roles[term] = role
            raise _Discovered
        return self._values[term]


class _Discovered(Exception):
    pass


def always(claim: Callable[[World], bool]) -> bool:
    roles: dict[Term, Meaning] = {}
    while True:
        try:
            verdicts = (_verdict(claim, roles, scale) for scale in _SCALES)
            return next((verdict for verdict in verdicts if verdict is not None), False)
        except _Discovered:
            continue
        except Unproved:
            return False


def _verdict(claim: Callable[[World], bool], roles: dict[Term, Meaning], scale: int) -> bool | None:
    """Return None if no choice is valid."""
    verdict = None
    choices = [_choices(term, role, scale) for term, role in roles.items()]
    if prod(map(len, choices)) * len(_RANKS) > _MAX_WORLDS:
        raise Unproved
    for values in chain(product(*choices), _outliers(roles, scale)):
        for rank in _RANKS:
            world = World(rank, dict(zip(roles, values, strict=True)), roles)
            try:
                if not claim(world):
                    return False
                verdict = True
            except Invalid:
                pass
            if not world.needs_rank:
                break
    return verdict


def _outliers(roles: dict[Term, Meaning], scale: int) -> Iterator[tuple[int, ...]]:
    """Yield choices in which one offset exceeds any product of the other unknowns."""
    for outlier in (term for term, role in roles.items() if role in (Meaning.OFFSET, Meaning.INDEX)):
        yield tuple(
            _HUGE if term == outlier else _choices(term, role, scale)[0] for term, role in roles.items()
        )


def _choices(term: Term, role: Meaning, scale: int) -> tuple[int, ...]:
    if role is Meaning.ITEM_SIZE:
        return (1, 4096)
    choices: tuple[int, ...] = (scale, scale * 1024, EXTENT)
    if CHANGING in term.traits or term.kind == "carried":
        # It may have run most of the way, as when a buffer is filled by doubling.
        choices += (scale * 3 // 4, EXTENT * 3 // 4)
    return choices + {Meaning.OFFSET: (_SMALL,), Meaning.INDEX: (_SMALL, 0)}.get(role, ())
