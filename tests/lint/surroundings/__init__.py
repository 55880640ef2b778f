"""Seeded programs in which the code to fix has awkward surroundings, for a compiler or an interpreter to judge.

SURROUNDINGS_SEEDS=20 runs more rounds than CI does.
"""

import os
import random

SEEDS = range(int(os.environ.get("SURROUNDINGS_SEEDS", "1")))


class Deck:
    """Deals choices at random, but each of them once before any comes again."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self._left = {}

    def deal(self, choices):
        left = self._left.setdefault(id(choices), [])
        if not left:
            left += self.random.sample(choices, len(choices))
        return left.pop()
