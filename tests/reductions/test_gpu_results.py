"""What the kernels compute on a GPU, against PyTorch."""

import itertools
import random

import numpy as np
import pytest
import torch

from rawguard import kernels
from rawguard.kernels import plan, reducers
from rawguard.kernels.problem import MOMENTS, Problem
from tests.reductions.cases import DTYPES, OPERATIONS, random_case
from tests.reductions.oracle import assert_agrees, assert_solved
from tests.reductions.walks import random_choice

pytestmark = pytest.mark.gpu


def run_on_gpu(case):
    """Copies each array's whole memory there and back, so that the bytes around the outputs are checked."""
    import cupy

    arrays = (case.x, *case.outputs)
    memories = [cupy.asarray(array.memory) for array in arrays]
    x, *out = (
        cupy.ndarray(array.shape, cupy_dtype(array.dtype), memory.data + array.offset, array.strides)
        for array, memory in zip(arrays, memories, strict=True)
    )
    getattr(kernels, case.problem.operation)(x, out=out, **case.arguments)
    assert np.array_equal(memories[0].get(), case.x.memory), "wrote to the input"
    for output, memory in zip(case.outputs, memories[1:], strict=True):
        output.memory[:] = memory.get()


def cupy_dtype(name):
    return pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_random_views(operation, dtype):
    rng = random.Random(operation + dtype)
    for elements in [3000] * 30 + [100_000] * 10 + [1_000_000] * 2:
        case = random_case(rng, operation, dtype, elements)
        run_on_gpu(case)
        assert_solved(case)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_walk_gives_the_right_answer(dtype, monkeypatch):
    rng = random.Random(dtype)
    monkeypatch.setattr(plan, "choose", lambda geometry, *_: random_choice(rng, geometry))
    monkeypatch.setattr(reducers, "_reducers", {})
    for operation in OPERATIONS * 40:
        case = random_case(rng, operation, dtype, rng.choice((3000, 50_000)))
        run_on_gpu(case)
        assert_solved(case)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_new_results_of_tensors(operation, dtype):
    torch.manual_seed(0)
    for shape, axis in [
        ((300, 500), 0),
        ((300, 500), 1),
        ((3, 200_001), 1),
        ((70_000, 3), 0),
        ((9, 8, 7), 1),
    ]:
        x = (torch.randn(shape, device="cuda") * 30).to(getattr(torch, dtype))
        results = getattr(kernels, operation)(x, axis)
        assert all(result.device == x.device and result.is_contiguous() for result in results)
        problem = Problem(operation, dtype, shape, (axis,), correction=1)
        assert_agrees(problem, x.cpu(), [result.cpu() for result in results])


