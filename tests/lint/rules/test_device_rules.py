"""The rules about streams, kept state, literal devices, threads and strides."""

import textwrap

import pytest

TORCH = "#include <torch/extension.h>\n"
TRITON = "import torch, triton\n@triton.jit\ndef _kernel(x, n): ...\n"


def test_default_stream(project):
    files = {
        "ops.cu": """
            void start(float* p, cudaStream_t s = 0) { k<<<1, 1, 0, s>>>(p); }
            int scratch_bytes(cudaStream_t s = 0) { cub::DeviceScan::Sum(room, n, in, out, 1, s); return n; }
            void name_only(cudaStream_t s) { puts("none"); }
            void deep(float* p) { k<<<1, 1>>>(p); }  // !
            void unreached(float* p) { k<<<1, 1>>>(p); }
            void entry(at::Tensor x, cudaStream_t given) {
              cudaStream_t none = nullptr;
              k<<<dim3(1, 2), 1, 0, none>>>(p);  // !
              k<<<1, 1, 0, (cudaStream_t)0>>>(p);  // !
              cudaMemsetAsync(p, 0, 4);  // !
              cudaMemcpyAsync(p, q, 4, cudaMemcpyDefault, given);
              cudaLaunchKernel(k, 1, 1, arguments, 0, NULL);  // !
              k<<<CONFIGURATION(x)>>>(p);
              start(p);  // !
              start(p, given);
              name_only(0);
              scratch_bytes();
              deep(p);
            }
            void unbound(at::Tensor x) { k<<<1, 1>>>(p); }  // !
            PYBIND11_MODULE(ext, m) { m.def("entry", &entry); }
        """
    }
    project.assert_marked("default-stream", files)


def test_default_stream_in_code_that_has_streams(project):
    files = {
        "given.cu": """
            void forgets(float* p, cudaStream_t s) { k<<<1, 1>>>(p); }  // !
            void multiplies(Arguments all, rmm::cuda_stream_view s) {
              Gemm gemm;
              gemm.initialize(all, room, s);
              gemm();  // !
              gemm(all, room);  // !
              gemm(s);
            }
            void sorts(void* room, cudaStream_t s) {
              void* none = nullptr;
              cub::DeviceScan::Sum(none, n, in, out, 1);
              void* empty{};
              cub::DeviceReduce::Max(empty, n, in, out, 1);
              cub::DeviceRadixSort::SortKeys(room, n, in, out, 1);
              cub::DeviceRadixSort::SortKeys(room, n, in, out, 1);  // !
            }
        """,
        "habit.cu": """
            void usual(cudaStream_t stream) { LAUNCHES }
            void odd_one(float* p) { k<<<1, 1>>>(p); }  // !
            void sets_up(float* p) { k<<<1, 1>>>(p); cudaDeviceSynchronize(); }
        """.replace("LAUNCHES", "k<<<1, 1, 0, stream>>>(p); " * 3),
        "tests/test_a.cu": "void forgets(float* p, cudaStream_t s) { k<<<1, 1>>>(p); }",
    }
    findings = project.assert_marked("default-stream", files)
    assert [finding["path"] for finding in findings if finding["severity"] == "hint"] == ["habit.cu"]


@pytest.mark.parametrize(
    ("parameters", "before", "after"),
    [
        ("", "k<<<1, 2>>>(p)", "k<<<1, 2, 0, NOW>>>(p)"),
        ("", "k<T><<<1, 2, 64>>>(p)", "k<T><<<1, 2, 64, NOW>>>(p)"),
        ("", "k<<<1, 2, 0, nullptr>>>(p)", "k<<<1, 2, 0, NOW>>>(p)"),
        ("", "cudaMemsetAsync(p, 0, 4)", "cudaMemsetAsync(p, 0, 4, NOW)"),
        (", cudaStream_t own", "k<<<1, 2>>>(p)", "k<<<1, 2, 0, own>>>(p)"),
    ],
)
def test_default_stream_fix(project, parameters, before, after):
    code = TORCH + f"void f(at::Tensor x{parameters}) {{ {before}; }}\n"
    assert project.fixed("a.cu", code) == code
    fixed = project.fixed("a.cu", code, "--unsafe-fixes")
    assert after.replace("NOW", "c10::cuda::getCurrentCUDAStream()") in fixed
    assert ("CUDAStream.h" in fixed) == ("NOW" in after)


