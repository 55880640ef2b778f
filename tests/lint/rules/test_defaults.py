"""Which of a rule's findings are reported with no options. `!` marks those, and `?` the hints."""

import re
import textwrap

import pytest

HINT = re.compile(r"(#|//) \?$", re.MULTILINE)
TRITON = """import torch, triton, triton.language as tl
@triton.jit
def _copy(source, target):
    at = tl.arange(0, 64)
    tl.store(target + at, tl.load(source + at))
"""


def assert_defaults(project, rule, files):
    files = {name: textwrap.dedent(code).lstrip("\n") for name, code in files.items()}
    named = project.assert_marked(rule, {name: HINT.sub(r"\1 !", code) for name, code in files.items()})
    hinted = {
        (name, number)
        for name, code in files.items()
        for number, line in enumerate(code.split("\n"), 1)
        if HINT.search(line)
    }
    assert {(each["path"], each["line"]) for each in named if each["severity"] == "hint"} == hinted
    shown = [each for each in project.findings() if each["rule"] == rule]
    assert shown == [each for each in named if each["severity"] != "hint"]
    for name in files:
        own = [
            each for each in named if name in (place["path"] for place in (each, *each.get("related", ())))
        ]
        assert project.findings("--select", rule, name) == own
    return shown


def with_triton(code):
    return TRITON + textwrap.dedent(code)


@pytest.fixture(autouse=True)
def root(project):
    project.write(".git/HEAD", "")


def test_an_index_is_harmless_if_it_only_serves_a_query_or_a_key(project):
    cpp = """
    int query() { int d, n; cudaGetDevice(&d); cudaDeviceGetAttribute(&n, kCount, (int)d); return n; }  // ?
    Plan* key() { int d = 0; CHECK(cudaGetDevice(&d)); if (d >= 16) return nullptr; return &plans[d]; }  // ?
    int field() { Info info; int d; cudaGetDevice(&d); info.device_id = d; return run(info); }  // ?
    void warned() { int d; cudaGetDevice(&d); if (!ask()) LIB_WARN("device %d", d); }  // ?
    void unused() { int d; cudaGetDevice(&d); }  // !
    int returned() { int d; cudaGetDevice(&d); int same = d; return same; }  // !
    void kept() { int d; cudaGetDevice(&d); last_ = d; }  // !
    void member() { cudaGetDevice(&saved_); if (saved_ != 1) work(); }  // !
    void selected() { int d; cudaGetDevice(&d); table[d] = 1; Scope::set_device(d); }  // !
    void unknown() { int d; cudaGetDevice(&d); start(d); }  // !
    """
    python = """
    import cupy
    from cuda.bindings import runtime
    def key(table): return table[cupy.cuda.runtime.getDevice()]  # ?
    def query():
        status, device = runtime.cudaGetDevice()  # ?
        return runtime.cudaGetDeviceProperties(device)
    def returned():
        status, device = runtime.cudaGetDevice()  # !
        return device
    def selected(): cupy.cuda.Device(cupy.cuda.runtime.getDevice()).synchronize()  # !
    """
    assert_defaults(project, "raw-get-device", {"a.cu": cpp, "a.py": python})


def test_a_new_thread_may_select_its_device(project):
    cpp = """
    void work(int gpu) { cudaSetDevice(gpu); }  // ?
    void visit(int n) { for (int i = 0; i < n; ++i) cudaSetDevice(i); }  // !
    void start(int n) {
      std::thread(work, 1).detach();
      std::thread(visit, n).detach();
      for (int i = 0; i < n; ++i) threads.emplace_back([=] { cudaSetDevice(i); });  // ?
      cudaSetDevice(n);  // !
    }
    """
    python = """
    import cupy, threading
    def work(gpu): cupy.cuda.Device(gpu).use()  # ?
    def start(): threading.Thread(target=work, args=(1,)).start()
    class Worker(threading.Thread):
        def run(self): cupy.cuda.Device(self.gpu).use()  # ?
    class Solver:
        def run(self): cupy.cuda.Device(self.gpu).use()  # !
    """
    assert_defaults(project, "raw-set-device", {"a.cu": cpp, "a.py": python})


