"""The checks of each launch, on a simulated machine with several GPUs and on one GPU shown as two."""

import json
import re
import textwrap

import pytest

from tests.devices import fake

START = "from launching import *\nuse(0)\nhere, there = memory(0), memory(1)\n"
TORCH = """\
import ctypes
ctypes.CDLL("libtorch_cuda.so")
owned = []
_lazy_call = lambda function: function()
memory_snapshot = lambda: [{"address": address, "total_size": 4096} for address in owned]
"""


@pytest.fixture(params=["several", "--second-gpu"])
def flags(request):
    return ["--second-gpu"] * (request.param != "several")


@pytest.fixture
def check(project):
    """Run a script, and hold its faults to its comments, which give a rule and words of the message."""
    project.write("site-packages/torch/cuda.py", TORCH)
    project.write(
        "site-packages/torch/__init__.py",
        "import types\nbackends = types.SimpleNamespace(cuda=types.SimpleNamespace(is_built=lambda: False))",
    )

    def run(source, *flags, **settings):
        project.write("main.py", START + textwrap.dedent(source))
        marks = [re.search(r"# (\S+): (.*)", line) for line in project.read("main.py").splitlines()]
        expected = [(number, *mark.groups()) for number, mark in enumerate(marks, 1) if mark]
        words = ("--select=device", "--format=json", *flags, "main.py")
        result = project.run(*words, status=int(bool(expected)), **settings)
        found = json.loads(result.stdout)
        assert [(row["line"], row["rule"]) for row in found] == [row[:2] for row in expected], result.stderr
        for row, (*_, words) in zip(found, expected, strict=True):
            assert words in row["message"]
        return result

    return run


@pytest.mark.slow
def test_pointers_to_a_device_with_no_peer_access(check, flags):
    check(
        """
        launch(here, 1.0, here + 8, 0, 5, 1 << 40, id(launch))
        launch(here, 1.0, there + 8)  # wrong-device: on device 0, but argument 3 points to device 1
        launch(here, there, library=True)  # wrong-device: argument 2
        launch(1.0, here, there, packed=True)  # wrong-device: argument 3
        launch(there, cluster=2)  # wrong-device: argument 1
        launch(memory(1, managed=True))
        launch([here, there]), launch([there, there], here), launch([0, 7]), launch()
        launch(1.0, [0, there])  # wrong-device: all its pointers lead to device 1
        use(1)
        launch(there)
        launch(here)  # wrong-device: on device 1, but argument 1 points to device 0
        """,
        *flags,
    )


def test_with_peer_access_only_a_launch_that_is_all_elsewhere_is_a_fault(check):
    check(
        """
        launch(here, there), launch(there, [0, here])
        launch(there, there)  # wrong-device: all its pointers lead to device 1
        launch(memory(2), [0, memory(2)])  # wrong-device: all its pointers lead to device 2
        """,
        FAKE_PEERS=1,
    )


def test_an_address_or_a_handle_that_is_reused_is_asked_about_again(check, flags):
    check(
        """
        launch(first := memory(0), handle=(handle := kernel("old", 0)))
        cuda.cuMemFree_v2(c_void_p(first))
        assert memory(1) == first
        launch(first)  # wrong-device: argument 1
        cuda.fakeReload(handle, kernel("new", 1.0, 0))
        launch(1.0, there, handle=handle)  # wrong-device: argument 2
        """,
        *flags,
    )


def test_a_stream_of_another_device(check, flags):
    check(
        """
        launch(here, on=stream(0)), launch(here, on=1), launch(here, on=2)
        launch(here, on=stream(1))  # wrong-device: with device 0 current, on a stream of device 1
        launch(there, on=stream(1), library=True)
        launch(here, on=stream(1), library=True)  # wrong-device: on device 1, but argument 1
        use(1)
        launch(there, on=stream(1))
        launch(there, on=stream(0), cluster=2)  # wrong-device: on a stream of device 0
        """,
        *flags,
    )


def test_the_default_stream_while_another_is_current(check, flags):
    check(
        """
        import torch.cuda
        torch.cuda.owned += [here, there]
        launch(here)
        set_current_streams(side := stream(0), None)
        launch(here, on=side), launch(here, on=stream(0))
        launch(here + 8)  # default-stream: default stream of device 0
        launch([0, here], on=2)  # default-stream: default stream of device 0
        launch(memory(0))
        use(1)
        launch(there)
        """,
        *flags,
    )


