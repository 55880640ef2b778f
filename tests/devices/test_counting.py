"""The table of cases, in Python and C++, on a simulated machine."""

import ctypes
import random
import sys
from pathlib import Path

import pytest

# Prints the same lines as report.cpp, but for the last.
REPORT = """
import ctypes
from rawguard.runtime import (
    CudaUnavailableError, DeviceGuard, device_count, exchange_device, get_device, require_device,
    restore_device, set_device,
)

def error_of(function, *arguments):
    try:
        function(*arguments)
    except CudaUnavailableError as error:
        return str(error)
    return "works"

print(device_count(), device_count(), sep="\\n")
try:
    started = ctypes.CDLL("libcuda.so.1").fakeStarted()
except OSError:
    started = False
print("started" if started else "not started")
error = error_of(require_device)
print(error, error_of(exchange_device, 0), error_of(DeviceGuard(0).__enter__), sep="\\n")
assert {error_of(get_device), error_of(set_device, 0), error_of(restore_device, 0)} == {error}
print(device_count())
"""

# The settings, the status, whether there is a warning, and what the error must say.
FAILURES = {
    "no GPU": ({"FAKE_GPUS": 0}, 100, False, ["no GPU was found", "nvidia-smi"]),
    "hidden": ({"CUDA_VISIBLE_DEVICES": ""}, 100, False, ["no GPU is visible", "CUDA_VISIBLE_DEVICES=''"]),
    "no driver": ({"LD_LIBRARY_PATH": None}, 35, False, ["no NVIDIA driver is installed", "Install"]),
    "too old": ({"FAKE_DRIVER_VERSION": 10020}, 35, True, ["too old", "CUDA 10.2", "Update"]),
    "stub": ({"FAKE_STUB": 1}, 34, True, ["stub", "LD_LIBRARY_PATH"]),
    "mismatch": ({"FAKE_INIT_ERROR": 803, "FAKE_NVML_ERROR": 18}, 803, True, ["mismatch", "Reboot"]),
    "compat": ({"FAKE_INIT_ERROR": 804, "FAKE_KERNEL_MODULE": "535.1"}, 804, True, ["forward", "'compat'"]),
    "not ready": (
        {"FAKE_INIT_ERROR": 802, "FAKE_FABRIC_STATE": 2},
        802,
        True,
        ["not ready", "fabricmanager"],
    ),
    "no MPS": ({"FAKE_INIT_ERROR": 805, "FAKE_NVML_ERROR": 9}, 805, True, ["MPS daemon", "mps-control"]),
    "MPS is full": ({"FAKE_INIT_ERROR": 808, "FAKE_NVML_ERROR": 9}, 808, True, ["more clients", "fewer"]),
    "no memory": ({"FAKE_INIT_ERROR": 2, "FAKE_NVML_ERROR": 9}, 2, True, ["out of memory", "ulimit"]),
    "duplicate": ({"CUDA_VISIBLE_DEVICES": "1,1"}, 101, True, ["twice", "once"]),
    "unknown": ({"FAKE_INIT_ERROR": 999, "FAKE_NVML_ERROR": 9}, 999, True, ["error 999", "nvidia-smi"]),
}


@pytest.fixture(scope="module")
def commands(machine, tmp_path_factory):
    program = machine.compile(
        Path(__file__).with_name("report.cpp"), output=tmp_path_factory.mktemp("cpp") / "a"
    )
    return {"python": [sys.executable, "-W", "always", "-c", REPORT], "c++": [program]}


@pytest.fixture(params=["python", "c++"])
def report(request, machine, commands):
    return lambda **settings: machine.run(commands[request.param], **settings)


def skip_if_a_real_driver_would_be_found(settings):
    if "LD_LIBRARY_PATH" in settings:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return
        pytest.skip("this machine has a driver")


def test_all_good_is_counted_without_starting_cuda(report):
    result = report()
    assert result.stdout.splitlines()[:7] == ["4", "4", "not started", "works", "works", "works", "4"]
    assert result.stderr == ""


