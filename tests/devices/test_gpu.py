"""On a real GPU. Each test has a process of its own, since most are about what happens first."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import rawguard
from tests.devices import fake
from tests.devices.watched import marked, marked_forks, reported, reported_forks

pytestmark = pytest.mark.gpu

PRELUDE = "from rawguard.runtime.devices import *\n"


def run(*words, status=0, **settings):
    path = os.pathsep.join(filter(None, [str(Path(rawguard.__file__).parents[1]), os.getenv("PYTHONPATH")]))
    result = subprocess.run(
        [str(word) for word in words],
        env={**os.environ, "PYTHONPATH": path, **settings},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def python(code, **settings):
    return run(sys.executable, "-c", PRELUDE + textwrap.dedent(code), **settings)


@pytest.fixture
def watch(tmp_path):
    def run_script(source, *flags, status=0, **settings):
        source = textwrap.dedent(source)
        (tmp_path / "script.py").write_text(source)
        command = [sys.executable, "-m", "rawguard", "run", *flags, tmp_path / "script.py"]
        return source, run(*command, status=status, **settings).stderr

    return run_script


def test_counting_leaves_the_process_safe_to_fork():
    python("""
        import os
        count = device_count()
        assert count > 0 and is_fork_safe() and active_contexts() == []
        if not os.fork():
            set_device(0)
            os._exit(active_contexts() != [0])
        assert os.wait()[1] == 0
        assert require_device() == count and get_device() == 0
        assert not is_fork_safe() and active_contexts() == []
        if not os.fork():
            try:
                set_device(0)
            except RuntimeError as error:
                os._exit("spawn" not in str(error) or device_count() != count)
            os._exit(2)
        assert os.wait()[1] == 0
    """)


def test_visible_devices_are_read_as_the_driver_reads_them():
    python("""
        import ctypes, os, warnings
        from rawguard.runtime.devices.nvml import gpu_uuids
        warnings.simplefilter("ignore")
        uuid = gpu_uuids()[0]
        settings = ["", "0", "0,0", "0,-1,0", "99,0", " 0", "+0", "0x", "0,", ",0", "none", "GPU-", uuid]
        settings += [uuid[:9], uuid.upper(), f"{uuid},{uuid[:9]}", f"{uuid},0", f"0,{uuid}", f"GPU-zz,{uuid}"]
        settings += [uuid + "x", uuid[:9] + "z", "GPU-" + uuid[4:].replace("-", ""), "4294967296"]
        for os.environ["CUDA_VISIBLE_DEVICES"] in settings:
            if not os.fork():
                predicted, count, cuda = device_count(), ctypes.c_int(), ctypes.CDLL("libcuda.so.1")
                safe = is_fork_safe()
                cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
                os._exit(predicted != count.value or not safe)
        assert not any(os.wait()[1] for _ in settings)
    """)


def test_pytorch_and_cupy_work_inside_a_guard_and_after_it():
    python("""
        import concurrent.futures, cupy, torch
        last = device_count() - 1

        def work():
            tensor, array = torch.arange(4, device="cuda") * 2, cupy.arange(4) * 2
            assert tensor.sum().item() == array.sum().item() == 12
            assert tensor.get_device() == array.device.id == get_device()
            return tensor, array

        def guarded_then_not():
            with DeviceGuard(last):
                tensor, array = work()
            assert tensor.get_device() == last
            cupy.arange(4) * 2  # A cached kernel needs a bound context.
            for each in (tensor, array, tensor.to_sparse()):
                with DeviceGuard(each):
                    assert get_device() == torch.cuda.current_device() == last

        with no_new_contexts(allow=[last]), DeviceGuard(last):
            work()
        assert active_contexts() == [last]
        guarded_then_not()
        concurrent.futures.ThreadPoolExecutor().submit(guarded_then_not).result()

        # The private calls that keep PyTorch in step, which one GPU never needs.
        from rawguard.runtime.devices import libraries
        libraries.move_torch(last)
        assert libraries.torch_device() == libraries.cupy_device() == last
        assert torch.cuda._maybe_exchange_device(last) == last

        graph, x = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
        with torch.cuda.graph(graph), DeviceGuard(x):
            x += 1
        graph.replay()
        assert x.item() == 1
    """)


def test_a_users_context_and_a_reset():
    python("""
        import ctypes
        cuda, own, bound = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        allocate = lambda: cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8))
        assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(own), 0, 0) == 0
        with DeviceGuard(0):
            assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0 and allocate() != 0
            assert get_device() == 0 and active_contexts() == []
            with DeviceGuard(0):
                assert allocate() == 0
                cuda.cuDevicePrimaryCtxReset_v2(0)
        cuda.cuCtxGetCurrent(ctypes.byref(bound))
        assert bound.value == own.value and allocate() == 0 and active_contexts() == []
    """)


def test_the_header_with_the_real_runtime(tmp_path):
    (tmp_path / "main.cu").write_text("""
        #include <rawguard/device.h>
        #include <cassert>
        __global__ void fill(int* out) { *out = 7; }
        void work(int expected) {
          int *memory, value = 0, device = -1;
          assert(cudaMalloc(&memory, sizeof value) == cudaSuccess);
          fill<<<1, 1>>>(memory);
          assert(cudaMemcpy(&value, memory, sizeof value, cudaMemcpyDeviceToHost) == cudaSuccess);
          assert(value == 7);
          assert(cudaGetDevice(&device) == cudaSuccess && device == expected);
        }
        int main() {
          const int count = rawguard::device_count();
          int device = -1;
          assert(count > 0 && rawguard::detail::running_count() == 0);
          assert(rawguard::GetDevice(&device) == cudaSuccess && device == 0);
          assert(rawguard::RestoreDevice(0) == cudaSuccess && !rawguard::HasPrimaryContext(0));
          assert(rawguard::SetDevice(count) == cudaErrorInvalidDevice);
          for (int round = 0; round < 2; ++round) {
            rawguard::DeviceGuard guard(count - 1);
            assert(rawguard::HasPrimaryContext(count - 1));
            work(count - 1);
            assert(cudaDeviceReset() == cudaSuccess);
          }
          assert(!rawguard::HasPrimaryContext(0));
          work(0);
          static rawguard::DeviceGuard until_exit(0);
        }
    """)
    fake.build(
        ["nvcc", "-arch=native", "-I", rawguard.get_include(), tmp_path / "main.cu", "-o", tmp_path / "a"]
    )
    assert run(tmp_path / "a").stderr == ""


def test_doctor():
    output = run(sys.executable, "-m", "rawguard", "doctor").stdout
    assert all(words in output for words in ("device 0", "MiB, sm_", "works", "can name lines")), output


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch.cuda.is_available()\nx = torch.ones(2)\nx.cuda()  # context 0\nx.cuda()",
        "import cupy\ncupy.cuda.runtime.getDevice()\ncupy.ones(2)  # context 0\ncupy.ones(2)",
        """
        import threading, torch
        torch.cuda.init()
        first = [lambda: torch.ones(1, device="cuda")] + [lambda: torch.cuda.set_device(0)] * 3  # context 0
        threads = [threading.Thread(target=function) for function in first]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
        """
        import multiprocessing
        def child():
            import cupy
            cupy.ones(2)  # context 0
        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start(), process.join()
        """,
        """
        import torch
        x = torch.ones(2, device="cuda")  # context 0
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            (x + 1).sum().item()
        assert any(event.device_type.name == "CUDA" for event in profile.events())
        """,
        """
        import torch
        torch.ones(2, device="cuda")  # context 0
        loader = torch.utils.data.DataLoader(
            range(8), num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )
        assert sum(batch.cuda().item() for batch in loader) == 28
        """,
    ],
    ids=["torch", "cupy", "threads", "spawn", "profiler", "data loader"],
)
def test_run_names_the_line(watch, source):
    source, stderr = watch(source)
    assert reported(stderr) == marked(source), stderr


def test_run_lets_the_script_hide_the_gpus(watch):
    _, stderr = watch("""
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import ctypes
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 100
    """)
    assert stderr == ""


def test_run_reports_a_stray_context(watch):
    source, stderr = watch("import cupy\ncupy.ones(2)  # stray 0", "--allow-device=1", status=1)
    assert reported(stderr) == marked(source), stderr


def test_run_reports_each_library_in_a_forked_child(watch):
    source, stderr = watch(
        """
        import multiprocessing, cupy, torch
        x = torch.ones(2, device="cuda")
        y = cupy.ones(2)
        for work in (
            lambda: torch.ones(2).cuda(),  # in vain
            lambda: x.cpu(),  # in vain
            lambda: y + 1,  # in vain
            lambda: (torch.manual_seed(0), torch.ones(2) + 1),
        ):
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start(), child.join()
        """,
        status=1,
    )
    assert reported_forks(stderr) == marked_forks(source), stderr
