"""The target of an assignment, against NumPy's indexing."""

import random

import numpy

from rawguard.runtime.views import describe
from rawguard.watch.overlap.indexing import indexed

ARRAY = numpy.arange(4 * 5 * 6).reshape(4, 5, 6)


def elements(view):
    offset = view.pointer - describe(ARRAY).pointer
    return numpy.ndarray(view.shape, ARRAY.dtype, ARRAY, offset, view.strides)


def test_basic_indices():
    generator = random.Random(0)
    for _ in range(2000):
        ends = [None, *range(-7, 8)]
        index = [
            generator.choice(
                [
                    generator.randrange(-4, 4),
                    numpy.int64(1),
                    slice(*generator.choices(ends, k=2), generator.choice([1, 2, -1, -3])),
                ]
            )
            for _ in range(generator.randrange(4))
        ]
        for extra in generator.sample([None, None, ...], generator.randrange(3)):
            index.insert(generator.randint(0, len(index)), extra)
        view, chosen, _ = indexed(describe(ARRAY), tuple(index))
        expected = ARRAY[tuple(index)]
        assert view.shape == expected.shape and not chosen
        assert not expected.size or (elements(view) == expected).all()


def test_axes_chosen_by_arrays_stay_whole():
    for index, whole, axes in [
        (([0, 1], 2), ARRAY[:, 2], {0}),
        ((..., numpy.array([[1]])), ARRAY, {2}),
        ((1, ARRAY[0] > 3), ARRAY[1], {0, 1}),
        (([[True] * 5] * 4, slice(2)), ARRAY[..., :2], {0, 1}),
    ]:
        view, chosen, _ = indexed(describe(ARRAY), index)
        assert chosen == axes and numpy.array_equal(elements(view), whole)


def test_indices_that_are_not_followed():
    assert [indexed(describe(ARRAY), index) for index in (True, "field", [slice(1)], (0, 0, 0, 0))] == [
        None
    ] * 4
