"""Each test prints what it sees, which must be the same with and without --vary."""

import pickle
import random
from unittest import mock

import numpy
import pytest
import torch
from planted import innocent


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
    yield
    print("seen", torch.rand(()), random.random(), numpy.random.rand())


def test_random():
    generator = torch.Generator().manual_seed(1)
    print("seen", innocent.noisy(torch.rand(4, 6)).sum(), innocent.dropped(torch.rand(4, 6), generator).sum())
    print("seen", torch.rand((), generator=generator))
    innocent.unseeded(numpy.ones((2, 3)))


def test_order_and_ties():
    innocent.summed_in_memory_order(numpy.random.randn(20, 30).astype("float16"))
    innocent.first_largest_in_memory(numpy.array([[0.0, 1, 5], [5, 2, 5]]))


def test_layout():
    innocent.describe(torch.rand(4, 6))
    print("seen", innocent.in_place_where_possible(x := torch.rand(4, 6)) is x, x.sum(), x._version)


def test_padding():
    innocent.padded(numpy.ones((4, 6), "float32"))


def test_state(capsys, recwarn):
    log, cache = mock.Mock(), innocent.Cache(torch.zeros(4, 6))
    innocent.counted(torch.rand(4, 6), log)
    log.assert_called_once()
    assert (len(innocent.calls), innocent.total, capsys.readouterr().out, len(recwarn)) == (
        1,
        1,
        "called\n",
        1,
    )
    print("seen", cache.append(torch.rand(6)), cache.length, cache.rows.sum())
    weights = iter([2, 3])
    assert innocent.consumes(torch.ones(2), weights).sum() == 4 and next(weights) == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_network(dtype):
    network, x = innocent.Network().to(dtype), torch.randn(4, 3, 10, 10, dtype=dtype)
    for _ in range(3):  # The first call makes the lazy layer.
        network(x).square().sum().backward()
    norm = network.layers[1]
    print(
        "seen",
        norm.running_mean,
        norm.num_batches_tracked,
        [each.grad.sum() for each in network.parameters()],
    )


def test_the_functions_still_behave_as_their_own():
    x = torch.rand(4, 6)
    assert pickle.loads(pickle.dumps(innocent.scripted)) is innocent.scripted
    compiled = torch.compile(innocent.scripted, backend="eager", fullgraph=True)
    for function in (torch.jit.script(innocent.scripted), torch.vmap(innocent.scripted), compiled):
        assert function(x).equal(2 * (x + 1))
    assert torch.autograd.gradcheck(innocent.scripted, x.double().requires_grad_())


@pytest.mark.parametrize("function", [innocent.Twice.apply, innocent.broken], ids=["apply", "broken"])
def test_the_compiler_makes_the_same_graphs(function):
    def backend(graph, _):
        print("seen", [node.op for node in graph.graph.nodes])
        return graph

    print("seen", torch.compile(function, backend=backend)(torch.rand(3, requires_grad=True)))
