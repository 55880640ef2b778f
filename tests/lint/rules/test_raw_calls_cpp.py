import pytest

RAW = "raw-set-device,raw-get-device,raw-device-count"

CASES = {
    "qualified and address taken": """
        auto setter = &cudaSetDevice;  // !
        Table table = {cudaGetDevice, nullptr};  // !
        int f(int d) {
          if (d) ::cudaSetDevice(d);  // !
          else ::cudaSetDevice(0);  // !
          call(cudaGetDeviceCount, &d);  // !
          CUDA_CALL(cudaSetDevice, d);  // !
          bool ok = d > cudaGetDevice(&d);  // !
          (cudaSetDevice)(d);  // !
          return ::cudaSetDevice  // !
              (d);
        }
    """,
    "text": r"""
        // cudaSetDevice(0); \
        cudaSetDevice(1);
        /* cudaGetDevice(&d) **/
        #error don't call cudaSetDevice(0)
        auto a = u8R"x(" cudaSetDevice(0) )" cudaSetDevice(1) )x";
        auto b = "\" cudaSetDevice(0) \\";
        void f() { int n = 0xFF'FF; char c = '"'; wchar_t w = L'\''; cudaSetDevice(n); }  // !
    """,
    "longer names": """
        void f() { cudaSetDeviceFlags(0); my_cudaSetDevice(0); cudaGetDeviceProperties(&p, 0); écudaSetDevice(0); }
    """,
    "declarations": """
        extern "C" cudaError_t CUDARTAPI cudaSetDevice(int device);
        cudaError_t
        cudaGetDevice(int* d) { return hipGetDevice(d); }  // !
        using Setter = decltype(&cudaSetDevice);
        struct Table { cudaError_t (*cudaGetDeviceCount)(int*); Setter cudaSetDevice; };
        struct Mock { MOCK_METHOD(cudaError_t, cudaSetDevice, (int)); };
        DECLARE_SYMBOL(cudaSetDevice);
        void load(Table& t) { t.cudaSetDevice = (Setter)dlsym(lib, "cudaSetDevice"); LOAD(cudaGetDevice); }
        void local() {
          extern cudaError_t cudaSetDevice(int);
          cudaSetDevice(0);  // !
        }
    """,
    "methods and variables": """
        class Base { protected: int cudaSetDevice(int d); };
        class Api : public Base {
          void pick() { cudaSetDevice(1); this->cudaSetDevice(2); }
          void raw() { ::cudaSetDevice(1); }  // !
          void other(int* d) { cudaGetDevice(d); }  // !
        };
        int Base::cudaSetDevice(int d) { return d ? cudaSetDevice(d - 1) : 0; }
        void f(Api api, Setter cudaSetDevice) { api.cudaSetDevice(0); dyn::cudaSetDevice(0); cudaSetDevice(0); }
        void g() { cudaSetDevice(0); }  // !
    """,
    "preprocessor": r"""
        #ifdef cudaSetDevice
        #undef cudaSetDevice
        #endif
        #define cudaSetDevice hipSetDevice
        #define NAME(x) x##cudaGetDevice
        #define SELECT cudaSetDevice  // !
        #define BOTH(d) \
          cudaGetDevice(&d); /* ! */ \
          hipSetDevice(d) /* ! */
        void f(int d) {
        #if 0
          cudaSetDevice(d);  // !
        #elif A
          if (cudaSetDevice(d)) {  // !
        #else
          if (hipSetDevice(d)) {  // !
        #endif
          }
        }
    """,
    "broken syntax": """
        }}} template <<< void f( {
          @ cudaSetDevice(1) $ ;  // !
          CHECK(cudaGetDevice(&d  // !
    """,
}


@pytest.mark.parametrize("code", CASES.values(), ids=CASES)
def test_uses(project, code):
    project.assert_marked(RAW, {"a.cu": code})


