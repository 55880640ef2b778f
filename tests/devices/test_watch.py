"""The device group of `rawguard run`, on a simulated machine."""

import sys
import textwrap

import pytest

from tests.devices.watched import marked, marked_forks, reported, reported_forks

NAIVE_RESTORE = """
    from simulated import *
    def work():
        saved = runtime_device()
        runtime.cudaSetDevice(1)  # context 1
        runtime.cudaSetDevice(saved)  # stray 0
    work(), work()
    print("went on")
"""


@pytest.fixture
def watch(machine, tmp_path):
    """Run a script, check the reports against its marks if it should have lines, and return the process."""

    def run(source, *flags, lines=True, launcher=(), name="script.py", **options):
        source = textwrap.dedent(source)
        (tmp_path / name).write_text(source)
        expected = marked(source) if lines else [(None, *rest) for _, *rest in marked(source)]
        failed = any(fault for *_, fault in expected) or bool(marked_forks(source))
        command = [sys.executable, *launcher, "-m", "rawguard", "run", "--select", "device", *flags]
        result = machine.run([*command, tmp_path / name], status=int(failed), **options)
        assert sorted(reported(result.stderr), key=str) == sorted(expected, key=str), result.stderr
        assert reported_forks(result.stderr) == marked_forks(source), result.stderr
        return result

    return run


def test_a_context_outside_the_allowed_devices_is_a_fault(watch):
    result = watch(NAIVE_RESTORE, "--allow-device", "1", "--allow-device", "3", name="träin 模型.py")
    assert result.stdout == "went on\n"
    assert "träin 模型.py:6" in result.stderr and "\n    runtime.cudaSetDevice(saved)" in result.stderr
    assert "only device 1, 3" in result.stderr


def test_with_no_allowed_devices_contexts_are_only_listed(watch):
    watch(NAIVE_RESTORE.replace("stray", "context"))


def test_a_rank_is_allowed_its_own_device(watch):
    assert "rank 1" in watch(NAIVE_RESTORE, LOCAL_RANK=1).stderr
    watch(
        NAIVE_RESTORE.replace("stray", "context"), "--allow-device", "0", "--allow-device", "1", LOCAL_RANK=2
    )
    watch("from simulated import *; runtime.fakeLaunch()  # context 0", LOCAL_RANK=3, CUDA_VISIBLE_DEVICES=3)


