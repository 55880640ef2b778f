import itertools
import textwrap

import numpy as np
import pytest

RULE = "kernel-signature"
HEAD = """
import math
import cupy as cp
import numpy as np
"""


def kernel(parameters, preamble=""):
    return f'k = cp.RawKernel(r"""{preamble}\nextern "C" __global__ void k({parameters}) {{}}""", "k")\n'


def is_reported(project, parameter, argument, preamble=""):
    body = f"def f(x, n, gain: float, count: int):\n    k((1,), (1,), (x, {argument}))\n"
    project.write("a.py", HEAD + kernel(f"float* x, {parameter}", preamble) + body)
    return bool(project.findings("--select", RULE))


@pytest.mark.parametrize(
    ("parameter", "wrong", "right"),
    [
        (
            "const float a",
            "-2.5; 2; True; 1 / 3; float(n); math.sqrt(n); np.pi; 2 * math.pi; len(x); x.size; x.shape[0]; "
            "1.0 / x.size; gain; count; np.double(n); cp.float16(n); np.int32(n); cp.sum(x); 1j",
            "0; 0.0; -0.0; False; n; n * 2.0; np.single(n); np.dtype('f4').type(n); n.size; None",
        ),
        ("double a", "1; len(x); np.float32(n); count", "0; 1.5; gain; np.float64(n); x.size / 2; n"),
        (
            "int a",
            "1.0; x.size / 2; 2**31; 1 << 40; -3_000_000_000; np.int16(n); np.float32(1); cp.zeros(1)",
            "-1; 2**31 - 1; x.size // 2; True; np.int64(n); np.uint32(n); 0xFFFFFFFF; math.ceil(n); 0.0",
        ),
        ("unsigned a", "2**32; 0.5", "2**32 - 1; -1"),
        ("size_t a", "np.int32(n); np.uint32(4)", "x.size; np.int64(n); cp.zeros(1); x.data.ptr"),
        ("bool a", "1.5; 256", "True; 1; np.bool_(n)"),
        ("complex<float> a", "1j; 2.5; np.complex128(n)", "np.complex64(n)"),
        ("thrust::complex< double > a", "np.complex64(n)", "1j"),
        ("__half a", "0.5; np.float32(n)", "np.float16(n); np.uint16(n)"),
        (
            "const float * __restrict__ a",
            "cp.zeros(n); cp.ones((n, n)).T[1:]; cp.empty(n, int); cp.arange(9); cp.linspace(0, 1, n); "
            "cp.array([1.0, 2]); cp.full(n, 1.5); cp.random.rand(n); cp.zeros(n, 'f4').astype('d'); "
            "cp.asarray(np.zeros(n)); cp.zeros_like(cp.eye(n)); cp.asarray(n, dtype=cp.uint8); 2.5; "
            "np.zeros(n, 'f4'); np.asarray(n); cp.zeros(n, 'f4').get(); np.float32(1)",
            "cp.zeros(n, 'f'); cp.zeros(n, dtype=n); cp.zeros_like(n); cp.asarray(n); cp.arange(n); None; 0; "
            "cp.zeros(n).view(cp.float32); cp.zeros(n, **x); cp.zeros(n, cp.complex64); np.zeros_like(n); "
            "cp.empty(n * x.itemsize, cp.uint8); cp.random.rand(n, dtype=cp.float32); cp.zeros(n) * n",
        ),
        ("unsigned int a[]", "cp.zeros(n, dtype=int); cp.zeros(n, bool)", "cp.zeros(n, cp.int32)"),
        ("long long* a", "cp.zeros(n); cp.zeros(n, 'i4')", "cp.arange(4); cp.zeros(n, cp.uint64)"),
        ("void* a", "np.zeros(n)", "cp.zeros(n)"),
        ("char* a", "1.5", "cp.zeros(n)"),
        ("float4* a", "1.5", "cp.zeros(n)"),
        ("float** a", "1.5", "cp.zeros(n, cp.uintp)"),
        ("Params a", "1, 2", "1.5; np.zeros(1, n); cp.zeros(n)"),
    ],
)
def test_arguments(project, parameter, wrong, right):
    lines = [f"    k((1,), (1,), (x, {argument}))  # !" for argument in wrong.split("; ")]
    lines += [f"    k((1,), (1,), (x, {argument}))" for argument in right.split("; ")]
    code = HEAD + kernel(f"float* x, {parameter}") + "def f(x, n, gain: float, count: int):\n"
    project.assert_marked(RULE, {"a.py": code + "\n".join(lines) + "\n"})


def test_a_scalar_is_reported_just_when_its_bytes_arrive_as_another_number(project):
    types = {"short": "int16", "int": "int32", "long long": "int64", "float": "float32", "double": "float64"}
    for (declared, wanted), sent in itertools.product(types.items(), types.values()):
        received = np.dtype(sent).type(-3).tobytes().ljust(8, b"\0")
        is_wrong = np.frombuffer(received, wanted)[0] != -3
        assert is_reported(project, f"{declared} a", f"np.{sent}(-3)") == is_wrong, (declared, sent)