def test_cached_device_state(project):
    files = {
        "a.cu": """
            static cublasHandle_t handle = nullptr;
            cublasHandle_t shared() { if (!handle) { cublasCreate(&handle); } return handle; }  // !
            void once() {
              static std::once_flag flag;
              std::call_once(flag, [] { cudaFuncSetAttribute(k, attribute, 1); });  // !
            }
            void by_initialiser() { static auto status = cudaFuncSetAttribute(k, attribute, 1); }  // !
            void keyed(int device) {
              static std::map<int, float*> buffers;
              if (!buffers[device]) cudaMalloc(&buffers[device], 4);
            }
            void follows(int device) {
              static int last = -1;
              if (device != last) { cudaFuncSetAttribute(k, attribute, 1); last = device; }
            }
            void every_time() { cudaFuncSetAttribute(k, attribute, 1); }
        """,
        "a.py": """
            import functools, torch
            from b import device_name
            _stream = None
            def stream():
                global _stream
                if _stream is None:
                    _stream = torch.cuda.Stream()  # !
                return _stream
            @functools.lru_cache(None)
            def table(n):
                return torch.arange(n, device="cuda")  # !
            @functools.cache
            def is_new():
                return "H" in device_name()  # !
            @functools.cache
            def keyed(device):
                return torch.cuda.Stream()
        """,
        "b.py": "import torch\ndef device_name():\n    return torch.cuda.get_device_name()\n",
        "tests/test_a.cu": "void f() { static auto status = cudaFuncSetAttribute(k, attribute, 1); }",
    }
    findings = project.assert_marked("cached-device-state", files)
    assert [finding["line"] for finding in findings if finding["severity"] == "error"] == [5, 7]


def test_cached_device_state_in_objects_and_sets(project):
    code = """
        struct CudaQueue { CudaQueue() { cudaStreamCreate(&own); } };
        void by_object() { static thread_local CudaQueue queue; }  // !
        void Plans::handle() {
          static std::once_flag flag;
          std::call_once(flag, [&] { cudnnCreate(&handle_); });  // !
        }
        int count_sms(int device) { cudaDeviceGetAttribute(&n, kind, device); return n; }
        int later(int device) {
          static int count = 0;
          if (!count) count = count_sms(device);  // !
          return count;
        }
        std::set<void*> prepared;
        std::set<void*> prepared_on[16];
        void for_each_kernel(Kernel kernel, int card) {
          if (prepared.find((void*)kernel) == prepared.end()) {
            cudaFuncSetAttribute(kernel, attribute, 1);  // !
            prepared.insert((void*)kernel);
          }
        }
        void for_each_device(Kernel kernel, int card) {
          if (prepared_on[card].insert((void*)kernel).second) cudaFuncSetAttribute(kernel, attribute, 1);
          static std::set<std::pair<int, void*>> pairs;
          if (pairs.insert({card, kernel}).second) cudaFuncSetAttribute(kernel, attribute, 1);
          auto& own = prepared_on[card];
          if (!own.count(kernel)) cudaFuncSetAttribute(kernel, attribute, 1);
        }
    """
    project.assert_marked("cached-device-state", {"a.cu": code})


