"""`--second-gpu` on a simulated machine: the mapping, the build, and each reason why it cannot work."""

import importlib.util
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rawguard
from tests.devices import fake
from tests.devices.watched import marked, reported

TABLE = Path(rawguard.__file__).parent / "watch/device/native/calls.def"
COUNT = "from rawguard.runtime import device_count; print(device_count())"


def second(project, source, *flags, **options):
    project.write("main.py", source)
    return project.run("--second-gpu", *flags, "main.py", **{"FAKE_GPUS": 1, **options})


def test_the_runtime_and_the_driver_show_two_devices(project):
    second(
        project,
        """\
        from launching import *
        import simulated
        active = lambda device: ask(lambda on: cuda.cuDevicePrimaryCtxGetState(device, byref(c_int()), on))
        assert ask(linked.cudaGetDeviceCount) == ask(cuda.cuDeviceGetCount) == 2
        assert ask(cuda.cuDeviceGet, 1) == 1 and ask(cuda.cuDeviceGetAttribute, 75, 1) == 9
        assert linked.cudaSetDevice(2) == cuda.cuDeviceGet(byref(c_int()), 2) == 101
        use(1)
        assert ask(linked.cudaGetDevice) == ask(cuda.cuCtxGetDevice) == 1 and (active(0), active(1)) == (0, 1)
        assert simulated.in_thread(lambda: ask(linked.cudaGetDevice)) == 0
        for device in (0, 1):
            pointer, attributes = c_void_p(memory(device)), (c_int * 8)()
            assert ask(cuda.cuPointerGetAttribute, 9, pointer) == device
            assert linked.cudaPointerGetAttributes(attributes, pointer) == 0 and attributes[1] == device
            assert ask(lambda found: cuda.cuStreamGetDevice(c_void_p(stream(device)), found)) == device
        assert linked.cudaMemcpyPeerAsync(pointer, 1, pointer, 0, 8, None) == 0
        assert linked.cudaGetDriverEntryPoint(b"cuDeviceGetAttribute", byref(found := c_void_p())) == 0
        assert ask(ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_int)(found.value), 75, 1) == 9
        own = simulated.create_context(1)
        assert ask(cuda.cuCtxGetDevice) == 1 and cuda.cuCtxDestroy_v2(c_void_p(own)) == 0
        before = simulated.bound()
        assert linked.cudaDeviceReset() == 0 and ask(linked.cudaGetDevice) == 1 and active(0)
        assert simulated.bound() != before
        simulated.in_forked_child(lambda: None)
        """,
    )


def test_a_green_context_belongs_to_the_device_that_it_was_made_on(project):
    second(
        project,
        """\
        from launching import *
        use(0)
        for device in (0, 1):
            for create in (cuda.cuGreenCtxCreate, linked.cudaGreenCtxCreate):
                green = c_void_p(ask(create, None, device, 1, kind=c_void_p))
                on = c_void_p(ask(cuda.cuGreenCtxStreamCreate, green, kind=c_void_p))
                assert ask(lambda found: cuda.cuStreamGetDevice(on, found)) == device
                assert ask(linked.cudaExecutionCtxGetDevice, green) == device
                assert cuda.cuGreenCtxDestroy(green) == 0
        """,
        "--select=overlap",
    )


def test_each_library_reaches_the_runtime_that_it_is_linked_to(project):
    project.write(
        "asks.c",
        "int cudaDeviceGetAttribute(int *, int, int);\n"
        "int version(void) { int found; return cudaDeviceGetAttribute(&found, 0, 1) ? -1 : found; }",
    )
    for major in (12, 13):
        linking = ("-L", fake.machine().libraries, f"-l:libcudart.so.{major}")
        source, library = project.folder / "asks.c", project.folder / f"{major}.so"
        fake.build(["gcc", "-shared", "-fPIC", source, "-o", library, *linking])
    source = "from ctypes import CDLL\nprint([CDLL(f'./{n}.so').version() for n in (12, 13, 12)])"
    assert second(project, source).stdout == "[12080, 13000, 12080]\n"