def test_an_attribute_that_was_set_only_on_the_other_device(check, flags):
    check(
        """
        once, each, by_name = kernel("once"), kernel("each"), kernel("by_name", library=True)
        for handle in (once, each):
            cuda.cuFuncSetAttribute(handle, SHARED, 100_000), cuda.cuFuncSetAttribute(handle, CLUSTERS, 1)
        cuda.cuKernelSetAttribute(SHARED, 60_000, by_name, 1)
        cuda.cuKernelSetAttribute(SHARED, 90_000, by_name, 0)
        launch(handle=once, shared=100_000, cluster=16)
        use(1)
        cuda.cuFuncSetAttribute(each, SHARED, 100_000), cuda.cuFuncSetAttribute(each, CLUSTERS, 1)
        launch(handle=each, shared=100_000, cluster=16), launch(handle=once, shared=48 << 10, cluster=8)
        launch(handle=once, shared=100_000)  # cached-device-state: 100000 bytes of shared memory
        launch(handle=once, cluster=16)  # cached-device-state: allowed only on device 0
        launch(handle=by_name, shared=60_000)
        launch(handle=by_name, shared=90_000)  # cached-device-state: allowed only on device 0
        """,
        *flags,
    )


def test_a_library_that_was_told_of_the_wrong_device_is_not_blamed(check):
    check(
        """
        static = ctypes.CDLL("libcupy_runtime.so")
        cuda.cuFuncSetAttribute(kernel("large"), SHARED, 60_000)
        use(1)
        assert ask(static.cudaGetDevice) == 0
        launch(here, there), launch(handle=(large := kernel("large")), shared=50_000)
        assert ask(cuda.cuFuncGetAttribute, SHARED, large) == 60_000
        assert ask(linked.cudaGetDevice) == 1
        launch(here, there)  # wrong-device: argument 1
        """,
        "--second-gpu",
    )


def test_mapped_memory_is_the_second_devices_while_only_that_has_access(check):
    check(
        """
        first, second = (ask(cuda.cuMemAddressReserve, c_void_p(4096), kind=c_void_p) for _ in range(2))
        grant = lambda at, device: cuda.cuMemSetAccess(c_void_p(at), 8, (c_int * 3)(1, device, 3), 1)
        assert grant(first, 1) == grant(second, 1) == grant(second, 0) == 0
        launch(first + 64)  # wrong-device: points to device 1
        launch(second)
        cuda.cuMemAddressFree(c_void_p(first))
        launch(first)
        """,
        "--second-gpu",
    )


def test_a_report_names_the_kernel_both_lines_and_the_cure_once(project):
    project.write(
        "ops.py",
        """\
        from launching import *
        def scale(x, name):
            launch(x, name=name)
        """,
    )
    project.write(
        "test_it.py",
        """\
        import ops
        def test_it():
            ops.use(0)
            for name in ["_ZN3ops5scaleIfEEvPT_", "_ZN3ops5scaleIdEEvPT_", "shift"] * 2:
                ops.scale(ops.memory(1), name)
        def test_clean():
            ops.scale(ops.memory(0), "shift")
        """,
    )
    result = project.run("--select=device", "--format=json", "--output-file=out", "pytest", status=1)
    assert "1 failed, 1 passed" in result.stdout
    first, second = json.loads(project.read("out"))
    assert (
        first["message"].startswith("kernel ops::scale<float> is") and "kernel shift is" in second["message"]
    )
    assert (first["path"], first["line"]) == ("ops.py", 3) and "CUDAGuard" in first["help"]
    assert re.search(r"launched at: \S+launching.py:\d+\n.*called from: \S+test_it.py:5\n", result.stdout)


def test_a_thread_that_runs_no_python_is_given_the_main_threads_line(check, project, flags):
    project.write(
        "backward.c",
        "int cuCtxSetCurrent(void *), cuLaunchKernelEx(void *, void *, void *, void *);\n"
        "void work(void **j) { cuCtxSetCurrent(j[0]); cuLaunchKernelEx((long[8]){0}, j[1], j + 2, 0); }",
    )
    library = project.folder / "backward.so"
    fake.build(
        [
            "gcc",
            "-shared",
            "-fPIC",
            library.with_suffix(".c"),
            "-o",
            library,
            "-L",
            fake.machine().libraries,
            "-l:libcuda.so.1",
        ]
    )
    check(
        """
        libc, thread, pointer = ctypes.CDLL(None), c_void_p(), c_void_p(there)
        context = ask(cuda.cuCtxGetCurrent, kind=c_void_p)
        job = (c_void_p * 3)(context, kernel("k", 0), ctypes.addressof(pointer))
        work = ctypes.CDLL("./backward.so").work
        start, join = libc.pthread_create, libc.pthread_join
        start(byref(thread), None, work, job), join(thread, None)  # wrong-device: k of backward.so
        """,
        *flags,
    )


def test_raise_stops_after_the_faulty_launch(project):
    project.write("main.py", START + "launch(there)\nprint('went on')")
    result = project.run("--raise", "--select=wrong-device", "main.py", status=1)
    assert not result.stdout and 'main.py", line 4, in <module>' in result.stderr


