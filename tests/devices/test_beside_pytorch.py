"""Our wrappers in both languages beside PyTorch, on two devices.

Each script runs on the model of PyTorch, and on a GPU on the real one, under `rawguard run --second-gpu`.
"""

import sys
import textwrap

import pytest

from tests.devices.test_gpu import run

MODEL = """
from simulated import Torch
torch = Torch.install()
"""

REAL = """
import torch as real

class torch:
    current_device, exchange = real.cuda.current_device, real.cuda._exchange_device

    def launch():
        total = real.ones(4, device="cuda").sum()
        assert total.item() == 4 and total.get_device() == get_device()
        return total.get_device()

    def launch_on(device):
        with real.cuda.device(device):
            return torch.launch()

real.cuda.init()
"""

# Loaded before PyTorch, and called once, so that the header has to notice PyTorch's arrival.
CPP = """
import contextlib, ctypes
plugin = ctypes.CDLL({plugin!r})
plugin.enter.restype, plugin.leave.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
get_device, exchange_device = plugin.current, plugin.exchange_device
set_device, restore_device = plugin.set_device, plugin.restore_device
assert get_device() == 0

@contextlib.contextmanager
def DeviceGuard(device):
    guard = plugin.enter(device)
    try:
        yield
    finally:
        plugin.leave(guard)
"""


@pytest.fixture(params=["python", "c++"])
def wrappers(request, plugin):
    python = "from rawguard.runtime.devices import *\n"
    return python + (CPP.format(plugin=str(plugin)) if request.param == "c++" else "")


@pytest.fixture(params=["model", pytest.param("real", marks=pytest.mark.gpu)])
def beside(request, machine, wrappers):
    def run_script(*parts):
        code = "".join(map(textwrap.dedent, parts))
        if request.param == "model":
            return machine.python(wrappers + MODEL + code, FAKE_GPUS=2)
        return on_two_devices(wrappers + REAL + code)

    return run_script


def on_two_devices(code):
    return run(sys.executable, "-m", "rawguard", "run", "--second-gpu", "--select", "overlap", "-c", code)


def test_pytorch_has_a_pending_device_and_follows_us_from_it(beside):
    beside("""
        def is_as_pytorch_left_it():
            return (torch.current_device(), get_device(), active_contexts()) == (0, 1, [1])

        assert torch.launch_on(1) == 1 and is_as_pytorch_left_it()
        with DeviceGuard(1):
            assert torch.launch() == 1
        assert is_as_pytorch_left_it()
        saved = exchange_device(1)
        assert torch.launch() == 1
        restore_device(saved)
        assert is_as_pytorch_left_it()
        set_device(1)
        assert torch.launch() == 1
        restore_device(0)
        assert torch.current_device() == get_device() == 0 and active_contexts() == [1]
        torch.launch_on(1)
        with DeviceGuard(0):
            assert torch.launch() == 0
        assert torch.launch() == get_device() == 0
    """)


def test_restoring_after_pytorchs_own_switch_does_not_revive_its_pending_device(check, wrappers):
    script = """
        torch.launch_on(1)
        set_device(1)
        torch.exchange(2)
        restore_device(1)
        assert torch.launch() == 1
    """
    check(wrappers + MODEL + textwrap.dedent(script))


def test_a_guard_leaves_no_context_on_device_0(beside):
    beside("""
        for _ in range(2):
            with DeviceGuard(1):
                assert (torch.launch_on(1), torch.launch()) == (1, 1)
            assert torch.current_device() == get_device() == 0 and active_contexts() == [1]
        assert torch.launch() == 0
    """)


def test_a_guard_undoes_what_pytorch_does_inside_it(beside):
    beside("""
        set_device(0)
        for inner, moved_to in [(0, 1), (1, 0), (1, 1), (0, 0)] * 2:
            with DeviceGuard(inner):
                torch.exchange(moved_to)
            assert torch.launch() == get_device() == 0
    """)


WALK = """
    import concurrent.futures, random

    def walk(rng, device, depth):
        for _ in range(rng.randint(1, 4)):
            target, step = rng.choice(DEVICES), rng.randrange(5)
            if step < 2 and depth < 5:
                with DeviceGuard(target):
                    walk(rng, target, depth + 1)
            elif step == 2:
                saved = exchange_device(target)
                assert torch.launch() == target
                restore_device(saved)
            elif step == 3:
                assert torch.launch_on(target) == target
            elif depth:
                assert torch.launch() == get_device() == device
            assert torch.current_device() == device

    def thread(seed):
        rng = random.Random(seed)
        for _ in range(50):
            walk(rng, 0, 0)

    for DEVICES in ([1], [0, 1]):
        list(concurrent.futures.ThreadPoolExecutor(3).map(thread, range(3)))
        assert active_contexts() == DEVICES
"""


def test_random_mixes_of_our_guards_and_pytorchs(beside):
    beside(WALK)


@pytest.mark.gpu
def test_a_guard_on_a_tensor_and_pytorch_starting_inside_one():
    on_two_devices(
        textwrap.dedent("""
            import torch
            from rawguard.runtime import DeviceGuard, active_contexts, get_device
            with DeviceGuard(1):
                tensors = [torch.ones(2, device="cuda")]
            assert torch.cuda.current_device() == get_device() == 0 and active_contexts() == [1]
            tensors += [torch.ones(2, device="cuda"), torch.nn.Parameter(tensors[0]), torch.ones(2)]
            for tensor, device in [*zip(tensors, [1, 0, 1, 0])] * 2:
                with DeviceGuard(tensor):
                    assert torch.ones(1, device="cuda").get_device() == get_device() == device
        """)
    )