@pytest.mark.parametrize(
    ("preamble", "parameter", "expected"),
    [
        ("typedef float real;", "real a", True),
        ("using real = float; typedef real number;", "number a", True),
        ("typedef double real;", "real a", False),
        ("#ifdef WIDE\ntypedef double real;\n#else\ntypedef float real;\n#endif", "real a", False),
        ("#define real float", "real a", False),
        ("#define float double", "float a", False),
        ("template <typename T>", "T a", False),
        ("", "MORE_PARAMETERS", False),
        ("", "float a EXTRA", False),
        ("", "\n#ifdef A\nfloat a\n#else\ndouble a\n#endif\n", False),
    ],
)
def test_types_that_need_a_compiler_are_left_alone(project, preamble, parameter, expected):
    assert is_reported(project, parameter, "2.5", preamble) == expected


def test_ways_to_reach_a_kernel(project):
    code = """
        import functools, textwrap
        from cupy import RawKernel as Raw, RawModule

        SOURCE = 'extern "C" __global__ void k(float a) {}\\n' "__global__ void wide(double a) {}"
        GAIN = 2.5
        module = RawModule(code=HEADER + textwrap.dedent(SOURCE))
        plain = Raw(SOURCE, name="k")

        @functools.cache
        def cached():
            return module.get_function("k")

        class Filter:
            shared = Raw(SOURCE, "k")

            def __init__(self):
                self.kernel = Raw(SOURCE, "k")

            def run(self):
                self.kernel((1,), (1,), (GAIN,))  # !
                self.shared((1,), (1,), (GAIN,))  # !

        def run(name, flag, more, real):
            Raw(SOURCE, "k")((1,), (1,), (2.5,))  # !
            cached()((1,), (1,), [2.5])  # !
            alias = plain
            arguments = (2.5,)
            alias((1,), (1,), args=arguments)  # !
            plain((1,), (1,), ())  # !
            for step in range(3):
                plain((1,), (1,), (step,))  # !
            module.get_function("wide")((1,), (1,), (2.5,))
            module.get_function(name)((1,), (1,), (2.5,))
            either = module.get_function("k") if flag else module.get_function("wide")
            either((1,), (1,), (2.5,))
            grown = []
            grown.append(more)
            plain((1,), (1,), grown)
            longer = ()
            longer += (more,)
            plain((1,), (1,), longer)
            value = 2.5
            if flag:
                value = more
            plain((1,), (1,), (value,))
            Raw(SOURCE.replace("float", real), "k")((1,), (1,), (2.5,))
            Raw(SOURCE, "k", options=("-Dfloat=double",))((1,), (1,), (2.5,))
            Raw(f"__global__ void k({real} a) {{}}", "k")((1,), (1,), (2.5,))
            Raw(f"__global__ void k({real} a, float b) {{}}", "k")((1,), (1,), (more, 2.5))  # !
            Raw(f"__global__ void k(float* a{more}) {{}}", "k")((1,), (1,), (more, 2.5))
    """
    project.assert_marked(RULE, {"a.py": code})


def test_fix_wraps_each_bare_number(project):
    head = HEAD.lstrip() + kernel("float a, double b, int c, float d")
    fixed = project.fixed("a.py", head + "k((1,), (1,), (-2.5, 2, 1e3, 0.5))\n", "--select", RULE)
    assert (
        fixed == head + "k((1,), (1,), (cp.float32(-2.5), cp.float64(2), cp.int32(1e3), cp.float32(0.5)))\n"
    )


def test_fix_imports_the_type_where_the_module_has_no_name(project):
    code = "from cupy import RawKernel\nRawKernel('__global__ void k(float a) {}', 'k')((1,), (1,), (2.5,))\n"
    fixed = project.fixed("a.py", code, "--select", RULE)
    assert "from numpy import float32\n" in fixed
    assert fixed.endswith("(float32(2.5),))\n")


@pytest.mark.parametrize(
    ("parameter", "launch", "fix"),
    [
        ("int a", "k((1,), (1,), (2.5,))", None),
        ("float a, float b", "k((1,), (1,), (2.5, math.pi))", None),
        ("float a", "args = (2.5,)\nk((1,), (1,), args)", "unsafe"),
    ],
)
def test_fix_is_withheld_where_it_could_do_harm(project, parameter, launch, fix):
    project.write("a.py", HEAD + kernel(parameter) + launch)
    assert [finding["fix"] for finding in project.findings("--select", RULE)] == [fix]