def test_a_count_is_harmless_if_its_error_is_handled(project):
    cpp = """
    int tested() { int n; return cudaGetDeviceCount(&n) == cudaSuccess ? n : 0; }  // ?
    int checked() { int n; CHECK(cudaGetDeviceCount(&n)); return n; }  // ?
    int named() { int n; auto status = cudaGetDeviceCount(&n); if (status) return 0; return n; }  // ?
    #define gpuGetDeviceCount cudaGetDeviceCount  // ?
    int zeroed() { int n = 0; cudaGetDeviceCount(&n); return n; }  // ?
    int dropped() { int n; (void)cudaGetDeviceCount(&n); return n; }  // !
    int unread() { int n; auto status = cudaGetDeviceCount(&n); return n; }  // !
    """
    python = """
    from cuda.bindings import runtime
    from cupy.cuda.runtime import getDeviceCount
    def caught():
        try: return getDeviceCount()  # ?
        except RuntimeError: return 0
    def visits(): return [work(each) for each in range(getDeviceCount())]  # ?
    def probes(): return getDeviceCount() > 0  # !
    def tested():
        status, count = runtime.cudaGetDeviceCount()  # ?
        return 0 if status else count
    def unread():
        _, count = runtime.cudaGetDeviceCount()  # !
        return count
    """
    program = "int main() { int n; cudaGetDeviceCount(&n); }  // ?"
    assert_defaults(project, "raw-device-count", {"a.cu": cpp, "a.py": python, "examples/a.cu": program})


def test_a_device_block_matters_for_a_rank(project):
    code = """
    import cupy
    def one(self):
        with cupy.cuda.Device(self.local_rank): pass  # !
    def each(devices):
        for index in devices:
            with cupy.cuda.Device(index): pass  # ?
    """
    assert_defaults(project, "eager-restore", {"a.py": code})


@pytest.mark.parametrize("suffix", ["pyx", "pxd", "pxi"])
def test_raw_calls_in_cython(project, suffix):
    code = '''
    from cuda.bindings.cyruntime cimport cudaSetDevice, cudaGetDevice
    from cupy_backends.cuda.api cimport runtime
    cdef extern from "cuda_runtime.h" nogil:
        cudaError_t cudaGetDeviceCount(int* count)
    cpdef setDevice(int device):
        """Like cudaSetDevice(device)."""
        cdef int saved, n
        with nogil:
            status = cyruntime.cudaGetDevice(&saved)  # !
        if cudaGetDeviceCount(<int*>&n): return  # !
        runtime.setDevice(device)  # !
        self.setDevice(device)
        # cudaSetDevice(0)
        cudaSetDevice(saved)  # !
    '''
    name = f"a.{suffix}"
    findings = project.assert_marked("all", {name: code})
    assert [each["rule"] for each in findings] == [
        f"raw-{each}" for each in ("get-device", "device-count", *["set-device"] * 2)
    ]
    before = (project.root / name).read_text()
    assert project.fixed(name, before, "--unsafe-fixes", "--wrappers", "rawguard") == before
    project.run("check", "--write-baseline", "known.json")
    project.write(name, f"cudaSetDevice(0)  # rawguard: ignore[raw-set-device]\n{before}")
    assert project.findings("--baseline", "known.json") == []


@pytest.mark.parametrize(("selection", "mark"), [("", "?"), ("void pick(int d) { cudaSetDevice(d); }", "!")])
def test_kept_state_matters_if_a_second_device_can_fail(project, selection, mark):
    code = f"""
    #include <cuda_runtime.h>
    {selection}
    int sms(int d) {{ static int n = 0; if (!n) cudaDeviceGetAttribute(&n, kCount, d); return n; }}  // ?
    int room(int d) {{ static int n = 0; if (!n) cudaDeviceGetAttribute(&n, kMaxSharedMemoryPerBlockOptin, d); return n; }}  // !
    void* scratch() {{ static void* p; if (!p) cudaMalloc(&p, 8); return p; }}  // {mark}
    void* own() {{ thread_local void* p; if (!p) cudaMalloc(&p, 8); return p; }}  // ?
    void run(at::Tensor x) {{ static void* p; if (!p) cudaMalloc(&p, 8); }}  // !
    void allow() {{ static bool done = cudaFuncSetAttribute(kernel, kSize, 1); }}  // !
    """
    assert_defaults(project, "cached-device-state", {"a.cu": code})