@pytest.mark.parametrize("doubt", [{"FAKE_NVML_ERROR": 9}, {"FAKE_MIG": 1}, {"FAKE_KERNEL_MODULE": "535.1"}])
def test_the_driver_counts_where_nvml_cannot(report, doubt):
    assert report(**doubt).stdout.splitlines()[:4] == ["4", "4", "started", "works"]


def test_the_driver_counts_under_mps(report, tmp_path):
    assert report(CUDA_MPS_PIPE_DIRECTORY=tmp_path).stdout.splitlines()[2] == "not started"
    (tmp_path / "control").touch()
    assert report(CUDA_MPS_PIPE_DIRECTORY=tmp_path).stdout.splitlines()[2] == "started"


@pytest.mark.parametrize("case", FAILURES)
def test_each_failure_reads_the_same_in_both_languages(machine, commands, case):
    settings, status, warns, words = FAILURES[case]
    skip_if_a_real_driver_would_be_found(settings)
    python, cpp = (machine.run(command, **settings) for command in commands.values())
    message = python.stdout.splitlines()[3]
    assert all(word in message for word in words), message
    expected = ["0", "0", "not started", message, message, message, "0"]
    assert python.stdout.splitlines() == expected
    assert cpp.stdout.splitlines() == [*expected, f"{status} {status} {status} {status} 0"]
    for result in (python, cpp):
        assert result.stderr.count(message) == warns
        assert bool(result.stderr) == warns


@pytest.mark.parametrize("case", FAILURES)
def test_doctor_explains_each_failure(machine, case):
    settings, _, warns, words = FAILURES[case]
    skip_if_a_real_driver_would_be_found(settings)
    output = machine.run([sys.executable, "-m", "rawguard", "doctor"], status=1, **settings).stdout
    assert all(word in output for word in [*words, "0, with a warning" if warns else "0, silently"]), output


def test_doctor_lists_the_devices_and_creates_no_context(check):
    output = check(
        "from rawguard.cli import main; assert main(['doctor']) == 0; assert contexts() == []",
        CUDA_VISIBLE_DEVICES="2,3",
    ).stdout
    assert output.count("Fake GPU, 16384 MiB, sm_90") == 2
    assert all(
        words in output for words in ("'2,3'", "CUDA up to 12.8", "4 GPUs", "2, and the process stays")
    )


def test_a_failure_that_nvml_cannot_see_counts_once_it_is_known(report):
    result = report(FAKE_INIT_ERROR=999)
    lines = result.stdout.splitlines()
    assert (lines[0], lines[6]) == ("4", "0")
    assert "error 999" in lines[3] and "error 999" in result.stderr


