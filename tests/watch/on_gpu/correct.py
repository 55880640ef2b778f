"""Tests of correct code. They pass in an ordinary run, and must pass with no report under `--elsewhere`."""

import concurrent.futures
import copy
import io
import os
import pickle
import subprocess
import sys

import pytest
import torch

THERE = int("RAWGUARD_RUN" in os.environ)


def slowly(x):
    with torch.cuda.device(x.device):
        torch.cuda._sleep(50_000_000)
    return x + 1


@pytest.fixture(autouse=True)
def device_0_stays_current():
    yield
    assert torch.cuda.current_device() == 0


def test_each_spelling_of_a_bare_device():
    host, saved = torch.ones(2), io.BytesIO()
    torch.save(host, saved), saved.seek(0)
    with torch.device("cuda"):
        by_default = torch.ones(2)
    made = [
        *(torch.ones(2, device="cuda"), torch.tensor([1], device=torch.device("cuda")), by_default),
        *(
            host.cuda(),
            host.cuda(non_blocking=True),
            host.to("cuda"),
            host.to(device="cuda", dtype=torch.half),
        ),
        *(
            host.new_zeros(2, device="cuda"),
            torch.rand_like(host, device="cuda"),
            host.type(torch.cuda.FloatTensor),
        ),
        *(torch.nn.Linear(2, 2).cuda().weight, torch.nn.Linear(2, 2).to("cuda").bias),
        *(torch.nn.Linear(2, 2, device="cuda").weight, torch.load(saved, map_location="cuda")),
        concurrent.futures.ThreadPoolExecutor().submit(torch.ones, 2, device="cuda").result(),
    ]
    assert [x.device.index for x in made] == [THERE] * len(made)
    assert (torch.cuda.current_stream() != torch.cuda.default_stream()) == bool(THERE)
    assert pickle.loads(pickle.dumps(torch.ones)) is torch.ones


def test_a_named_device_is_kept():
    x = torch.ones(2, device="cuda:0")
    with torch.cuda.device(x.device):
        assert (x + torch.ones(2, device="cuda")).device == x.device
    assert x.to("cuda").to("cuda:0").tolist() == [1, 1]


def test_devices_are_counted_in_a_child_before_cuda_starts():
    code = "import torch; print(torch.cuda.device_count(), torch.cuda.is_initialized())"
    count = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert count == f"{torch.cuda.device_count()} False\n" and torch.cuda.device_count() > THERE


@pytest.mark.parametrize(
    "synchronize", ["torch.cuda.synchronize()", "torch.cuda.current_stream().synchronize()"]
)
def test_synchronising(synchronize):
    host = torch.zeros(4).pin_memory()
    host.copy_(slowly(torch.ones(4, device="cuda")), non_blocking=True)
    eval(synchronize)
    assert host.tolist() == [2] * 4


def test_seeds_and_generators():
    def draw(generator=None):
        return torch.rand(4, device="cuda", generator=generator).tolist()

    for seed in (torch.manual_seed, torch.cuda.manual_seed):
        assert (seed(1), draw())[1] == (seed(1), draw())[1] and torch.cuda.initial_seed() == 1
    state = torch.cuda.get_rng_state()
    assert draw() == (torch.cuda.set_rng_state(state), draw())[1]
    assert draw(torch.Generator("cuda").manual_seed(2)) == draw(torch.Generator(device="cuda").manual_seed(2))


def test_events_streams_and_memory():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    start.record()
    x = slowly(torch.ones(1 << 20, device="cuda"))
    end.record()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = slowly(x)
    torch.cuda.current_stream().wait_stream(side)
    assert y.min().item() == 3 and start.elapsed_time(end) > 5
    assert torch.cuda.max_memory_allocated() >= 8 << 20 and torch.cuda.mem_get_info()[0]
    assert torch.cuda.get_device_name() and torch.cuda.get_device_capability()


def test_a_thread_on_the_default_stream_sees_earlier_work():
    x = slowly(torch.ones(4, device="cuda"))
    assert concurrent.futures.ThreadPoolExecutor().submit(x.tolist).result() == [2] * 4


def test_graph_capture():
    x, graph = torch.ones(8, 8, device="cuda"), torch.cuda.CUDAGraph()
    x @ x
    with torch.cuda.graph(graph):
        y = x @ x + torch.ones(8, device="cuda")
    x.fill_(2), graph.replay()
    assert y[0, 0].item() == 33
    model = torch.nn.Linear(8, 8).cuda()
    expected = model(x).detach()
    torch.testing.assert_close(torch.cuda.make_graphed_callables(copy.deepcopy(model), (x,))(x), expected)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", "cuda"])
def test_nvidias_libraries(device):
    host = torch.randn(64, 64, dtype=torch.double)
    x = host.to(device)
    for function in (
        torch.fft.fft2,
        torch.linalg.svdvals,
        torch.linalg.inv,
        torch.unique,
        lambda x: x.to_sparse() @ x,
    ):
        torch.testing.assert_close(function(x).cpu(), function(host))
    for dtype in (torch.float, torch.bfloat16):
        big = torch.randn(2, 8, 512, 64, device=device, dtype=dtype, requires_grad=True)
        torch.nn.functional.scaled_dot_product_attention(big, big, big).sum().backward()
        assert (big.view(512, -1) @ big.view(-1, 512)).isfinite().all()
        torch.nn.Conv2d(8, 64, 3).to(device, dtype)(big).sum().backward()
    torch.nn.LSTM(64, 8).to(device)(x.float())[0].sum().backward()


def test_compile_and_script():
    def function(x):
        return torch.sin(x.to("cuda")) + torch.ones(4, device="cuda")

    x = torch.rand(4, device="cuda")
    torch.testing.assert_close(torch.compile(function, fullgraph=True)(x), function(x))
    assert torch.jit.script(_padded)(x).device == x.device


def _padded(x):
    return torch.cat([torch.zeros_like(x), torch.ones(1, device=x.device)])


def test_data_parallel():
    model, x = torch.nn.Linear(4, 4, device="cuda:0"), torch.ones(6, 4, device="cuda:0")
    torch.nn.DataParallel(model)(x).sum().backward()
    assert model.bias.grad.tolist() == [6] * 4


def test_cupy_keeps_working_on_device_0():
    cupy = pytest.importorskip("cupy")
    assert cupy.arange(5).sum() == 10