def test_a_fixed_device_matters_where_the_right_one_is_at_hand(project):
    code = """
    import os, torch, torch.distributed as dist
    def arch(): return torch.cuda.get_device_capability(0)  # ?
    def tiles(x: torch.Tensor): return torch.cuda.get_device_capability(0)  # !
    def mixed(): return torch.cuda.get_device_name(0), torch.cuda.get_device_capability()  # !
    def room(): return torch.cuda.get_device_properties(0).shared_memory_per_block_optin  # !
    def given(x: torch.Tensor): return torch.cuda.IntTensor([1], device=x.device)
    def receive(n): return torch.zeros(n, device=f"cuda:{dist.get_rank()}")  # !
    def bind():
        rank = dist.get_rank()
        torch.cuda.set_device(rank)  # !
    def bind_locally(node): torch.cuda.set_device(dist.get_rank() % 8), torch.cuda.set_device(dist.get_rank(node))
    def beside(x: torch.Tensor):
        device = torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")))
        return x + torch.ones(1, device=device)  # !
    def alone(): return torch.ones(1, device=int(os.getenv("LOCAL_RANK", "0")))
    def asks(device): return torch.cuda.is_current_stream_capturing()  # ?
    def asks_there(device):
        with torch.cuda.device(device): return torch.cuda.get_device_capability()
    """
    assert_defaults(project, "hard-coded-device", {"a.py": code})


def test_cuda_on_import_matters_unless_it_chooses_a_backend(project):
    files = {
        "pkg/__init__.py": "import torch\nON = torch.cuda.is_available()  # !",
        "pkg/probe.py": "import torch\nON = torch.cuda.is_available()  # ?",
        "pkg/limits.py": "import torch\ndef name(): return torch.cuda.get_device_name()\nNAME = name()  # !",
        "pkg/follower.py": "from .limits import name\nNAME = name()  # ?",
        "pkg/quiet.py": "import torch\ndef name(): return torch.cuda.get_device_name()",
        "pkg/leader.py": "from .quiet import name\nNAME = name()  # !",
        "pkg/tried.py": "import cupy\ntry: cupy.zeros(1)  # ?\nexcept Exception: pass",
        "pkg/table.py": "import cupy\nTABLE = cupy.arange(3)  # ?",
    }
    assert_defaults(project, "import-time-cuda", files)
    project.write("pkg/ranks.py", "import cupy\ndef bind(n): cupy.cuda.Device(n).use()")
    assert {"pkg/table.py", "pkg/tried.py"} & {each["path"] for each in project.findings()} == {
        "pkg/table.py"
    }


def test_a_module_that_prints_and_is_never_imported_seems_a_script(project):
    start = "import torch\nx = torch.ones(1, device='cuda')"
    files = {
        "pkg/__init__.py": f"{start}  # !\nfrom . import banner\nprint(x)",
        "pkg/banner.py": f"{start}  # !\nprint(x)",
        "pkg/trial.py": f"{start}  # ?\nfor size in (1, 2):\n    print(x * size)",
        "pkg/starred.py": f"from other import *\n{start}  # ?\nprint(x)",
        "pkg/public.py": f"{start}  # !\nif x.is_sparse:\n    print('slow')",
    }
    assert_defaults(project, "import-time-cuda", files)


def test_a_dataclass_runs_its_post_init(project):
    code = """
    import dataclasses, threading, torch
    @dataclasses.dataclass
    class Plan:
        def __post_init__(self): self.scratch = torch.empty(1, device="cuda")
    def plan(): return Plan()  # !
    def start(rank):
        torch.cuda.set_device(rank)
        threading.Thread(target=plan).start()
    """
    assert_defaults(project, "thread-without-device", {"a.py": code})


