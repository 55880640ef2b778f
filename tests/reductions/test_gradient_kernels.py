"""The kernels that write gradients, on the CPU and on a GPU, against PyTorch's autograd."""

import contextlib
import dataclasses
import math
import random

import pytest
import torch

from rawguard import kernels
from rawguard.kernels import autograd, backward, gradients, launcher
from rawguard.kernels.problem import MOMENTS, WITH_INDEX, Problem, with_ties
from rawguard.runtime.views import dense_strides
from tests.reductions.cases import OPERATIONS, random_case, random_layout, random_shape
from tests.reductions.oracle import TOLERANCES, pytorchs, tensor_of
from tests.reductions.walks import random_box_shape


def emulated_gradient(emulator, problem, x, incoming):
    """Does what `Reduction` does on a GPU, with results from the host."""
    results = getattr(kernels, problem.operation)(x, problem.axis, keepdims=problem.keepdims)
    saved = [results[1]] if problem.operation in WITH_INDEX else [x, *results]
    if problem.operation == "minmax":
        problem = dataclasses.replace(problem, operation=with_ties(problem))
        ties = [
            (x == each).sum(problem.axes).reshape(results[0].shape)
            for each in pytorchs("minmax", x, problem.axes, True)
        ]
        saved.append(torch.stack(ties, -1).to(getattr(torch, problem.ties_dtype)))
    empty_gradient, margins = backward.empty_gradient, []

    def between_margins(*arguments):
        like = empty_gradient(*arguments)
        memory = torch.full((like.numel() + 64,), 77, dtype=like.dtype)
        margins.extend((memory[:32], memory[-32:]))
        return memory.as_strided(like.shape, like.stride(), 32)

    last = (
        x.data_ptr()
        + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)) * x.itemsize
    )
    readable = x.data_ptr() // 16 * 16, last + x.itemsize
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backward, "DeviceGuard", contextlib.nullcontext)
        patch.setattr(backward, "torch_stream", lambda _: 0)
        patch.setattr(backward, "empty_gradient", between_margins)
        patch.setattr(launcher, "load", lambda launch, _: launch)
        patch.setattr(
            launcher, "queue", lambda launch, _, pointers: emulator.launch(launch, pointers, readable)
        )
        order = autograd._gradient_order(problem, x.stride())
        gradient = backward.gradient(problem.operation, x.shape, problem.axes, 1, order, saved, *incoming)
    assert (torch.cat(margins) == 77).all()
    return gradient