def test_hard_coded_device(project):
    files = {
        "a.cu": """
            int size() { int device = 0; cudaDeviceProp p; cudaGetDeviceProperties(&p, device); return p.x; }  // !
            int asks() { int device = 0; cudaGetDevice(&device); cudaGetDeviceProperties(&p, device); return 1; }
            void later(Info& info, int d) { info.device_id = 0; info.device_id = d; }
            void restores(int d) { cudaSetDevice(d); work(); cudaSetDevice(0); }  // !
            void fetches() { cudaMemPrefetchAsync(p, n, 0); }  // !
            void fetches_to(int d) { cudaMemPrefetchAsync(p, n, d, 0); }
            void chooses() { cudaSetDevice(0); }
        """,
        "main.cu": "int size() { cudaGetDeviceProperties(&p, 0); return 1; }\nint main() { size(); }",
        "a.py": """
            import torch
            def major():
                return torch.cuda.get_device_capability("cuda:0")[0]  # !
            def probe():
                torch.cuda.get_device_properties(0)
            def beside(x):
                return torch.zeros(x.shape, device=torch.device("cuda"))  # !
            def guarded(x):
                with torch.cuda.device_of(x):
                    return torch.zeros(x.shape, device="cuda")
            def from_host(x):
                return x.cuda() + torch.zeros(x.shape, device="cuda")
            def moved(x):
                return x + torch.arange(x.numel()).cuda()  # !
            def moved_later(x):
                cost = torch.ones(x.shape) * 2
                return cost.cuda()  # !
            def first():
                return torch.ones(1, device="cuda:0")  # !
            def no_tensor(n):
                return torch.zeros(n, device="cuda")
        """,
    }
    project.assert_marked("hard-coded-device", files)


THREADS = {
    "a.cpp": """
        void copy() { cudaMemcpy(a, b, 1, kind); }
        struct Loop {
          void run() { copy(); }  // !
          void ready() { prepare(); copy(); }
          void prepare() { CHOOSE; }
          void hooked() { hooks->threadInit(); copy(); }
          void start_hooked() { c = std::thread(&Loop::hooked, this); }
          void start() { a = std::thread(&Loop::run, this); b = std::thread(&Loop::ready, this); }
        };
    """,
    "a.py": """
        import threading, torch
        from concurrent.futures import ThreadPoolExecutor
        class Monitor:
            def __init__(self):
                self.pool = ThreadPoolExecutor(1)
            def start(self):
                self.pool.submit(self.measure)
                threading.Thread(target=lambda: torch.zeros(1, device="cuda")).start()  # !
            def measure(self):
                return torch.cuda.memory_allocated()  # !
        class Loader(threading.Thread):
            def run(self):
                self.batch.pin_memory()  # !
    """,
    "b.py": """
        import concurrent.futures, torch
        def wait():
            torch.cuda.synchronize()
        def start():
            concurrent.futures.ThreadPoolExecutor(1, initializer=choose).submit(wait)
    """,
}


def test_thread_without_device(project):
    files = THREADS | {"a.cpp": THREADS["a.cpp"].replace("CHOOSE", "cudaSetDevice(device_)")}
    project.assert_marked("thread-without-device", files)


def test_a_project_that_selects_no_device_has_no_stray_threads(project):
    unmarked = {name: code.replace("// !", "").replace("# !", "") for name, code in THREADS.items()}
    project.assert_marked("thread-without-device", unmarked)


def test_unchecked_strides_are_followed_from_python_into_cpp(project):
    files = {
        "csrc/ops.cu": """
            void check(at::Tensor t) { TORCH_CHECK(t.is_contiguous()); }
            void go(at::Tensor t) { k<<<1, 1>>>(t.data_ptr<float>()); }  // !
            void bare(at::Tensor x) { go(x); }
            void checked(at::Tensor x) { check(x); k<<<1, 1>>>(x.data_ptr<float>()); }
            void copied_by_caller(at::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>()); }
            PYBIND11_MODULE(ext, m) {
              m.def("bare", &bare); m.def("checked", &checked); m.def("by_caller", &copied_by_caller);
            }
        """,
        "pkg/__init__.py": """
            from . import _C
            def first(x):
                return _C.bare(x), x.shape
            def second(x):
                return _C.by_caller(x.contiguous())
        """,
        "pkg/kernels.py": TRITON
        + "def _launch(x):\n    _kernel[(1,)](x, x.numel())  # !\n"
        + "def _other(x):\n    _kernel[(1,)](x, x.numel())\n"
        + "def public(x, y):\n    _launch(x[1:])\n    _other(y.contiguous())\n",
    }
    project.assert_marked("unchecked-strides", files)
    assert "unchecked-strides" not in {finding["rule"] for finding in project.findings()}


