"""Save and restore random generators, so that trials draw the same numbers and the program loses none."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Iterable
from typing import Any

from rawguard.vary.libraries import is_a

# Each kind of generator, with what reads its state and what writes it.
_KINDS: dict[tuple[str, str], tuple[Any, Any]] = {
    ("torch", "Generator"): (lambda each: each.get_state(), lambda each, state: each.set_state(state)),
    ("random", "Random"): (random.Random.getstate, random.Random.setstate),
    ("numpy.random", "RandomState"): (
        lambda each: each.get_state(legacy=False),
        lambda each, state: each.set_state(state),
    ),
    ("numpy.random", "Generator"): (
        lambda each: each.bit_generator.state,
        lambda each, state: setattr(each.bit_generator, "state", state),
    ),
}


def is_generator(value: object) -> bool:
    return any(is_a(value, *kind) for kind in _KINDS)


class States:
    """The states that some generators, and the libraries' default ones, have now."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._saved = [
            (generator, read, write, read(generator))
            for generator in (*_default_generators(), *generators)
            for kind, (read, write) in _KINDS.items()
            if is_a(generator, *kind)
        ]

    def restore(self) -> None:
        for generator, _, write, state in self._saved:
            with contextlib.suppress(RuntimeError):  # A GPU's generator fails once CUDA has.
                write(generator, state)

    def have_changed(self) -> bool:
        return any(not _are_equal(read(generator), state) for generator, read, _, state in self._saved)


def _default_generators() -> list[Any]:
    found = [random._inst]
    if torch := sys.modules.get("torch"):
        found += [torch.default_generator, *torch.cuda.default_generators]
    if numpys := sys.modules.get("numpy.random.mtrand"):
        found.append(numpys._rand)
    return found


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a.equal(b)) if is_a(a, "torch", "Tensor") else pickle.dumps(a) == pickle.dumps(b)
