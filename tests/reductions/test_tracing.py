"""Reductions inside `torch.compile` and `torch.export`, against PyTorch's own."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from rawguard import kernels
from rawguard.kernels import launcher
from rawguard.runtime import OverlapError
from tests.reductions.cases import OPERATIONS
from tests.reductions.oracle import DEVICES, pytorchs


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, device, **options):
    # On the host, Inductor would spend its time in the C++ compiler.
    return torch.compile(
        function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager", **options
    )


def assert_same_with_gradients(ours, theirs, x):
    x = x.requires_grad_()
    results = [tuple(function(x)) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad((a * b.sin()).sum(), x) for a, b in results))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def pair(operation):
    """Ours and PyTorch's, of a view that the graph makes."""
    dim = 1 if operation in ("min", "max") else (0, -1)
    return (
        lambda x: getattr(kernels, operation)((2 * x).transpose(0, 1), dim=dim, keepdim=True),
        lambda x: pytorchs(operation, (2 * x).transpose(0, 1), dim, True),
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_one_graph_serves_every_shape(operation, device):
    ours, theirs = pair(operation)
    ours = compiled(ours, device, dynamic=True)
    assert_same_with_gradients(ours, theirs, torch.randn(5, 6, 7, device=device))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same_with_gradients(ours, theirs, torch.randn(9, 4, 3, device=device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_exported_program_keeps_its_batch_size_open(operation, strict, device):
    ours, theirs = pair(operation)
    example, batch = torch.randn(5, 6, 7, device=device), {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(Module(ours), (example,), dynamic_shapes=batch, strict=strict)
    assert_same_with_gradients(program.module(), theirs, torch.randn(11, 6, 7, device=device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_gradient_sets_no_limit_on_the_reduced_size(operation, device):
    function = lambda x: getattr(kernels, operation)(x, 0)  # noqa: E731
    example, batch = (
        torch.randn(5, 6, device=device, requires_grad=True),
        {"x": {0: torch.export.Dim("batch")}},
    )
    program = torch.export.export(Module(function), (example,), dynamic_shapes=batch)
    x = torch.randint(0, 2, (700, 6), device=device).float()
    assert_same_with_gradients(program.module(), lambda x: pytorchs(operation, x, 0), x)


@pytest.mark.gpu
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_backward_pass_is_one_launch(operation, is_compiled, monkeypatch):
    function = lambda x: getattr(kernels, operation)(x, 1)  # noqa: E731
    x = torch.randn(30, 2000, 40, device="cuda", dtype=torch.bfloat16).permute(2, 0, 1).requires_grad_()
    results = [
        each for each in (compiled(function, "cuda") if is_compiled else function)(x) if each.requires_grad
    ]
    launches, queue = [], launcher.queue
    monkeypatch.setattr(launcher, "queue", lambda *arguments: launches.append(queue(*arguments)))
    incoming = list(map(torch.randn_like, results))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.autograd.backward(results, incoming)
    assert len(launches) == 1 and x.grad.stride() == x.stride()
    assert torch.cuda.max_memory_allocated() - before < 1.5 * x.nbytes  # no second array of this size


@pytest.mark.parametrize("device", DEVICES)
def test_fields_defaults_and_integer_inputs(device):
    def function(x):
        return (
            kernels.max(x).indices,
            kernels.var_mean(x, [0], correction=0.5).var,
            kernels.minmax(x[0, 0]).min,
        )

    x = torch.randint(0, 99, (4, 5), device=device)
    expected = x.argmax(), x.double().var(0, correction=0.5), x[0, 0]
    torch.testing.assert_close(compiled(function, device)(x), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_outputs_are_written_and_checked(device):
    function = compiled(lambda x, table: kernels.minmax(x, 0, out=(table[:, 0], table[:, 1])).max + 1, device)
    x, table = torch.randn(5, 6, device=device), torch.zeros(6, 2, device=device)
    assert torch.equal(function(x, table), x.amax(0) + 1) and torch.equal(
        table.T, torch.stack(x.aminmax(dim=0))
    )
    overlapping = compiled(lambda x, table: kernels.minmax(x, 0, out=(table[:6], table[3:])), device)
    with pytest.raises(Exception, match=r"out\[0\] overlaps out\[1\]"):
        overlapping(x, torch.zeros(9, device=device))


@pytest.mark.parametrize("device", DEVICES)
def test_outputs_that_overlap_only_in_a_later_call_are_refused(device):
    function = compiled(lambda x, low, high: kernels.minmax(x, 0, out=(low, high)), device)
    x, table = torch.randn(5, 8, device=device), torch.zeros(12, device=device)
    function(x, torch.zeros(8, device=device), torch.zeros(8, device=device))
    with pytest.raises(OverlapError):
        function(x, table[:8], table[4:])
    assert not table.any()


@pytest.mark.skipif(torch.__version__ < "2.5", reason="its compiler raises")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arrays_of_other_libraries_break_the_graph():
    out = np.zeros((2, 4), "float32")

    @torch.compile(backend="aot_eager")
    def function(x, array):
        kernels.minmax(x + 1, 0, out=(out[0], out[1]))
        return kernels.max(array * 2, 0).values + 1

    for _ in range(2):
        x = torch.randn(3, 4)
        assert np.array_equal(function(x, x.numpy()), x.amax(0) * 2 + 1)
        assert np.array_equal(out, (x + 1).aminmax(dim=0))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: kernels.min(x, 2), "axis 2 is out of range"),
        (lambda x: kernels.minmax(x, 0, out=(torch.empty(4), torch.empty(4))), "x requires grad"),
        (
            lambda x: kernels.minmax(x.detach(), 0, out=(torch.empty(4), x[0] * 2)),
            r"out\[1\] requires grad",
        ),
    ],
)
def test_a_bad_call_keeps_its_message(function, words):
    with pytest.raises(Exception, match=words):
        torch.compile(function, backend="aot_eager")(torch.ones(3, 4, requires_grad=True))


@pytest.mark.gpu
def test_inside_inductors_cuda_graphs():
    function = compiled(lambda x: kernels.var_mean(x + 1, 0).var * 2, "cuda", mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(300_000, 3, device="cuda")
        torch.testing.assert_close(function(x), 2 * x.var(0))


@pytest.mark.slow
def test_in_new_processes_with_either_order_of_imports(tmp_path):
    save = """
from rawguard import kernels
import torch
class Best(torch.nn.Module):
    def forward(self, x):
        return kernels.max(x, 1)
torch.export.save(torch.export.export(Best(), (torch.zeros(2, 3),), strict=True), "best.pt2")
"""
    load = """
import torch
import rawguard.kernels
assert torch.export.load("best.pt2").module()(torch.eye(3)[1:]).indices.tolist() == [1, 2]
"""
    for script in (save, load):
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
