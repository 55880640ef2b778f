"""Reductions under PyTorch's tracers, transforms, modes and subclasses, against PyTorch's own."""

import functools

import numpy as np
import pytest
import torch
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from rawguard import kernels
from rawguard.runtime import InvalidTypeError, InvalidValueError, OverlapError
from tests.reductions.cases import OPERATIONS
from tests.reductions.oracle import DEVICES, pytorchs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Tagged(torch.Tensor):
    pass


def loss_of(function):
    def loss(x):
        first, second = function(x)
        return (first.exp() * second.sin()).sum()

    return loss


def gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(loss_of(function)(x), x)


def within(context, function, x):
    with context:
        return function(x)


def with_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss_of(function)(forward_ad.make_dual(x, x.cos())))


def kind_of(results):
    return [(repr((type(each), each.shape, each.dtype, each.device)).encode(),) for each in results]


def of_fakes(function, x):
    with FakeTensorMode() as mode:
        x = mode.from_tensor(x)
        return kind_of((*function(x), *gradient(function, x)))


def of_two(function, x):
    return [(each.a, each.b) for each in function(TwoTensor(x, -x))]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


# Each takes a function and an example, and returns the graph that it records.
TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "make_fx, fake": lambda function, x: make_fx(function, tracing_mode="fake")(x),
    "make_fx, symbolic": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
    "make_fx, before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "make_fx, functional": lambda function, x: make_fx(func.functionalize(function))(x),
    "jit.trace": lambda function, x: torch.jit.trace(function, x),
    "fx": lambda function, x: torch.fx.symbolic_trace(function),
}
WAYS = {
    "vmap": lambda f, x: torch.vmap(f, in_dims=1)(torch.stack([x, -x], 1)),
    "grad": lambda f, x: func.grad(loss_of(f))(x),
    "jvp": lambda f, x: func.jvp(loss_of(f), (x,), (x.cos(),)),
    "hessian": lambda f, x: func.hessian(loss_of(f))(x),
    "vmap of grad": lambda f, x: torch.vmap(func.grad(loss_of(f)))(torch.stack([x, -x])),
    "gradient of vmap": lambda f, x: gradient(torch.vmap(f), torch.stack([x, -x])),
    "vmap of a constant": lambda f, x: torch.vmap(lambda y: y * f(x)[0])(x[:, 0, 0]),
    "batched gradients": lambda f, x: torch.autograd.functional.jacobian(
        lambda x: f(x)[0], x, vectorize=True
    ),
    "forward mode": with_tangent,
    "forward mode of a graph": lambda f, x: with_tangent(make_fx(f)(x), x),
    "vmap of a graph": lambda f, x: torch.vmap(make_fx(f)(x))(torch.stack([x, -x])),
    "graph of a gradient": lambda f, x: make_fx(functools.partial(gradient, f))(-x)(x),
    "compiled vmap of grad": lambda f, x: compiled(torch.vmap(func.grad(loss_of(f))))(torch.stack([x, -x])),
    "checkpoint": lambda f, x: gradient(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "saved on the host": lambda f, x: within(torch.autograd.graph.save_on_cpu(), lambda x: gradient(f, x), x),
    "dispatch mode": lambda f, x: within(FlopCounterMode(display=False), lambda x: gradient(f, x), x),
    "default device": lambda f, x: within(torch.device("meta"), f, x),
    "autocast": lambda f, x: within(torch.autocast(x.device.type), lambda x: gradient(f, x), x),
    "fake": of_fakes,
    "meta": lambda f, x: kind_of((*f(x.to("meta")), *gradient(f, x.to("meta")))),
    "subclass": lambda f, x: (f(x.as_subclass(Tagged)), kind_of(f(x.as_subclass(Tagged)))),
    "wrapper subclass": of_two,
    "wrapper subclass in inference": lambda f, x: within(torch.inference_mode(), lambda x: of_two(f, x), x),
    "compiled wrapper subclass": lambda f, x: of_two(compiled(f), x),
}


def pair(operation):
    axis = 1 if operation in ("min", "max") else (0, 2)
    ours = getattr(kernels, operation)
    return lambda x: tuple(ours(x, axis)), lambda x: tuple(pytorchs(operation, x, axis))


@pytest.fixture
def x(device):
    """It has ties."""
    torch.manual_seed(0)
    return torch.randint(0, 5, (3, 4, 5), device=device) / 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("way", WAYS)
def test_the_outcome_is_pytorchs(way, operation, x):
    torch.testing.assert_close(*(WAYS[way](function, x) for function in pair(operation)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_reduces_another_input(tracer, operation, x):
    ours, theirs = pair(operation)
    graph = TRACERS[tracer](ours, torch.randn_like(x))
    for _ in range(3):  # TorchScript optimises a graph after its first runs
        torch.testing.assert_close(graph(x), theirs(x))
        torch.testing.assert_close(gradient(graph, x), gradient(theirs, x))


def range_table(x):
    table = x.new_zeros(3, 5, 2)
    kernels.minmax(x, 1, out=(table[..., 0], table[..., 1]))
    return table


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("way", [*TRACERS, "vmap"])
def test_a_graph_writes_its_outputs(way, x):
    if way == "vmap":
        got = torch.vmap(range_table)(torch.stack([-x, x]))[1]
    else:
        got = TRACERS[way](range_table, torch.randn_like(x))(x)
    assert torch.equal(got, torch.stack(x.aminmax(dim=1), -1))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("shape", [(), (4,), (3, 4)])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_transform_changes_no_default(operation, shape, keepdims):
    x, extra = torch.randint(0, 9, (2, *shape)), {"correction": 0.5} if operation.endswith("mean") else {}
    function = functools.partial(getattr(kernels, operation), keepdims=keepdims, **extra)
    torch.testing.assert_close([each[1] for each in torch.vmap(function)(x)], list(function(x[1])))


@pytest.mark.parametrize(
    "run",
    [
        lambda function, x: make_fx(function)(x),
        lambda function, x: torch.vmap(function)(x[None]),
        lambda function, x: function(x.to("meta")),
        lambda function, x: function(x.as_subclass(Tagged)),
    ],
)
def test_outputs_are_checked_everywhere(run):
    for out, error in [
        (lambda x: (x[0], x[0] + 1), OverlapError),
        (lambda x: (x[0] + 1, x[:1] + 1), InvalidValueError),
        (lambda x: (x[0] + 1, x[0].double()), InvalidTypeError),
    ]:
        with pytest.raises(error, match=r"out\[[01]\]"):
            run(lambda x: kernels.minmax(x, 0, out=out(x)), torch.ones(3, 4))  # noqa: B023


def test_a_call_that_a_graph_cannot_hold_is_refused():
    array = np.ones((3, 4), "float32")
    for function in (
        lambda x: kernels.minmax(x, 0, out=(array[0], array[1])),
        lambda x: kernels.minmax(array, 0, out=(x[0], x[1])),
    ):
        with pytest.raises(InvalidTypeError, match="tracing"):
            make_fx(function)(torch.ones(3, 4))