@pytest.mark.slow
@pytest.mark.parametrize("ours_first", [False, True], ids=["torchrun -m rawguard", "rawguard -m torchrun"])
def test_under_the_real_torchrun(machine, tmp_path, ours_first):
    pytest.importorskip("torch")
    if sys.modules["torch"].version.cuda:
        pytest.skip("a CUDA build of PyTorch does not run on the fake driver")
    source = textwrap.dedent("""
        from simulated import *
        runtime.cudaSetDevice(int(os.environ["LOCAL_RANK"]))
        in_thread(lambda: runtime.fakeLaunch())
    """)
    (tmp_path / "train.py").write_text(source)
    ours = ["-m", "rawguard", "run", "--select", "device"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    torchrun += ["--monitor-interval=2"]
    launch = [*ours, *torchrun] if ours_first else [*torchrun, *ours]
    result = machine.run([sys.executable, *launch, tmp_path / "train.py"], status=1)
    assert sorted(reported(result.stderr)) == [(3, 0, False), (3, 1, False), (4, 0, True)], result.stderr


def test_the_line_is_the_users_whoever_created_the_context(watch):
    result = watch("""
        from simulated import *
        from rawguard.runtime import DeviceGuard
        create_context(3)  # context 3
        Torch.install().launch_on(2)  # context 2
        with DeviceGuard(1):  # context 1
            runtime.cudaDeviceReset()
            runtime.fakeLaunch()  # context 1
        in_thread(lambda: CuPy().launch())  # context 0
    """)
    assert result.stderr.count("simulated.py:") == 3 and "guard.py" not in result.stderr


def test_code_given_with_c_is_the_programs_own(machine):
    code = "from simulated import *\ncreate_context(1)"
    assert reported(machine.run([sys.executable, "-m", "rawguard", "run", "-c", code]).stderr) == [
        (2, 1, False)
    ]


def test_threads_that_hold_the_gil_while_they_wait_for_the_driver_do_not_deadlock(watch):
    watch(
        """
        from simulated import *
        holding = ctypes.PyDLL("libcudart.so.12")
        threads = [
            threading.Thread(target=lambda: runtime.cudaSetDevice(3)),  # context 3
            threading.Thread(target=lambda: holding.cudaSetDevice(1)),  # context 1
            threading.Thread(target=lambda: holding.cudaSetDevice(2)),  # context 2
        ]
        cuda.cuInit(0), [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
        FAKE_CREATION_MS=30,
    )


def test_a_thread_that_runs_no_python_has_no_line(watch):
    result = watch(
        """
        from simulated import *
        libc, thread = ctypes.CDLL(None), c_void_p()
        libc.pthread_create(byref(thread), None, runtime.fakeLaunch, None)  # context 0
        libc.pthread_join(thread, None)
        """,
        lines=False,
    )
    assert "runs no Python" in result.stderr and "the main thread was at" in result.stderr


def test_a_context_that_is_gone_before_it_is_seen_still_has_its_line(watch):
    result = watch("""
        from simulated import *
        in_thread(lambda: cuda.cuCtxDestroy_v2(c_void_p(create_context(1))))
    """)
    assert "script.py:3: a context was created" in result.stderr and "device is unknown" in result.stderr


def test_a_context_whose_device_is_unknown_does_not_pass_for_allowed(machine):
    code = "from simulated import *; in_thread(lambda: cuda.cuCtxDestroy_v2(c_void_p(create_context(1))))"
    command = [sys.executable, "-m", "rawguard", "run", "--allow-device=0", "-c", code]
    assert "error: <string>:1: a context was created" in machine.run(command, status=2).stderr


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_children_are_followed(watch, method):
    watch(
        f"""
        from simulated import *
        import multiprocessing
        def child():
            runtime.cudaSetDevice(2)  # stray 2
        if __name__ == "__main__":
            process = multiprocessing.get_context("{method}").Process(target=child)
            process.start(), process.join()
            runtime.cudaSetDevice(1)  # context 1
        """,
        "--allow-device=1",
    )


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"RAWGUARD_CUPTI": "/nowhere/libcupti.so"}, "CUPTI was not found"),
        ({"RAWGUARD_CUPTI": ""}, "CUPTI is turned off"),
        ({"FAKE_CUPTI_TAKEN": 1}, "CUPTI is taken"),
    ],
)
def test_without_cupti_contexts_are_listed_with_the_reason(watch, settings, why):
    source = f"{NAIVE_RESTORE}\n    os._exit(0)"
    assert watch(source, "--allow-device=1", lines=False, **settings).stderr.count(f"no line: {why}") == 2


@pytest.mark.parametrize(
    ("version", "package"), [(12080, "nvidia-cuda-cupti-cu12"), (13000, "nvidia-cuda-cupti")]
)
def test_the_cure_for_a_missing_cupti_names_the_drivers_package(machine, version, package):
    code = "from rawguard.runtime import cupti; cupti._candidates = lambda _: (); cupti.find()"
    result = machine.python(code, status=1, RAWGUARD_CUPTI=None, FAKE_DRIVER_VERSION=version)
    assert f"install {package}, or" in result.stderr


def test_cupti_is_found_in_a_wheel_first(machine, tmp_path):
    wheel = tmp_path / "nvidia" / "cuda_cupti" / "lib" / "libcupti.so.12"
    wheel.parent.mkdir(parents=True)
    wheel.write_bytes((machine.libraries / "libcupti.so.12").read_bytes())
    doctor = [sys.executable, "-m", "rawguard", "doctor"]
    assert str(wheel) in machine.run(doctor, cwd=tmp_path, RAWGUARD_CUPTI=None).stdout


def test_a_forked_child_is_a_fault_only_if_it_tries_cuda(watch):
    result = watch("""
        from simulated import *
        from rawguard.runtime import active_contexts, device_count, set_device
        early = runtime.cudaSetDevice
        runtime.fakeLaunch()  # context 0
        in_forked_child(lambda: (sum(range(9)), device_count(), active_contexts()))
        for _ in range(2):
            in_forked_child(lambda: early(1))  # in vain
        in_forked_child(lambda: print(ctypes.CDLL("libcuda.so.1").cuInit(0)))  # in vain
        in_forked_child(lambda: raises(RuntimeError, set_device, 1))  # in vain
    """)
    assert result.stdout == "3\n" and "'spawn'" in result.stderr and "script.py:8 after" in result.stderr


def test_cuda_python_in_a_forked_child(watch):
    pytest.importorskip("cuda.bindings")
    watch("""
        from simulated import in_forked_child, runtime
        from cuda.bindings import driver
        runtime.fakeLaunch()  # context 0
        in_forked_child(lambda: driver.cuDriverGetVersion())
        in_forked_child(lambda: driver.cuInit(0))  # in vain
    """)


def test_with_no_driver_there_is_nothing_to_say(watch):
    assert watch("print(1)", LD_LIBRARY_PATH=None).stderr == ""
