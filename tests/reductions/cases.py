"""Seeded random reductions over raw bytes. Every back end is fed from here."""

import math
from dataclasses import dataclass

import numpy as np

from rawguard.kernels.problem import ITEMSIZES, MOMENTS, WITH_INDEX, Problem

OPERATIONS = ("min", "max", "minmax", "var_mean", "std_mean")
DTYPES = tuple(ITEMSIZES)
GUARD = 0xA5


@dataclass
class Strided:
    """An array that lies somewhere in `memory`, which starts at a multiple of 16."""

    memory: np.ndarray
    offset: int
    shape: tuple
    strides: tuple
    dtype: str

    @property
    def address(self):
        return self.memory.ctypes.data + self.offset

    @property
    def allocation(self):
        """The least range of `memory` that an allocation of these elements could have."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        start = (self.offset + sum(min(each, 0) for each in reaches)) // 16 * 16
        return start, self.offset + sum(max(each, 0) for each in reaches) + ITEMSIZES[self.dtype]

    @property
    def bits(self):
        return np.ndarray(self.shape, f"u{ITEMSIZES[self.dtype]}", self.memory, self.offset, self.strides)


@dataclass
class Case:
    problem: Problem
    x: Strided
    outputs: tuple

    @property
    def arguments(self):
        problem = self.problem
        everything = len(problem.axes) == len(problem.shape)
        axis = None if everything else problem.axes[0] if len(problem.axes) == 1 else problem.axes
        extra = {"correction": problem.correction} if problem.operation in MOMENTS else {}
        return {"axis": axis, "keepdims": problem.keepdims, **extra}

    def __str__(self):
        return f"{self.problem} " + " ".join(f"{a.offset}+{a.strides}" for a in (self.x, *self.outputs))


def random_case(rng, operation=None, dtype=None, elements=4000):
    operation, dtype = operation or rng.choice(OPERATIONS), dtype or rng.choice(DTYPES)
    shape = random_shape(rng, elements)
    axes = tuple(range(len(shape)))
    if shape and rng.random() < 0.8:
        axes = tuple(sorted(rng.sample(axes, 1 if operation in WITH_INDEX else rng.randint(1, len(shape)))))
    correction = rng.choice((0, 1, 1, 0.5)) if operation in MOMENTS else 0
    problem = Problem(operation, dtype, shape, axes, rng.random() < 0.3, correction)
    x = random_layout(rng, shape, dtype, expand=True)
    # What lies between the elements would change the answer if it were read.
    x.memory[:] = np.random.default_rng(rng.getrandbits(32)).choice([0, 0x7F, 0x80, 0xFF], x.memory.size)
    x.bits[...] = random_bits(rng, shape, dtype, operation)
    return Case(
        problem, x, tuple(random_layout(rng, problem.result_shape, each) for each in problem.result_dtypes)
    )


def random_shape(rng, elements):
    rank = rng.choice((0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5, 9))
    if rank == 9:
        return tuple(rng.choice((2, 2, 3)) for _ in range(rank))
    shape = []
    for left in range(rank, 0, -1):
        size = max(1, round(max(1, elements / math.prod(shape)) ** (rng.random() ** (0.3 * left))))
        shape.append(-(-size // 4) * 4 if rng.random() < 0.5 else size)
    rng.shuffle(shape)
    return tuple(shape)


def random_layout(rng, shape, dtype, expand=False):
    """Permuted, and now and then stepped, padded, reversed, expanded or off its alignment."""
    itemsize, strides = ITEMSIZES[dtype], [0] * len(shape)
    odd = rng.choice((0, 0.1, 0.3))
    misaligned = rng.random() < odd / 2
    span = itemsize
    for axis in rng.sample(range(len(shape)), len(shape)):
        if expand and rng.random() < odd / 2:
            continue
        if rng.random() < odd:
            span = span * rng.choice((1, 2)) + rng.choice((0, 16, itemsize, int(misaligned)))
        strides[axis] = -span if rng.random() < odd else span
        span *= shape[axis]
    before = 64 + (rng.randrange(16) if misaligned else itemsize * rng.randrange(16) if odd > 0.1 else 0)
    memory = np.full(span + 256 + 16, GUARD, np.uint8)
    memory = memory[-memory.ctypes.data % 16 :][: span + 256]
    offset = before - sum(min(stride, 0) * (size - 1) for size, stride in zip(shape, strides, strict=True))
    return Strided(memory, offset, shape, tuple(strides), dtype)


def random_bits(rng, shape, dtype, operation):
    """Values with many ties, or all over the dtype's range, or with the values that comparisons trip on."""
    generator, kind = np.random.default_rng(rng.getrandbits(32)), rng.choice(("ties", "wide", "special"))
    count, unsigned = math.prod(shape), f"u{ITEMSIZES[dtype]}"
    if dtype == "bool":
        values = generator.random(count) < rng.choice((0, 0.01, 0.5, 0.99, 1))
    elif "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = generator.integers(*((0, 3) if kind == "ties" else (low, high)), count, dtype, endpoint=True)
        if kind == "special" and operation not in MOMENTS:
            values[generator.random(count) < rng.choice((0.1, 1))] = rng.choice((low, high))
    else:
        native = "float32" if dtype == "bfloat16" else dtype
        values = generator.normal(rng.choice((0, 5, -5)), 2, count)
        values = values.round() if kind == "ties" else values
        if kind == "special":
            tiny = float(np.finfo(native).tiny) / 4
            extras = ([0.0, -0.0], [0.0, tiny, -tiny]) * (operation not in MOMENTS)
            specials = rng.choice(([math.nan, -math.nan], [math.inf], [-math.inf], *extras))
            chosen = generator.random(count) < rng.choice((0.002, 0.1, 1))
            values = np.where(chosen, generator.choice(specials, count), values)
        values = values.astype(native)
        values = (values.view("u4") >> 16).astype("u2") if dtype == "bfloat16" else values
    return values.view(unsigned).reshape(shape)
