"""Random views and the brute-force answers about them, for the tests and the agreement benchmark."""

import itertools
import math
from typing import NamedTuple

import numpy

BUFFER = numpy.zeros(4096, numpy.uint8)


class Layout(NamedTuple):
    offset: int
    shape: tuple
    strides: tuple
    itemsize: int

    def array(self):
        return numpy.ndarray(self.shape, f"V{self.itemsize}", BUFFER, self.offset, self.strides)

    def address(self, index):
        assert len(index) == len(self.shape) and all(
            0 <= i < n for i, n in zip(index, self.shape, strict=True)
        )
        return self.offset + sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    def addresses(self):
        axes = (
            [i * stride for i in range(size)] for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return [self.offset + sum(steps) for steps in itertools.product(*axes)]

    def bytes(self):
        return [address + byte for address in self.addresses() for byte in range(self.itemsize)]

    def line(self):
        return " ".join(map(str, (self.offset, self.itemsize, len(self.shape), *self.shape, *self.strides)))


def random_layout(random):
    """Up to four axes: empty, 0-d, negative, zero and unaligned strides, and odd item sizes."""
    itemsize = random.choice((1, 1, 2, 3, 4, 4, 8, 16))
    shape = tuple(
        random.choices(range(6), (1, 8, 16, 12, 8, 5), k=random.choice((0, 1, 1, 2, 2, 2, 3, 3, 4)))
    )
    unit = random.choice((1, itemsize, itemsize))
    widest = min(random.choice((4, 12, 40)), 100 // unit)
    strides = tuple(unit * random.randint(-widest, widest) for _ in shape)
    return Layout(2048 + unit * random.randint(-3, 3), shape, strides, itemsize)


def random_pair(random):
    a, choice = random_layout(random), random.random()
    if choice < 0.05:  # the same elements, perhaps under another shape
        return a, a._replace(shape=(1, *a.shape), strides=(random.randint(-9, 9), *a.strides))
    if choice < 0.1:
        return a, a._replace(shape=a.shape[::-1], strides=a.strides[::-1])
    if choice < 0.2:
        return a, a._replace(offset=a.offset + random.randint(-20, 20))
    return a, random_layout(random)


def true_overlap(a, b):
    if set(a.bytes()).isdisjoint(b.bytes()):
        return "NONE"
    return "FULL" if a.itemsize == b.itemsize and a.addresses() == b.addresses() else "PARTIAL"


def true_internal_overlap(a):
    every = a.bytes()
    return len(set(every)) < len(every)


def collide(a, i, b, j):
    return -b.itemsize < b.address(j) - a.address(i) < a.itemsize


def random_slice(random, shape, itemsize, longest_step):
    """A sliced, flipped and transposed view of a dense array, and the indices that it takes on each axis."""
    offset, axes, taken = 0, [], []
    for axis, size in enumerate(shape):
        stride = itemsize * math.prod(shape[axis + 1 :])
        start = random.randrange(size // 4 + 1)
        indices = range(
            start, size - random.randrange((size - start) // 4 + 1), random.randint(1, longest_step)
        )
        indices = indices[:: random.choice((1, -1))]
        offset += indices[0] * stride
        axes.append((len(indices), indices.step * stride))
        taken.append(indices)
    random.shuffle(axes)
    return Layout(offset, *map(tuple, zip(*axes, strict=True)), itemsize), taken


def random_shape(random, elements):
    rank = random.randint(1, 6)
    return [max(2, round(elements ** (1 / rank) * random.uniform(0.5, 2))) for _ in range(rank)]


class Unbacked:
    """A layout at a made-up address. The checker reads no data, so none is needed."""

    def __init__(self, layout):
        self.__array_interface__ = {
            "version": 3,
            "data": (2**40 + layout.offset, False),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.itemsize}",
        }