def test_strides_matter_where_a_tensor_is_likely_to_have_them(project):
    code = with_triton("""
    from kernels import scale
    def plain(x: torch.Tensor): _copy[(1,)](x, torch.empty(64))  # ?
    def flat(n, x: torch.Tensor): _copy[(1,)](x.flatten(), torch.empty(64))  # !
    def weight(n, w: torch.Tensor): _copy[(1,)](w.reshape(-1), torch.empty(64))  # ?
    def vector(x: torch.Tensor): _copy[(1,)](x.T, torch.empty(64))  # ?
    def _inner(x): _copy[(1,)](x, torch.empty(64))  # !
    def turned(x: torch.Tensor): _inner(x.transpose(0, 1))
    class Copy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x): _copy[(1,)](x, torch.empty(64))  # !
        @staticmethod
        def backward(ctx, gradient): _copy[(1,)](gradient, torch.empty(64))  # !
    def _spread(gradient, eps): _copy[(1,)](torch.empty(64), eps)  # ?
    class Spread(torch.autograd.Function):
        @staticmethod
        def backward(ctx, *  # A comment may stand here.
                     gradients): _spread(*gradients, *ctx.saved_tensors)
    class Saved(torch.autograd.Function):
        @staticmethod
        def backward(ctx, gradient): _copy[(1,)](gradient.contiguous(), ctx.saved)
    class Loss(torch.autograd.Function):
        @staticmethod
        def backward(ctx, gradient): scale[(1,)](torch.empty(64), gradient)  # ?
    """)
    kernels = with_triton("""
    @triton.jit
    def scale(x, by): tl.store(x + tl.arange(0, 64), tl.load(by))
    """)
    assert_defaults(project, "unchecked-strides", {"a.py": code, "kernels.py": kernels})


def test_neither_another_launch_nor_a_decorator_that_skips_it_covers_a_gradient(project):
    code = with_triton("""
    def dense(skip=()):
        def decorate(f):
            return lambda *given: f(*(each.contiguous() for each in given))
        return decorate
    def _strided(x): _copy[(1,)](x, x.stride(0))
    class Covered(torch.autograd.Function):
        @staticmethod
        @dense()
        def backward(ctx, gradient): _copy[(1,)](gradient, torch.empty(64))
    class Skipped(torch.autograd.Function):
        @staticmethod
        @dense(skip=["gradient"])
        def backward(ctx, gradient):
            _strided(gradient)
            _copy[(1,)](gradient, torch.empty(64))  # !
    """)
    assert_defaults(project, "unchecked-strides", {"a.py": code})


def test_a_gradient_that_goes_into_cpp_or_is_refused(project):
    cpp = """
    #include <torch/extension.h>
    void bare(at::Tensor g) {
      k<<<1, 1>>>(g.data_ptr<float>());  // !
    }
    void strict(at::Tensor g) { TORCH_CHECK(g.stride(-1) == 1); k<<<1, 1>>>(g.data_ptr<float>()); }
    void lenient(at::Tensor g) { g = g.contiguous(); CHECK_CONTIGUOUS(g); k<<<1, 1>>>(g.data_ptr<float>()); }
    PYBIND11_MODULE(ext, m) { m.def("bare", &bare); m.def("strict", &strict); m.def("lenient", &lenient); }
    """
    calls = {
        "ext.bare(gradient)": "",
        "ext.strict(gradient)": "# !",
        "ext.strict(gradient.contiguous())": "",
        "ext.lenient(gradient)": "",
        "asserts(gradient.reshape(-1, 8))": "# !",
        "raises(gradient)": "# !",
        "mends(gradient)": "",
        "return check_and_make_contiguous(gradient)": "",
    }
    python = textwrap.dedent("""
    import ext, torch
    from helpers import check_and_make_contiguous
    def asserts(x): assert x.is_contiguous(), "dense only"
    def raises(x):
        if not x.is_contiguous(): raise ValueError
    def mends(x):
        if not x.is_contiguous(): x = x.contiguous()
        asserts(x)
    """)
    for number, (call, mark) in enumerate(calls.items()):
        python += f"class F{number}(torch.autograd.Function):\n  @staticmethod\n"
        python += f"  def backward(ctx, gradient): {call}  {mark}\n"
    assert_defaults(project, "unchecked-strides", {"ext.cu": cpp, "a.py": python})