def test_a_damaged_driver_is_not_taken_for_an_absent_one(report, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("cut short")
    result = report(LD_LIBRARY_PATH=tmp_path)
    assert result.stdout.startswith("0\n") and result.stderr.count("cannot be loaded") == 1


def test_address_sanitizer_is_named_with_its_cure(machine, commands):
    sanitizer = machine.run(["g++", "-print-file-name=libasan.so"]).stdout.strip()
    if not Path(sanitizer).is_absolute():
        pytest.skip("needs libasan")
    for command in commands.values():
        settings = {"LD_PRELOAD": sanitizer, "ASAN_OPTIONS": "detect_leaks=0"}
        result = machine.run(command, FAKE_INIT_ERROR=2, **settings)
        assert result.stdout.startswith("0\n0\n")
        assert "because AddressSanitizer" in result.stdout and "protect_shadow_gap=0" in result.stdout
        assert result.stderr.count("protect_shadow_gap=0") == 1
        settings["ASAN_OPTIONS"] += ":protect_shadow_gap=0"
        assert machine.run(command, **settings).stdout.startswith("4\n4\nnot started\nworks\n")


@pytest.mark.parametrize(
    ("setting", "count"),
    [
        ("2", 1),
        ("3,0,1", 3),
        ("0,2,-1,1", 2),
        ("0,9,1", 1),
        ("-1", 0),
        ("1gpu,2", 2),
        ("0, 1", 2),
        ("0,,1", 1),
        ("0,1,0", 0),
        ("0,x,0", 1),
        ("GPU-a12,GPU-a00f00d5", 2),
        ("GPU-a0", 0),
        ("GPU-A12F", 1),
        ("GPU-a01,GPU-ff,GPU-a00", 1),
    ],
)
def test_visible_devices(report, setting, count):
    lines = report(CUDA_VISIBLE_DEVICES=setting).stdout.splitlines()
    assert (lines[0], lines[2], lines[6]) == (str(count), "not started", str(count))


def test_random_visible_devices_agree_with_the_driver(check, machine, commands):
    entries = [
        "0",
        "1",
        "2",
        "3",
        "4",
        "-1",
        "+2",
        " 1",
        "03",
        "1x",
        "x",
        "",
        "GPU-a00",
        "GPU-a13f",
        "GPU-a1",
    ]
    rng = random.Random(3)
    settings = [",".join(rng.choices(entries, k=rng.randint(1, 4))) for _ in range(100)]
    counts = check(f"""
        import warnings
        warnings.simplefilter("ignore")

        def compare():
            predicted, count = device_count(), c_int()
            assert not cuda.fakeStarted()
            cuda.cuInit(0), cuda.cuDeviceGetCount(byref(count))
            assert predicted == count.value, os.environ["CUDA_VISIBLE_DEVICES"]
            print(predicted)

        device_count()
        for os.environ["CUDA_VISIBLE_DEVICES"] in {settings}:
            in_forked_child(compare)
    """).stdout.split()
    assert len(set(counts)) >= 4
    for setting, count in zip(settings, counts, strict=True):
        assert machine.run(commands["c++"], CUDA_VISIBLE_DEVICES=setting).stdout.split()[0] == count, setting


def test_the_count_is_cached_only_once_cuda_has_started(check):
    check("""
        assert device_count() == 4
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        assert device_count() == 2
        cuda.cuInit(0)
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        assert device_count() == require_device() == 2
    """)


def test_counting_does_not_raise_when_warnings_are_errors(check):
    result = check("assert device_count() == device_count() == 0", FAKE_STUB=1, PYTHONWARNINGS="error")
    assert result.stderr.count("stub") >= 1 and result.stderr.count("\n") == 1


def test_a_child_forked_after_counting_and_auditing_can_use_cuda(check):
    check("""
        with no_new_contexts(), DeviceGuard(None):
            assert (device_count(), active_contexts(), has_primary_context(1)) == (4, [], False)
        assert is_fork_safe()
        in_forked_child(lambda: set_device(1))
    """)


@pytest.mark.parametrize("start", ["cuda.cuInit(0)", "with DeviceGuard(1): pass"])
def test_a_child_forked_after_cuda_started_is_told_to_spawn(check, start):
    check(f"""
        {start}

        def child():
            assert device_count() == 4 and not is_fork_safe() and active_contexts() == []
            for call in (require_device, get_device, lambda: set_device(1), DeviceGuard(1).__enter__):
                assert "spawn" in raises(CudaUnavailableError, call)

        in_forked_child(child)
        assert not is_fork_safe()
    """)


def test_a_child_that_imports_rawguard_only_after_the_fork_is_told_to_spawn(machine):
    machine.python("""
        from simulated import *
        cuda.cuInit(0)

        def child():
            from rawguard.runtime import device_count, require_device
            assert device_count() == 4
            assert "spawn" in raises(RuntimeError, require_device)

        in_forked_child(child)
    """)


def test_importing_and_guarding_stay_light(machine):
    machine.python("""
        import sys
        before = set(sys.modules)
        from rawguard.runtime import DeviceGuard
        assert "libcuda" not in open("/proc/self/maps").read()
        with DeviceGuard(1):
            pass
        heavy = {"numpy", "torch", "cupy", "tree_sitter", "libcst", "typing", "re", "inspect", "dataclasses"}
        assert not heavy & (set(sys.modules) - before)
    """)


@pytest.mark.parametrize("is_started", [False, True])
def test_a_child_that_imports_the_wrappers_after_the_fork_knows_whether_cuda_had_started(machine, is_started):
    machine.python(f"""
        from simulated import *
        if {is_started}:
            cuda.cuInit(0)
        def child():
            from rawguard.runtime import is_fork_safe
            assert is_fork_safe() is not {is_started}
            assert cuda.fakeStarted() == {is_started}
        in_forked_child(child)
    """)