def test_under_elsewhere_a_misplaced_kernel_runs_alone(project):
    project.write("site-packages/side/cuda.py", TORCH)
    project.write(
        "main.py",
        START
        + textwrap.dedent("""
        import sys, side.cuda
        from rawguard.watch.session import imports
        sys.modules["torch.cuda"] = side.cuda
        [callback(side.cuda) for callback in imports._waiting["torch.cuda"]]
        set_current_streams(*(streams := [stream(0), stream(1)]))
        for data in (here, there):
            launch(data, on=streams[0])
            print([cuda.fakeWaits(c_void_p(each)) for each in streams])
        """),
    )
    assert project.run("--elsewhere", "--select=device", "main.py", status=1).stdout == "[0, 0]\n[2, 1]\n"


@pytest.mark.parametrize(
    ("settings", "why"),
    [({"CC": "no-such-cc"}, "CC=no-such-cc was not found"), ({"RAWGUARD_CUPTI": ""}, "CUPTI is turned off")],
)
def test_a_run_that_uses_cuda_and_cannot_check_launches_fails(project, settings, why):
    project.write("child.py", START + "launch(there)")
    project.write("main.py", "import child, subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])")
    project.write("test_it.py", "def test_it(): import child")
    project.run("--write-baseline=b.json", "main.py")
    accepted = project.read("b.json")
    settings |= {"RAWGUARD_CACHE_DIR": project.folder / "empty"}

    result = project.run("--write-baseline=b.json", "main.py", status=2, **settings)
    assert f"error: launches are not checked: {why}" in result.stderr and "--ignore" in result.stderr
    assert project.read("b.json") == accepted and "wrong-device" in accepted
    assert why in project.python("-m", "pytest", "--rawguard", status=2, **settings).stdout
    block = "from rawguard.testing import watch\nwith watch(): import child"
    assert (
        f"RuntimeError: launches are not checked: {why}"
        in project.python("-c", block, status=1, **settings).stderr
    )

    project.run("--ignore=cached-device-state,default-stream,wrong-device", "main.py", **settings)
    project.run("-c", "import child, library; library.overlap()", status=1, **settings)
    assert project.run("-c", "import launching; launching.cuda.cuInit(0)", **settings).stderr == ""


PROFILER = """\
from simulated import *
started = []
def _prepare_profiler():
    if not started:  # It subscribes once, and for good.
        cupti = ctypes.CDLL("libcupti.so.12")
        started.append(cupti.cuptiSubscribe(byref(c_void_p()), runtime.fakeLaunch, None))
    assert started == [0]
def _disable_profiler(): pass
"""


@pytest.fixture
def profiled(project):
    project.write("site-packages/torch/__init__.py", "")
    project.write("site-packages/torch/autograd/profiler.py", PROFILER)
    return (
        "from torch.autograd import profiler\n"
        "for _ in range(2): profiler._prepare_profiler(), launch(there), profiler._disable_profiler()\n"
    )


def test_checks_resume_after_pytorchs_profiler(project, profiled):
    project.write("main.py", START + profiled + "launch(there)")
    result = project.run("--select=device", "main.py", status=1)
    assert "main.py:6:1: wrong-device" in result.stderr and result.stderr.endswith("1 fault\n")

    project.run("--select=device", "--write-baseline=b.json", "main.py")
    project.write("main.py", START + profiled + "launch(here)")
    result = project.run("--select=device", "--write-baseline=b.json", "main.py")
    assert "main.py:5: note: launches were not checked while PyTorch's profiler ran" in result.stderr
    assert "wrong-device" in project.read("b.json")


@pytest.mark.parametrize(
    ("rest", "why"),
    [("", "all ran under PyTorch's profiler"), ("launch(here), profiler._prepare_profiler()", "taken by")],
)
def test_a_run_fails_if_the_profiler_has_every_launch_or_never_stops(project, profiled, rest, why):
    project.write("main.py", START + profiled + rest)
    assert why in project.run("--select=device", "main.py", status=2).stderr


def test_a_child_that_uses_cuda_must_not_outlive_the_program(project):
    project.write("child.py", START + "print(flush=True), input()")
    project.write(
        "main.py",
        """\
        import subprocess, sys
        child = subprocess.Popen([sys.executable, "child.py"], stdin=-1, stdout=-1, stderr=-3)
        child.stdout.readline()
        if sys.argv[1:]: child.communicate(b"\\n")
        """,
    )
    assert "has outlived the program" in project.run("main.py", status=2).stderr
    project.run("main.py", "wait")


def test_with_no_driver_a_cuda_build_of_pytorch_is_told_so(project):
    project.write("torch.py", "class version: cuda = '13.0'")
    result = project.run("--select=device", "-c", "import torch", LD_LIBRARY_PATH=None)
    assert result.stderr.count("there is no NVIDIA driver") == 1