def test_advice_for_cupy_is_cupys(project):
    code = """
    import cupy
    kernel = cupy.RawKernel("", "kernel")
    def run(x: cupy.ndarray): kernel((1,), (1,), (x,))
    """
    project.write("a.py", code)
    [finding] = project.findings("--select", "unchecked-strides")
    assert (finding["severity"], "cupy.ascontiguousarray" in finding["help"]) == ("hint", True)


def test_lost_write(project):
    code = with_triton("""
    from elsewhere import other_kernel
    def flat(x, out: torch.Tensor): _copy[(1,)](x.contiguous(), out.flatten())  # !
    def named(x, cache: torch.Tensor):
        dense = cache.contiguous().view(-1)
        _copy[(1,)](x, dense)  # !
        return cache
    def unseen(x, out: torch.Tensor): other_kernel[(1,)](x.contiguous(), out.reshape(-1))  # !
    def copied_back(x, out: torch.Tensor):
        dense = out.contiguous()
        _copy[(1,)](x, dense)
        out.copy_(dense)
    def returned(x: torch.Tensor):
        x = x.contiguous()
        _copy[(1,)](x, x)
        return x
    def checked(x, out: torch.Tensor):
        assert out.is_contiguous()
        _copy[(1,)](x, out.flatten())
    def viewed(x, out: torch.Tensor): _copy[(1,)](x, out.view(-1))
    def fresh(x: torch.Tensor): _copy[(1,)](x, torch.empty_like(x.contiguous()))
    def _helper(x, out: torch.Tensor): _copy[(1,)](x, out.flatten())
    def own(x: torch.Tensor): _helper(x, x.new_empty(64))
    """)
    cupy = """
    import cupy
    fill = cupy.RawKernel('extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }', "fill")
    def ravelled(out: cupy.ndarray): fill((1,), (64,), (out.ravel(),))  # !
    def dense(out: cupy.ndarray): fill((1,), (64,), (cupy.ascontiguousarray(out),))  # !
    """
    assert_defaults(project, "lost-write", {"a.py": code, "b.py": cupy})


def test_a_kernel_in_a_file_of_its_own_is_checked_from_either_side(project):
    python = """
    import os, cupy, numpy
    with open(os.path.join(os.path.dirname(__file__), "src/my-repeat.cu")) as stream:
        repeat = cupy.RawKernel(stream.read(), "repeat")
    def wrong(x): repeat((1,), (1,), (x, numpy.int16(3)))  # !
    def right(x): repeat((1,), (1,), (x, numpy.int32(3)))
    """
    kernel = 'extern "C" __global__ void repeat(float* x, int times) {}'
    assert_defaults(project, "kernel-signature", {"a.py": python, "src/my-repeat.cu": kernel})
    project.write("src/my-repeat.cu", kernel.replace("int times", "short times"))
    assert project.findings("--select", "kernel-signature") == []


def test_a_launch_in_a_python_string_is_still_checked(project):
    code = '''
    from torch.utils.cpp_extension import load_inline
    load_inline("ext", "", """
    __global__ void scale(float by) {}
    void run(double by) {
      void* args[] = {&by};
      cudaLaunchKernel((void*)scale, 1, 1, args, 0, nullptr);  // !
    }""")
    '''
    assert_defaults(project, "kernel-signature", {"a.py": code})


def test_a_launch_outside_pytorch_is_a_hint_that_does_not_speak_of_pytorch(project):
    code = """
    from .loading import load_kernel
    scale = load_kernel("scale")
    def apply(x):
        scale(x, block=(32, 1, 1), grid=(x.shape[0], 1, 1))  # ?
    """
    assert_defaults(project, "unguarded-launch", {"lib/ops.py": code})
    (finding,) = project.findings("--select", "unguarded-launch")
    assert "torch" not in finding["help"]