def test_the_second_primary_context_goes_with_its_last_release(project):
    second(
        project,
        """\
        from rawguard.runtime import active_contexts, driver, require_device
        require_device()
        assert driver.retain_primary(1) == driver.retain_primary(1)
        for expected in ([1], []):
            driver.release_primary(1)
            assert active_contexts() == expected
        assert driver.library().cuDevicePrimaryCtxRelease_v2(1) == 201
        """,
        "--select=overlap",
    )


def test_a_library_that_sees_one_device_keeps_working_on_it(project):
    source = """\
        from launching import *
        static = ctypes.CDLL("libcupy_runtime.so")
        assert ask(static.cudaGetDeviceCount) == 1 and static.cudaSetDevice(0) == static.fakeLaunch() == 0
        """
    second(project, source, FAKE_GPUS=4)


@pytest.mark.parametrize(
    "settings", [{}, {"FAKE_GPUS": 4}, {"FAKE_GPUS": 4, "CUDA_VISIBLE_DEVICES": "3,1,2"}]
)
def test_our_wrappers_see_two_devices_in_children_too_and_stay_safe_to_fork(project, settings):
    project.write(
        "count.cpp",
        "#include <rawguard/device.h>\nint main() { return rawguard::device_count(); }",
    )
    source = f"""\
        import os, subprocess, sys
        from rawguard.runtime import *
        assert device_count() == 2 and is_fork_safe()
        with DeviceGuard(1):
            assert get_device() == 1 and active_contexts() == [1]
        subprocess.run([sys.executable, "-c", "{COUNT}"])
        print(subprocess.call("{fake.machine().compile(project.folder / "count.cpp")}"))
        print(os.environ.get("CUDA_VISIBLE_DEVICES"))
        """
    first = settings.get("CUDA_VISIBLE_DEVICES", "0")[0] if settings else None
    assert second(project, source, **settings).stdout == f"2\n2\n{first}\n"


@pytest.mark.parametrize(("flags", "settings"), [(["--allow-device=1"], {}), ([], {"LOCAL_RANK": 1})])
def test_a_ranks_stray_context_is_found_with_one_gpu(project, flags, settings):
    source = "from launching import *\nuse(1)  # context 1\nuse(0)  # stray 0\n"
    assert reported(second(project, source, *flags, status=1, **settings).stderr) == marked(source)


def test_a_stray_context_on_the_second_device(project):
    source = "from launching import *\nuse(0)  # context 0\nuse(1)  # stray 1\n"
    assert reported(second(project, source, "--allow-device=0", status=1).stderr) == marked(source)


def header_folders():
    wheels = importlib.util.find_spec("nvidia")
    roots = [*map(Path, wheels.submodule_search_locations if wheels else ()), Path("/usr/local")]
    return [header.parent for root in roots for header in root.glob("cu*/include/cuda_runtime_api.h")]


@pytest.mark.parametrize("folder", header_folders(), ids=lambda folder: folder.parent.name)
def test_the_table_has_each_call_that_names_a_device_in_nvidias_headers(folder):
    rows = dict(re.findall(r"^(?:DRIVER|RUNTIME)\((\w+), (.*)", TABLE.read_text(), re.MULTILINE))
    names_device = re.compile(
        r"CUdevice \w+|int \*?(\w*[dD]evice(_arr)?)$|[mM]em(Location|AccessDesc|PoolProps)\b"
        r"|const CUmemAllocationProp|3DPeerParms|(MEM_ALLOC_NODE_PARAMS|MemAllocNodeParams) \*nodeParams"
    )
    # These answer with a device, and device 0 is a right answer.
    either_is_right = {"cudaChooseDevice", "cudaDeviceGetByPCIBusId", "cudaMemGetLocationInfo"}
    checked = 0
    for header in ("cuda.h", "cuda_runtime_api.h"):
        # The definitions that follow this line are older forms of the same names.
        text = re.split(
            r"\n#if defined\(__CUDA_API_VERSION_INTERNAL\)\n +#undef", (folder / header).read_text()
        )[0]
        text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        renamed = dict(re.findall(r"#\s*define (cu\w+) +(?:__\w+\()?(cu\w+)", text))
        for name, listed in re.findall(r"CUDA(?:RT)?API (\w+)\(([^;{]*)\);", text):
            places = {
                str(at) for at, each in enumerate(listed.split(",")) if names_device.search(each.strip())
            }
            if places and name not in either_is_right:
                row = rows[renamed.get(name, name)]
                assert set(re.findall(r"uses\[(\d)]", row)) == places or row.startswith(".by"), name
                checked += 1
    assert checked > 80