def restores(project, code):
    """(line of the save, line of the restore) for each restore."""
    project.write("a.cpp", code)
    return [(f["related"][0]["line"], f["line"]) for f in project.findings("--select", RAW) if "related" in f]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("void f(int d) { int s;\ncudaGetDevice(&s);\ncudaSetDevice(d);\ncudaSetDevice(s); }", [(2, 4)]),
        ("void f() { int s;\nrawguard::GetDevice(&s);\nwork();\ncudaSetDevice((int)s); }", [(2, 4)]),
        (
            "void f() {\nauto s = c10::cuda::current_device();\ncudaSetDevice(1);\ncudaSetDevice(s); }",
            [(2, 4)],
        ),
        (
            "void f() { int n;\ncudaGetDevice(&n); int s = n;\ncudaSetDevice(1);\ncudaSetDevice(s); }",
            [(2, 4)],
        ),
        (
            "void f() { int s;\ncudaGetDevice(&s);\nDefer x([&] { cudaSetDevice(s); });\ncudaSetDevice(1); }",
            [(2, 3)],
        ),
        ("#define ON(d) int s; \\\ncudaGetDevice(&s); \\\ncudaSetDevice(d); \\\ncudaSetDevice(s)", [(2, 4)]),
        (
            "G::~G() { cudaSetDevice(this->s); }\nG::G(int d) { cudaGetDevice(&s); cudaSetDevice(d); }",
            [(2, 1)],
        ),
        (
            "void f() { int a, s;\ncudaGetDevice(&s);\nauto undo = [&a, &s] { cudaSetDevice(s); };\ncudaSetDevice(1); }",
            [(2, 3)],
        ),
        # A new thread that takes its creator's device, and a restore that first looks for a context.
        (
            "void f() { int s;\ncudaGetDevice(&s); log();\nstd::thread t([s] { cudaSetDevice(s); go(); }); }",
            [],
        ),
        (
            "void f() { int s;\ncudaGetDevice(&s);\nauto w = [=] { cudaSetDevice(s); go(); };\nstd::thread t(w); }",
            [],
        ),
        ("void f() { int s;\ncudaGetDevice(&s); log();\n#pragma omp parallel\n{ cudaSetDevice(s); } }", []),
        (
            "void f() { int s;\ncudaGetDevice(&s); cudaSetDevice(1);\nif (HasPrimaryContext(s)) cudaSetDevice(s); }",
            [],
        ),
        # Binding a context on purpose, a changed variable, another variable, and an object's own device.
        ("void f() { int s;\ncudaGetDevice(&s);\ncudaSetDevice(s); }", []),
        ("void f() { int s;\ncudaGetDevice(&s); work();\ns = (s + 1) % 2;\ncudaSetDevice(s); }", []),
        ("void f() { int s;\ncudaGetDevice(&s); work();\n{ int s{1}; cudaSetDevice(s); } }", []),
        ("void f() { int d; cudaGetDevice(&d); cudaSetDevice(0); }\nvoid g(int d) { cudaSetDevice(d); }", []),
        ("struct P { P() { cudaGetDevice(&d); }\nvoid run() { cudaSetDevice(d); go(); }\nint d; };", []),
        ("void f(int d) { int s;\ncudaGetDevice(&s); log();\nif (d < 0) d = s;\ncudaSetDevice(d); }", []),
    ],
)
def test_restores(project, code, expected):
    assert restores(project, code) == expected


@pytest.mark.parametrize(
    ("between", "api", "severity"),
    [
        ("@SetDevice(d); work();", "cuda", "error"),
        ("for (int i = 0; i < 2; ++i) { @SetDevice(d); }", "cuda", "error"),
        ("for (int i : chosen) @SetDevice(i);", "cuda", "error"),
        ("for (int i = 0; i < d; ++i) @SetDevice(i);", "cuda", "warning"),
        ("for (int i = 0; i < d; ++i) { if (has(i)) { @SetDevice(i); } }", "cuda", "warning"),
        ("work();", "cuda", "warning"),
        ("@SetDevice(d); work();", "hip", "warning"),
    ],
)
def test_a_restore_is_an_error_where_it_alone_takes_up_gpu_0(project, between, api, severity):
    project.write(
        "a.cpp", f"void f(int d) {{ int s; @GetDevice(&s); {between} @SetDevice(s); }}".replace("@", api)
    )
    *others, restore = project.findings("--select", RAW)
    assert (restore["severity"], "restoring" in restore["message"]) == (severity, True)
    assert {finding["severity"] for finding in others} == {"warning"}


def test_a_restore_in_a_test_or_in_a_port_to_other_gpus_is_a_warning(project):
    errors, warnings = ["amd64/a.cpp", "src/chip.cpp"], ["src/a_hip.cpp", "src/rocm/a.cpp", "tests/a.cpp"]
    for name in (*errors, *warnings):
        project.write(
            f"rocm/{name}", "void f() { int s; cudaGetDevice(&s); cudaSetDevice(1); cudaSetDevice(s); }"
        )
    findings = project.findings("--select", RAW, "rocm")
    assert [f["path"].removeprefix("rocm/") for f in findings if f["severity"] == "error"] == errors
    assert sum("related" in finding for finding in findings) == 5
