"""device.h: its behaviour on a simulated machine, and the ways in which it gets built."""

import shutil
from pathlib import Path

import pytest

import rawguard
from tests.devices import fake

QUIET_SCENARIOS = (
    "naive_restore our_restore nesting own_context reset bad_index caching forking remembered_raw_call "
    "static_guard"
)

# As the linter's fixes leave it.
FIXED_CODE = """
struct Holder { rawguard::DeviceGuard guard{1}; };
int main() {
  int saved = -1, count = 0;
  cudaError_t status = rawguard::GetDevice(&saved);
  status = status == cudaSuccess ? ::rawguard::SetDevice(1) : status;
  if (rawguard::GetDeviceCount(&count) != cudaSuccess || rawguard::RestoreDevice(saved) != 0) return 1;
  if (cudaErrorInvalidDevice != rawguard::SetDevice(count)) return 2;
  Holder holder;
  return status || rawguard::HasPrimaryContext(0) || rawguard::ExchangeDevice(2) != 1;
}
"""
OURS, THEIRS = "#include <rawguard/device.h>\n", "#include <cuda_runtime.h>\n"


@pytest.mark.parametrize("scenario", QUIET_SCENARIOS.split())
def test_scenario(machine, scenarios, scenario):
    assert machine.run([scenarios, scenario], FAKE_GPUS=8).stderr == ""


@pytest.mark.parametrize("seed", range(4))
def test_random_sequences_over_threads_match_a_model(machine, scenarios, seed):
    assert machine.run([scenarios, "random_sequences", seed], FAKE_GPUS=8).stderr == ""


@pytest.mark.parametrize(
    ("scenario", "words"),
    [("out_of_order", "DeviceGuard(1) was left out of order: DeviceGuard(2)"), ("other_thread", "not open")],
)
def test_misuse_is_reported(machine, scenarios, scenario, words):
    (line,) = machine.run([scenarios, scenario]).stderr.splitlines()
    assert words in line


@pytest.fixture(scope="module")
def load_plugins(plugin, tmp_path_factory):
    """Python that loads two private copies of the plugin."""
    second = shutil.copy(plugin, tmp_path_factory.mktemp("plugins") / "second.so")
    return f"""
        a, b = ctypes.CDLL("{plugin}"), ctypes.CDLL("{second}")
        for plugin in (a, b):
            plugin.enter.restype, plugin.leave.argtypes = c_void_p, [c_void_p]
    """.rstrip(" ")


def test_guards_nest_across_libraries_and_python(check, load_plugins):
    result = check(f"""{load_plugins}
        outer = a.enter(1)
        with DeviceGuard(2):
            inner = b.enter(3)
            assert a.current() == b.current() == get_device() == 3
            b.leave(inner)
            assert a.current() == runtime.fakeLaunch() == 2
        assert b.current() == get_device() == 1
        a.leave(outer)
        assert b.current() == get_device() == 0 and contexts() == [1, 2, 3]
        with DeviceGuard(1):
            runtime.cudaSetDevice(2)
        assert a.current() == get_device() == runtime.fakeLaunch()
    """)
    assert result.stderr == ""


def test_libraries_share_the_order_of_guards(check, load_plugins):
    result = check(f"""{load_plugins}
        outer, inner = a.enter(1), b.enter(2)
        a.leave(outer), b.leave(inner)
        assert bound() is None
    """)
    assert result.stderr.count("out of order") == 1


def test_libraries_share_the_one_warning(check, load_plugins):
    result = check(f"{load_plugins}\n        assert a.count() == b.count() == 0", FAKE_STUB=1)
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("includes", "flags"),
    [
        (
            THEIRS + OURS,
            ["-I", fake.SOURCES / "include", "-std=c++20", "-Wpedantic", "-Wshadow", "-Wconversion"],
        ),
        (OURS + THEIRS, ["-I", fake.SOURCES / "include", "-fno-exceptions", "-fno-rtti"]),
        (OURS + f'#include "{fake.SOURCES}/include/cuda_runtime.h"\n', ["-std=c++11"]),
    ],
    ids=["after the runtime", "before the runtime", "runtime off the include path"],
)
def test_fixed_code_builds_and_runs(machine, tmp_path, includes, flags):
    (tmp_path / "fixed.cpp").write_text(includes + FIXED_CODE)
    machine.run([machine.compile(tmp_path / "fixed.cpp", *flags)])


@pytest.mark.slow
def test_nvcc_builds_it_without_warnings(machine, tmp_path):
    (tmp_path / "fixed.cu").write_text(OURS + FIXED_CODE)
    strict = ["-Werror", "all-warnings", "-Xcompiler", ",".join(fake.WARNINGS)]
    fake.build(
        ["nvcc", *strict, "-I", rawguard.get_include(), tmp_path / "fixed.cu", "-o", tmp_path / "fixed"]
    )
    machine.run([tmp_path / "fixed"])


def test_the_cmake_target_serves_every_header(machine, tmp_path):
    include = Path(rawguard.get_include())
    headers = "".join(f"#include <rawguard/{name}.h>\n" for name in ("device", "overlap", "signature"))
    (tmp_path / "main.cpp").write_text(headers + "int main() { return rawguard::device_count(); }\n")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user CXX)
        set(CMAKE_CXX_STANDARD 11)
        find_package(rawguard 999 CONFIG QUIET)
        if(rawguard_FOUND)
          message(FATAL_ERROR "accepted a version that is too old")
        endif()
        find_package(rawguard {rawguard.__version__} CONFIG REQUIRED)
        add_executable(user main.cpp)
        target_link_libraries(user PRIVATE rawguard::rawguard)
    """)
    fake.build(["cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={include.parent}"])
    fake.build(["cmake", "--build", tmp_path / "out"])
    machine.run([tmp_path / "out" / "user"], status=4)