def test_the_events_are_cuptis_for_launches_attributes_and_releases(project):
    headers = [each / "cupti_driver_cbid.h" for each in header_folders()]
    header = next(filter(Path.exists, headers), None) or pytest.skip("needs CUPTI's headers")
    names = {int(number): name for name, number in re.findall(r"CBID_(\w+) += (\d+)", header.read_text())}
    code = "from rawguard.watch.device import launches; print(*(n for d, n in launches.start()[1] if d == 1))"
    launches = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
    assert {names[int(number)] for number in project.python("-c", code).stdout.split()} == {
        *(name + ending for name in launches for ending in ("", "_ptsz")),
        *("cuFuncSetAttribute", "cuKernelSetAttribute", "cuMemFree_v2", "cuModuleUnload", "cuLibraryUnload"),
    }


def test_devices_inside_structs_are_mapped_where_nvidias_headers_put_them(project):
    folder = next((each for each in header_folders() if (each / "crt").exists()), None) or pytest.skip(
        "needs nvcc"
    )
    project.write(
        "runtime.c",
        """\
        #include <cuda_runtime_api.h>
        #include <stdlib.h>
        #define CALL(name, ...) cudaError_t name(__VA_ARGS__)
        CALL(cudaRuntimeGetVersion, int *v) { *v = CUDART_VERSION; return 0; }
        CALL(cudaMemcpy3DPeer, const struct cudaMemcpy3DPeerParms *p) {
          return p->srcDevice + p->dstDevice + p->extent.depth; }
        CALL(cudaMemPoolCreate, cudaMemPool_t *pool, const struct cudaMemPoolProps *p) {
          return p->location.id; }
        CALL(cudaMemPoolSetAccess, cudaMemPool_t pool, const struct cudaMemAccessDesc *d, size_t n) {
          return d[0].location.id + 2 * d[1].location.id; }
        CALL(cudaMemAdvise, const void *p, size_t n, enum cudaMemoryAdvise a, struct cudaMemLocation l) {
          return l.id + l.type; }
        CALL(cudaGraphAddMemAllocNode, cudaGraphNode_t *n, cudaGraph_t g, const cudaGraphNode_t *d, size_t c,
             struct cudaMemAllocNodeParams *p) { p->bytesize = 9; return p->poolProps.location.id; }
        """,
    )
    project.write(
        "main.c",
        """\
        #include <assert.h>
        #include <cuda_runtime_api.h>
        int main(void) {
          struct cudaMemLocation second = {cudaMemLocationTypeDevice, 1};
          struct cudaMemLocation node = {cudaMemLocationTypeHostNuma, 1};
          struct cudaMemcpy3DPeerParms copy = {.srcDevice = 1, .dstDevice = 1, .extent.depth = 7};
          struct cudaMemAllocNodeParams allocation = {.poolProps.location = second};
          assert(cudaMemcpy3DPeer(&copy) == 7 && copy.dstDevice == 1);
          assert(cudaMemPoolCreate(0, &allocation.poolProps) == 0);
          assert(cudaMemPoolSetAccess(0, (struct cudaMemAccessDesc[]){{node}, {second}}, 2) == 1);
          assert(cudaMemAdvise(0, 0, 0, second) == 1);
          assert(cudaGraphAddMemAllocNode(0, 0, 0, 0, &allocation) == 0);
          assert(allocation.bytesize == 9 && allocation.poolProps.location.id == 1);
        }
        """,
    )
    if (
        "struct cudaMemLocation location);"
        not in re.search(r" cudaMemAdvise\(.*", (folder / "cuda_runtime_api.h").read_text())[0]
    ):
        pytest.skip("needs CUDA 13's headers")
    library, program = project.folder / "libcudart.so.13", project.folder / "main"
    fake.build(["gcc", "-I", folder, "-shared", "-fPIC", project.folder / "runtime.c", "-o", library])
    fake.build(["gcc", "-I", folder, project.folder / "main.c", library, "-o", program])
    second(project, f"import subprocess; subprocess.run('{program}', check=True)")