def strided_like(rng, values, device):
    """The same values, or some of them repeated, in any layout that PyTorch allows."""
    size, layout = values.itemsize, random_layout(rng, values.shape, str(values.dtype)[6:], expand=True)
    strides = [abs(stride) // size for stride in layout.strides]
    memory = torch.full((layout.memory.size // size + 8,), math.nan, dtype=values.dtype, device=device)
    view = memory.as_strided(values.shape, strides, rng.choice((0, 0, 0, 1, 2, 5)))
    once = tuple(slice(None if stride else 1) for stride in strides)
    view[once] = values[once]
    return view


@pytest.mark.slow
@pytest.mark.parametrize("place", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_any_box_gives_pytorchs_gradient(operation, dtype, place, monkeypatch, request):
    rng, device = random.Random(operation + dtype), "cuda" if place == "cuda" else "cpu"
    torch.manual_seed(0)
    tuned = gradients._shape_for
    monkeypatch.setattr(
        gradients, "_shape_for", lambda problem: rng.choice((random_box_shape(rng), tuned(problem)))
    )
    monkeypatch.setattr(backward, "_step", backward._step.__wrapped__)
    for _ in range(60):
        case = random_case(rng, operation, dtype, rng.choice((300, 4000, 30_000)))
        problem = case.problem
        if operation in MOMENTS and problem.count == 1:
            continue
        x = strided_like(rng, tensor_of(case.x), device)
        used = (
            [0]
            if operation in WITH_INDEX
            else rng.choice(([0], [0, 1], [0, 1] if operation in MOMENTS else [1]))
        )
        weights = [strided_like(rng, torch.randn(problem.result_shape).to(x.dtype), device) for _ in used]
        if place == "cuda":
            results = getattr(kernels, operation)(x.requires_grad_(), problem.axis, keepdims=problem.keepdims)
            (got,) = torch.autograd.grad([results[i] for i in used], x, weights)
        else:
            incoming = [dict(zip(used, weights, strict=True)).get(i) for i in (0, 1)]
            got = emulated_gradient(request.getfixturevalue("emulator"), problem, x, incoming)

        wide = x.detach().double().requires_grad_()
        results = pytorchs(operation, wide, problem.axis if operation in WITH_INDEX else problem.axes)
        (wanted,) = torch.autograd.grad(
            [results[i] for i in used], wide, [each.double().reshape(results[0].shape) for each in weights]
        )
        # As in PyTorch, the gradient starts from the rounded mean, whose error a small deviation magnifies.
        tolerance, floor = TOLERANCES[dtype], 1e-7 if dtype == "float16" else 0
        blur = 1 / problem.count if operation == "minmax" else 0
        if operation in MOMENTS:
            spread = (
                results[0][results[0] > 0].min().item()
                if operation == "std_mean" and (results[0] > 0).any()
                else 1
            )
            blur = 40 / problem.count / min(spread, 1)
        torch.testing.assert_close(
            got.double(),
            wanted,
            rtol=2 * tolerance,
            atol=tolerance * blur + floor,
            equal_nan=True,
            msg=lambda m: f"{m}\n{problem} {x.stride()}",  # noqa: B023
        )


@pytest.mark.parametrize("operation", ["max", "minmax"])
@pytest.mark.parametrize("shape", [(40, 1001), (7, 4099), (9, 333, 3)])
def test_boxes_that_overlap_leave_no_gap(emulator, operation, shape):
    torch.manual_seed(0)
    x = torch.randn(shape).half().requires_grad_()
    weights = torch.randn(shape[1:]).half()
    (wanted,) = torch.autograd.grad(pytorchs(operation, x, 0)[0], x, weights)
    got = emulated_gradient(emulator, Problem(operation, "float16", shape, (0,)), x.detach(), (weights, None))
    torch.testing.assert_close(got, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("operation", ["max", "minmax", "var_mean"])
def test_a_gradient_of_more_than_two_to_the_31_elements(operation):
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB")
    x = torch.randn(2**16 + 3, 2**15 + 5, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    for axis, end in ((1, (slice(-3, None),)), (0, (slice(None), slice(-3, None)))):
        got = torch.autograd.grad(getattr(kernels, operation)(x, axis)[0].sum(), x)[0][end].float()
        part = x.detach()[end].float().requires_grad_()
        (wanted,) = torch.autograd.grad(pytorchs(operation, part, axis)[0].sum(), part)
        torch.testing.assert_close(got, wanted, rtol=1e-2, atol=1e-7)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_plan_for_any_size_can_be_launched(dtype):
    rng = random.Random(dtype)
    for _ in range(300):
        shape = random_shape(rng, 2 ** rng.randint(1, 36)) or (1,)
        axes = tuple(sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape)))))
        problem = Problem("max" if len(axes) == 1 and rng.random() < 0.5 else "minmax", dtype, shape, axes)
        padded = dense_strides([size + rng.choice((0, 1)) for size in shape], 1)
        strides = gradients.Strides(
            dense_strides(shape, 1), padded, *[dense_strides(problem.result_shape, 1)] * 3
        )
        launch = gradients.plan_gradient(problem, strides, 0)
        assert launch.grid[0] < 2**31 and launch.threads in range(32, 1025, 32)
        assert launch.shared_bytes <= 48 * 1024 and gradients.OPERANDS.size + len(launch.parameters) <= 4096
