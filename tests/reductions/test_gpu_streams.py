"""Libraries, streams, threads and graphs on a GPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rawguard import kernels
from rawguard.runtime import InvalidValueError, OverlapError

pytestmark = pytest.mark.gpu

SHAPES = [(64, 1000), (2, 2**21)]  # one launch, and two with scratch memory between them
LONG_SLEEP = 400_000_000  # cycles


@pytest.fixture
def cupy():
    import cupy

    return cupy


def assert_is_row_minimum(results, x):
    for got, wanted in zip(results, torch.as_tensor(x, device="cuda").min(1), strict=True):
        assert torch.equal(torch.as_tensor(got, device="cuda"), wanted)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("library", ["torch", "cupy", "interface"])
def test_runs_on_the_callers_stream_and_does_not_wait(cupy, library, shape):
    stream = torch.cuda.Stream()
    x, later = torch.zeros(shape, device="cuda"), torch.randn(shape, device="cuda")
    interface = {**x.__cuda_array_interface__, "version": 3, "stream": stream.cuda_stream}
    given = {
        "torch": x,
        "cupy": cupy.asarray(x),
        "interface": SimpleNamespace(__cuda_array_interface__=interface),
    }
    # A foreign array names its own stream, and the caller's is another.
    current = (
        cupy.cuda.Stream(non_blocking=True)
        if library == "interface"
        else cupy.cuda.Stream.from_external(stream)
    )
    with torch.cuda.stream(stream), current:
        torch.cuda.synchronize()
        kernels.min(given[library], 1)  # loads the kernels and fills the pools
        x.zero_()
        torch.cuda._sleep(LONG_SLEEP)
        x.copy_(later)
        results = kernels.min(given[library], 1)
        x.zero_()
        assert not stream.query()
    torch.cuda.synchronize()
    assert isinstance(results.values, torch.Tensor if library == "torch" else cupy.ndarray)
    assert_is_row_minimum(results, later)


def test_each_reduction_sees_the_one_before_it():
    x = torch.randn(64, 256, 1024, device="cuda")
    for step in range(200):
        x += 1
        result = kernels.max(kernels.min(kernels.max(x, 2).values, 1).values).values
        if step % 20 == 0:
            assert result == x.amax(2).amin(1).amax()


@pytest.mark.parametrize("shared_stream", [False, True])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_threads(cupy, library, shared_stream):
    inputs = [torch.randn(shape, device="cuda") for shape in SHAPES * 4]
    given = inputs if library == "torch" else [cupy.asarray(x) for x in inputs]
    torch.cuda.synchronize()

    def work(x):
        if shared_stream:  # and the thread has no context yet
            return [kernels.min(x, 1) for _ in range(100)]
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
            return [kernels.min(x, 1) for _ in range(100)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        everything = list(pool.map(work, given))
    torch.cuda.synchronize()
    for x, repeats in zip(inputs, everything, strict=True):
        for results in repeats:
            assert_is_row_minimum(results, x)


@pytest.mark.parametrize("shape", SHAPES)
def test_pytorch_graph(shape):
    x, graph = torch.randn(shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = kernels.min(x * 2, 1)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_is_row_minimum(results, x * 2)


@pytest.mark.parametrize("shape", SHAPES)
def test_cupy_graph_leaves_later_allocations_alone(cupy, shape):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(shape, "float32")
        stream.begin_capture()
        results = kernels.min(x, 1)
        graph = stream.end_capture()
        bystanders = [cupy.zeros(2**power, "uint8") for power in range(9, 17) for _ in range(4)]
        for _ in range(3):
            x.set(np.random.default_rng().standard_normal(shape, "float32"))
            graph.launch(stream)
            stream.synchronize()
            assert_is_row_minimum(results, x)
        assert not any(each.get().any() for each in bystanders)


def test_a_foreign_array_in_a_graph(cupy):
    x = torch.zeros(64, 1000, device="cuda")
    foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        kernels.min(foreign, 1)
        stream.begin_capture()
        results = kernels.min(foreign, 1)
        graph = stream.end_capture()
    x.normal_()
    graph.launch()
    assert_is_row_minimum(results, x)


def test_the_first_use_can_be_inside_a_capture():
    script = """
import torch
from rawguard import kernels
x, graph = torch.randn(2**22, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    results = kernels.max(x)
graph.replay()
assert results.indices == x.argmax()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_gradient():
    x = torch.randn(20, 30, device="cuda", dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: (kernels.max(x, 0).values, *kernels.std_mean(x, 1)), x, fast_mode=True
    )


def test_no_results():
    values, indices = kernels.min(torch.empty(0, 5, device="cuda"), 1)
    assert values.shape == indices.shape == (0,) and values.is_cuda


def test_bad_outputs_are_refused_before_anything_is_written():
    x = torch.randn(4, 4, device="cuda")
    before, indices = x.clone(), torch.full((4,), -1, device="cuda")
    with pytest.raises(InvalidValueError, match=r"out\[0\] is on the host, but x is on CUDA device 0"):
        kernels.min(x, 0, out=(torch.empty(4), indices))
    with pytest.raises(OverlapError):
        kernels.min(x, 0, out=(x[1], indices))
    assert torch.equal(x, before) and indices.tolist() == [-1] * 4