@pytest.mark.parametrize("operation", ["min", "max", "minmax", "var_mean"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_every_permutation_of_an_expanded_input_and_of_each_output(operation, dtype):
    torch.manual_seed(0)
    expanded = torch.randn(10, 10, 10, 1, device="cuda").to(dtype).expand(10, 10, 10, 10)
    reference = {"min": torch.min, "max": torch.max, "minmax": torch.aminmax, "var_mean": torch.var_mean}
    orders = list(itertools.permutations(range(3)))
    for permutation, axis in itertools.product(itertools.permutations(range(4)), range(4)):
        x = expanded.permute(permutation)
        expected = reference[operation](x, dim=axis)
        outs = [
            [
                torch.full_like(each, 99, memory_format=torch.contiguous_format).permute(order)
                for each, order in zip(expected, pair, strict=True)
            ]
            for pair in itertools.product(orders, orders)
        ]
        for out in outs:
            getattr(kernels, operation)(x, axis, out=out)
        tolerance = {} if operation in MOMENTS else {"rtol": 0, "atol": 0}
        for position, wanted in enumerate(expected):
            got = torch.stack([out[position] for out in outs])
            torch.testing.assert_close(got, wanted.expand_as(got), **tolerance)


def test_more_than_two_to_the_32_elements():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB")
    rows, columns = 2**16 + 3, 2**16 + 4
    x = torch.zeros(rows, columns, dtype=torch.int8, device="cuda")
    x[-1, -2] = x[-1, -1] = -5
    x[-2, 7] = 9
    count = rows * columns
    assert [each.item() for each in kernels.min(x)] == [-5, count - 2]
    assert [each.item() for each in kernels.max(x.t())] == [9, 7 * rows + rows - 2]
    assert [each.item() for each in kernels.minmax(x)] == [-5, 9]
    assert [each.item() for each in kernels.var_mean(x, correction=0)] == pytest.approx(
        [131 / count, -1 / count]
    )
    assert kernels.min(x, 0).indices[-3:].tolist() == [0, rows - 1, rows - 1]
    assert kernels.min(x, 1).indices[-2:].tolist() == [0, columns - 2]


def test_more_than_two_to_the_31_results():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB")
    x = torch.randint(0, 256, (2**15 + 1, 1, 2), dtype=torch.uint8, device="cuda")
    for got, wanted in zip(kernels.minmax(x.expand(-1, 2**16, -1), 2), x.aminmax(dim=2), strict=True):
        assert torch.equal(got[:, :1], wanted) and torch.equal(got[:, -1:], wanted)
        assert torch.equal(got[-1], wanted[-1].expand(2**16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2**24,), 0), ((4096, 512), 0), ((512, 4099), 1), ((5000, 3), 1)]
)
def test_variance_is_stable(dtype, shape, axis):
    torch.manual_seed(0)
    spread = torch.randn(shape, device="cuda", dtype=torch.float64)
    outlier = spread.clone()
    outlier.select(axis, 0).add_(1e4)  # a first element that says nothing about the rest
    for x in ((spread + 1e6).to(dtype), (outlier + 1e6).to(dtype)):
        variance, mean = torch.var_mean(x.double() - 1e6, axis)  # this subtraction is exact
        got = kernels.var_mean(x, axis)
        epsilon = torch.finfo(dtype).eps
        torch.testing.assert_close(got.var.double(), variance, rtol=50 * epsilon, atol=0)
        torch.testing.assert_close(got.mean.double(), mean + 1e6, rtol=epsilon, atol=0)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2**23,), 0),
        ((2**16, 96), 0),
        ((700, 9001), 1),
        ((700, 9001), 0),
        ((3, 351, 9997), 0),
        ((99_999, 257), 1),
    ],
)
def test_the_same_bits_on_every_run(shape, axis):
    x = torch.randn(shape, device="cuda")
    first, *rest = (torch.stack(kernels.var_mean(x, axis)).view(torch.int32) for _ in range(30))
    assert all(torch.equal(first, each) for each in rest)
    for function in (kernels.max, kernels.minmax, kernels.std_mean):
        x = x.detach().round().requires_grad_()
        first, *rest = (
            torch.autograd.grad(function(x, axis)[0].sum(), x)[0].view(torch.int32) for _ in range(10)
        )
        assert all(torch.equal(first, each) for each in rest)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_value_is_the_indexed_element_down_to_the_sign_of_zero(dtype):
    torch.manual_seed(0)
    x = (
        torch.zeros(256, 1024, dtype=dtype, device="cuda")
        .copysign(torch.randn(256, 1024, device="cuda"))
        .to(dtype)
    )
    for function, axis in itertools.product((kernels.min, kernels.max), (0, 1)):
        values, indices = function(x, axis)
        assert not indices.any() and torch.equal(values.signbit(), x.select(axis, 0).signbit())


@pytest.mark.parametrize(("dtype", "gap"), [(torch.bfloat16, 2.0**-66), (torch.float16, 2.0**-23)])
def test_a_tiny_deviation_is_not_flushed_to_zero(dtype, gap):
    x = torch.tensor([0, 2 * gap], dtype=dtype, device="cuda")
    assert kernels.std_mean(x, correction=0) == (gap, gap)