@pytest.mark.parametrize("flag", ["--second-gpu", "--elsewhere"])
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"LD_LIBRARY_PATH": None}, "needs an NVIDIA GPU: .*driver"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "needs an NVIDIA GPU: .*CUDA_VISIBLE_DEVICES"),
        ({"FAKE_DRIVER_VERSION": 11080}, "needs a driver for CUDA 12"),
        ({"PATH": "/nowhere", "CC": None}, "cannot work: there is no C compiler; install gcc"),
        ({"CC": "gcc -Dpass_on=."}, "cannot work: gcc could not build its native part: .*error"),
    ],
)
def test_what_is_missing_is_named_and_the_program_is_not_run(project, flag, settings, words):
    if "LD_LIBRARY_PATH" in settings and project.python("-c", COUNT, **settings).stdout != "0\n":
        pytest.skip("this machine has a driver")
    result = project.run(
        flag, "-c", "print('ran')", status=2, RAWGUARD_CACHE_DIR=project.folder / "new", **settings
    )
    assert re.search(f"error: {flag} {words}", result.stderr) and not result.stdout


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["--allow-device=1", "-c", "pass"], {}, "needs --second-gpu instead"),
        (["-c", "import launching; launching.use(1)"], {"RAWGUARD_CUPTI": ""}, "error: launches are not"),
        (["env", "-u", "LD_PRELOAD", sys.executable, "-c", "pass"], {}, "without the run's LD_PRELOAD"),
        (["--select=device", "-c", "import torch"], {}, "needs a CUDA build of PyTorch"),
    ],
)
def test_elsewhere_fails_where_it_could_find_nothing(project, words, settings, message):
    project.write(
        "torch.py", "__version__ = '2.9+cpu'\nclass backends:\n class cuda: is_built = lambda: False"
    )
    assert message in project.run("--elsewhere", *words, status=2, **settings).stderr


def test_elsewhere_fails_when_it_has_moved_nothing(project):
    assert "--elsewhere moved nothing" in project.run("--elsewhere", "-c", "pass", status=2).stderr


@pytest.mark.slow
def test_the_cache_is_safe_to_share_and_to_damage_and_needs_no_compiler_once_full(project):
    cache = project.folder / "cache"

    def count(_=None, **settings):
        return project.run("--second-gpu", "-c", COUNT, RAWGUARD_CACHE_DIR=cache, **settings).stdout

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(count, range(3))) == ["2\n"] * 3
    libraries = list((cache / "native").iterdir())
    assert len(libraries) == 2
    for library in libraries:
        library.write_bytes(library.read_bytes()[:5000])
    assert count() == count(CC="false") == "2\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a file/cache", "with space"])
def test_a_cache_that_cannot_serve_is_replaced_by_a_private_folder(project, name):
    project.write("a file", "")
    project.write("tmp/keep", "")
    settings = {"RAWGUARD_CACHE_DIR": project.folder / name, "TMPDIR": project.folder / "tmp"}
    assert project.run("--second-gpu", "-c", COUNT, **settings).stdout == "2\n"
    next((project.folder / "tmp").glob("rawguard-*")).chmod(0o777)
    assert "set RAWGUARD_CACHE_DIR" in project.run("--second-gpu", "-c", COUNT, status=2, **settings).stderr