def test_a_transposed_view_is_not_contiguous_whatever_came_before(project):
    code = """
        def _launch(x):
            _kernel[(1,)](x, x.numel())  # !
        def _copied(x):
            _kernel[(1,)](x, x.numel())
        def _swap(x, y):
            _launch(x.transpose(0, 1))
            _copied(y.transpose(0, 1).contiguous())
        def public(x, y):
            _swap(x.contiguous(), y.contiguous())
        def through_ctypes(x: torch.Tensor, y: torch.Tensor):
            arguments = (get_ptr(x.contiguous()), get_ptr(y))
            native.copy(*arguments)  # !
    """
    project.assert_marked("unchecked-strides", {"a.py": TRITON + textwrap.dedent(code)})


def test_a_contiguous_copy_does_nothing_for_the_original(project):
    files = {
        "a.cu": """
            void mixed_up(at::Tensor x) { auto y = x.contiguous(); k<<<1, 1>>>(x.data_ptr<float>()); }  // !
            void copied(at::Tensor x) { auto y = x.contiguous(); k<<<1, 1>>>(y.data_ptr<float>()); }
            void make_dense(at::Tensor& t) { t = t.contiguous(); }
            void replaced(at::Tensor x) { make_dense(x); k<<<1, 1>>>(x.data_ptr<float>()); }
            void held(optional<at::Tensor> x) { auto t = x.value(); k<<<1, 1>>>(t.data_ptr<float>()); }  // !
            void minded(optional<at::Tensor> x) { auto& t = *x; k<<<1, 1>>>(t.data_ptr<float>(), t.stride(0)); }
            #define EXPORT(name, f) TORCH_LIBRARY_FRAGMENT(ops, m) { m.def(name, TORCH_FN(f)); }
            EXPORT("a", mixed_up);
            EXPORT("b", copied);
            EXPORT("c", replaced);
            EXPORT("d", held);
            EXPORT("e", minded);
        """,
        "a.py": TRITON
        + "def dropped(x):\n    x.contiguous()\n    _kernel[(1,)](x, x.numel())  # !\n"
        + "def mixed_up(x):\n    y = x.contiguous()\n    _kernel[(1,)](x, x.numel())  # !\n"
        + "def maybe(x, n):\n    if n:\n        x = x.contiguous()\n    _kernel[(1,)](x, x.numel())\n",
    }
    project.assert_marked("unchecked-strides", files)


def test_a_global_of_a_class_with_no_name_serves_all_devices(project):
    code = """
        static struct { float* table = nullptr; int size = 0; } cache;
        void prepare(int size) {
          if (cache.size < size) {
            cudaMalloc(&cache.table, size);  // !
            cache.size = size;
          }
        }
    """
    project.assert_marked("cached-device-state", {"a.cu": code})


def test_a_test_file_takes_no_part_in_a_finding_of_the_librarys(project):
    project.write("lib/__init__.py", "import torch\n\ndef use(rank):\n    torch.cuda.set_device(rank)\n")
    project.write(
        "lib/start.py",
        "import threading\nfrom . import work\n\ndef go():\n    threading.Thread(target=work.run).start()\n",
    )
    project.write(".git/HEAD", "")
    work = project.write("lib/work.py", "import torch\n\ndef run():\n    torch.cuda.synchronize()\n")
    assert len(project.findings("--select", "thread-without-device", work)) == 1
    test = work.rename(work.with_name("work_test.py"))
    project.write("lib/work.py", "from .work_test import run\n")
    assert project.findings("--select", "thread-without-device", test) == []
    assert project.findings("--select", "thread-without-device") == []
