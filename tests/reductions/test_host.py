"""Host arrays, through the public functions."""

import random

import pytest

from rawguard import kernels
from tests.reductions.cases import DTYPES, OPERATIONS, random_case


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bfloat16"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_numpy_views_agree_with_pytorch(operation, dtype):
    rng = random.Random(operation + dtype)
    for _ in range(15):
        case = random_case(rng, operation, dtype)
        x, *out = (array.bits.view(array.dtype) for array in (case.x, *case.outputs))
        results = getattr(kernels, operation)(x, out=out, **case.arguments)
        assert results[0] is out[0] and results[1] is out[1]
        case.check()
