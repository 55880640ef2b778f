"""Solves  a[0]*x[0] + ... + a[n-1]*x[n-1] = target  in integers, with a[k] > 0 and 0 <= x[k] <= bound[k].

Cut the terms into two groups. The first group's sum is a multiple of its gcd and within its reach, and
so is the rest of the target for the second group. That leaves an arithmetic progression of candidate
sums, and each candidate leaves two smaller equations. The search takes the cut with the fewest
candidates. With two terms, every candidate is a solution.

The terms of two slices of one array sort into the array's axes. Everything below an axis reaches less
than that axis's stride, so a cut between axes has at most one candidate, and nothing is searched.
In general the problem is NP-complete, hence the work limit.

include/rawguard/overlap.h holds the same search.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd

WORK_LIMIT = 50_000  # equations tried for one question

Term = tuple[int, int, int]  # coefficient, bound, position in the solution


class WorkLimitError(Exception):
    """The search was given up."""


class Solver:
    """Holds the work that one question has left, which its equations share."""

    def __init__(self) -> None:
        self.work_left = WORK_LIMIT
        self._values: dict[int, int] = {}

    def solve(self, terms: Sequence[tuple[int, int]], target: int) -> list[int] | None:
        """A value for each (coefficient, bound), or None. Coefficients may have any sign."""
        bounds: dict[int, int] = {}
        for coefficient, bound in terms:
            if coefficient < 0:  # count this one down from its bound
                target -= coefficient * bound
            if coefficient and bound:  # terms with one coefficient act as one term
                bounds[abs(coefficient)] = bounds.get(abs(coefficient), 0) + bound
        merged = sorted(
            ((coefficient, bound, coefficient) for coefficient, bound in bounds.items()), reverse=True
        )
        if not self._search(merged, target):
            return None

        # Share out each merged value, to the negative terms first, which keeps the solution small.
        solution = [0] * len(terms)
        for k in sorted(range(len(terms)), key=lambda k: terms[k][0] > 0):
            coefficient, bound = terms[k]
            value = 0
            if coefficient and bound:
                value = min(bound, self._values[abs(coefficient)])
                self._values[abs(coefficient)] -= value
            solution[k] = bound - value if coefficient < 0 else value
        return solution

    def _search(self, terms: list[Term], target: int) -> bool:
        self.work_left -= 1
        if self.work_left < 0:
            raise WorkLimitError
        divisor, reach = _divisor_and_reach(terms)
        if not 0 <= target <= reach or (divisor and target % divisor):
            return False
        if len(terms) < 2:
            self._values.update((position, target // coefficient) for coefficient, _, position in terms)
            return True

        best = None
        for first, second in _cuts(terms):
            sums = _candidate_sums(first, second, target)
            if best is None or sums[2] < best[0][2]:
                best = sums, first, second
                if sums[2] <= 1:
                    break
        assert best is not None
        (start, step, count), first, second = best
        if len(first) > len(second):  # the shorter equation fails sooner
            first, second, start, step = second, first, target - start, -step
        for turn in range(count):
            # From the middle outwards, since sums near the ends have the fewest ways to be made.
            part = start + step * (count // 2 + (-(turn + 1) // 2 if turn % 2 else turn // 2))
            if self._search(first, part) and self._search(second, target - part):
                return True
        return False


def _divisor_and_reach(terms: list[Term]) -> tuple[int, int]:
    divisor = reach = 0
    for coefficient, bound, _ in terms:
        divisor = gcd(divisor, coefficient)
        reach += coefficient * bound
    return divisor, reach


def _cuts(terms: list[Term]) -> Iterator[tuple[list[Term], list[Term]]]:
    """Large coefficients against small ones, then each term against the rest."""
    for k in range(1, len(terms)):
        yield terms[:k], terms[k:]
    for k in range(1, len(terms) - 1):
        yield terms[k : k + 1], terms[:k] + terms[k + 1 :]


def _candidate_sums(first: list[Term], second: list[Term], target: int) -> tuple[int, int, int]:
    """The start, step and count of the sums that the first group could take."""
    first_divisor, first_reach = _divisor_and_reach(first)
    second_divisor, second_reach = _divisor_and_reach(second)
    common = gcd(first_divisor, second_divisor)
    modulus = second_divisor // common
    step = first_divisor * modulus
    some_sum = first_divisor * (target // common * pow(first_divisor // common, -1, modulus) % modulus)
    lowest, highest = max(0, target - second_reach), min(first_reach, target)
    start = lowest + (some_sum - lowest) % step
    return start, step, max(0, (highest - start) // step + 1)
