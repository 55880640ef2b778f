"""Both checkers against brute force, NumPy and arithmetic on ranges."""

import collections
import random
import shutil

import numpy
import pytest

from tests.overlap import answers
from tests.overlap.layouts import Layout, Unbacked, collide, random_pair, random_shape, random_slice


@pytest.fixture(scope="module", params=["python", "c++"])
def ask(request, tmp_path_factory):
    if request.param == "python":
        return lambda pairs: list(answers.python_answers(pairs))
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    sanitized = ["-fsanitize=undefined", "-fno-sanitize-recover", "-D_GLIBCXX_ASSERTIONS"]
    program = answers.build_cpp(tmp_path_factory.mktemp("answers"), *sanitized)
    return lambda pairs: answers.cpp_answers(program, pairs)


@pytest.mark.slow
def test_agrees_with_brute_force_and_numpy(ask):
    generator = random.Random(0)
    pairs = [random_pair(generator) for _ in range(10_000)]
    seen = collections.Counter()
    for (a, b), answer in zip(pairs, ask(pairs), strict=True):
        assert answers.is_right(answer, a, b, *answers.truth(a, b)), (a, b, answer)
        seen[answer.kind, answer.internal] += 1
    assert len(seen) == 6 and min(seen.values()) > 100


@pytest.mark.parametrize("elements", [2**12, 2**26, 2**44])
def test_slices_of_one_array_never_reach_the_work_limit(ask, elements):
    generator = random.Random(elements)
    pairs, expected = [], []
    for _ in range(400):
        shape, step = random_shape(generator, elements), generator.choice((2, 4, 64))
        (a, a_taken), (b, b_taken) = (random_slice(generator, shape, 4, step) for _ in range(2))
        pairs.append((a, b))
        expected.append(all(map(ranges_meet, a_taken, b_taken)))
    for (a, b), meets, answer in zip(pairs, expected, ask(pairs), strict=True):
        assert answer.kind in (("PARTIAL", "FULL") if meets else ("NONE",)) and not answer.internal
        assert not meets or collide(a, answer.witness[0], b, answer.witness[1])
    assert 40 < sum(expected) < 360


def ranges_meet(a, b):
    """If they meet at all, they do so within one period of where both have begun."""
    a, b = (r if r.step > 0 else r[::-1] for r in (a, b))
    first = max(0, (b.start - a.start) // a.step)
    return any(value in b for value in a[first : first + b.step + 2])


def test_slices_of_two_reshapes_agree_with_numpy(ask):
    generator = random.Random(1)
    pairs = [
        tuple(random_slice(generator, random_shape(generator, 2**16), 4, 8)[0] for _ in "ab")
        for _ in range(500)
    ]
    for (a, b), answer in zip(pairs, ask(pairs), strict=True):
        shared = numpy.shares_memory(numpy.asarray(Unbacked(a)), numpy.asarray(Unbacked(b)))
        assert answer.kind == ("PARTIAL" if shared else "NONE")
        assert not shared or collide(a, answer.witness[0], b, answer.witness[1])


def subset_sum(generator, terms):
    return tuple(generator.randrange(2**50, 2**51) for _ in range(terms))


def test_a_hard_case_is_unknown_and_never_passes(ask):
    strides = subset_sum(random.Random(2), 32)
    [answer] = ask([(Layout(0, (2,) * 32, strides, 1), Layout(sum(strides) // 2, (), (), 1))])
    assert answer == ("UNKNOWN", None, True, None)