def test_argument_arrays(project):
    kernels = """
        __global__ void scale(float* x, float by, int n) {}
        __global__ void first(float* x) {}
        namespace ops { template <typename T> __global__ void fill(T* x, T value, size_t n) {} }
        __global__ void twice(float* x) {}
        __global__ void twice(float* x, int n) {}
    """
    bodies = """
        void* a[] = {&x, &d, &n}; cudaLaunchCooperativeKernel((void*)scale, 1, 1, a); // !
        void* a[3] = {&x, &n, &f}; hipLaunchKernel((const void *) &scale, 1, 1, a, 0, 0); // !
        void* a[]{&x, &d, &n}; cudaLaunchKernelExC(&config, (void*)scale, a); // !
        void *a[] = {static_cast<void*>(&wide), &f, &n}; cudaLaunchKernel(scale, 1, 1, (void**)a); // !
        void* a[] = {x, &f, &n}; cudaLaunchKernel(scale, 1, 1, a); // !
        void* a[] = {&n, &f, &n}; cudaLaunchKernel(scale, 1, 1, &a[0]); // !
        void* a[] = {&x, &f, &n, &n}; cudaLaunchKernel(scale, 1, 1, a); // !
        void* a[] = {&x, &d, &n}; cudaLaunchKernel((void*)ops::fill<float>, 1, 1, a); // !
        std::array<void*, 3> a = {&x, &d, &n}; cudaLaunchKernel(scale, 1, 1, a.data()); // !
        void* a[] = {&x, &d, &n}; const void* k = (void*)scale; cudaLaunchKernel(k, 1, 1, a); // !
        void* a[] = {&x, &d, &n}; void* k = (void*)scale; if (n) k = other; cudaLaunchKernel(k, 1, 1, a);
        void* a[] = {&x, &d, &n}; a[1] = &f; cudaLaunchKernel(scale, 1, 1, a);
        void* a[] = {&x, &d, &n}; if (n > 0) *a = &f; cudaLaunchKernel(scale, 1, 1, a);
        void* a[3] = {&x}; complete(a); cudaLaunchKernel(scale, 1, 1, a);
        void* a[] = {&x, &f, &big, nullptr}; cudaLaunchKernel(scale, 1, 1, a);
        void* a[] = {&raw, &f, &n}; cudaLaunchKernel(scale, 1, 1, a); cudaLaunchKernel(first, 1, 1, a);
        auto by = d; void* a[] = {&x, &by, &s.n}; cudaLaunchKernel(scale, 1, 1, a);
        float by[1]; void* a[] = {&x, by, &n}; cudaLaunchKernel(scale, 1, 1, a);
        void* a[] = {&x, REST}; cudaLaunchKernel(scale, 1, 1, a);
        void* a[] = {&x, &d, &big}; cudaLaunchKernel((void*)ops::fill<float>, 1, 1, a);
        void* a[] = {&x, &d, &n}; cudaLaunchKernel((void*)twice, 1, 1, a);
        void* a[] = {&x, &d, &n}; cudaLaunchKernel(pick(scale), 1, 1, a);
    """
    head = "(float* x, const double* wide, void* raw, const float& f, double d, int n, size_t big)"
    functions = (
        f"void f{number}{head} {{\n{body.strip()}\n}}\n"
        for number, body in enumerate(bodies.strip().splitlines())
    )
    project.assert_marked(RULE, {"a.cu": textwrap.dedent(kernels) + "".join(functions)})


def test_a_reference_parameter_takes_an_address(project):
    python = """
        import cupy as cp

        kernel = cp.RawKernel('__global__ void k(const int& n) {}', "k")
        kernel((1,), (1,), (cp.asarray(3, dtype=cp.int32),))
        kernel((1,), (1,), (cp.asarray(3),))  # !
        kernel((1,), (1,), (cp.int32(3),))  # !
    """
    cpp = """
        __global__ void k(const int& n) {}
        void right(int* on_device) { void* a[] = {&on_device}; cudaLaunchKernel(k, 1, 1, a); }
        void wrong(int n) { void* a[] = {&n}; cudaLaunchKernel(k, 1, 1, a); }  // !
    """
    project.assert_marked(RULE, {"a.py": python, "a.cu": cpp})


def test_arrays_of_one_name_in_two_blocks_and_conditional_declarations(project):
    code = """
        __global__ void k(float by) {}
        void f(float narrow, double wide) {
          if (narrow) {
            void* args[] = {&narrow};
            cudaLaunchKernel(k, 1, 1, args);
          } else {
            void* args[] = {&wide};
            CHECK(cudaLaunchKernel(k, 1, 1, args));  // !
          }
        }
        void g() {
        #ifdef NARROW
          float by = 1;
        #else
          double by = 1;
        #endif
          void* args[] = {&by};
          cudaLaunchKernel(k, 1, 1, args);
        }
    """
    project.assert_marked(RULE, {"a.cu": code})
