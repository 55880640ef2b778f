"""Signatures come from NVRTC, which needs no GPU."""

import copy
import pickle
import subprocess
import sys

import pytest

from rawguard.runtime import CudaCallError, InvalidTypeError, InvalidValueError, Kernel, SignatureError

cupy = pytest.importorskip("cupy")

SCALE = """
typedef float real;
#define INDEX int
// An older version was: __global__ void scale(double* x)
extern "C" __global__ void scale(const real* __restrict__ x, real* y, const real by, INDEX n) {}
"""
CXX = """
namespace blas {
template <class T, int N> struct Tile { T values[N]; };
template <class T, class... Rest> __global__ void fill(T* x, Tile<T, 3> tile, Rest... rest) {}
__global__ void zero(size_t* x) {}
}
static __global__ void hidden(short) {}
"""


@pytest.mark.parametrize(
    ("source", "name", "options", "signature"),
    [
        (SCALE, "scale", (), "const float*, float*, float, int"),
        ('extern "C" __global__ void k(REAL* x, REAL v) {}', "k", ("-DREAL=double",), "double*, double"),
        ('extern "C" __global__ void k() {}', "k", (), ""),
        (
            'extern "C" __global__ void k(int*) {}',
            "k",
            ("-lineinfo", "--use_fast_math", "-std=c++14", "-Xptxas", "-O3"),
            "int*",
        ),
        (
            '#define MAKE(T) extern "C" __global__ void k_##T(T* x) {}\nMAKE(int) MAKE(char)',
            "k_char",
            (),
            "char*",
        ),
        ('extern "C" { __global__ void k(int* x); }\n__global__ void k(int* x) {}', "k", (), "int*"),
        (CXX, "blas::fill<double, bool, char>", (), "double*, blas::Tile<double, 3>, bool, char"),
        (CXX, "blas::zero", (), "unsigned long*"),
        (CXX, "hidden", (), "short"),
        (
            'extern "C" __global__ void k(float m[][4], const int* const* p, void (*f)(int), void* v) {}',
            "k",
            (),
            "float(*)[4], const int* const*, void(*)(int), void*",
        ),
        (
            '#include <cuda_fp16.h>\n#include <cupy/complex.cuh>\nextern "C" __global__ '
            "void k(half* h, complex<float> z, float4 v) {}",
            "k",
            (),
            "__half*, thrust::complex<float>, float4",
        ),
    ],
)
def test_signature_is_the_compilers(source, name, options, signature):
    kernel = Kernel(source, name, options)
    assert kernel.signature == signature
    # The comment makes the compiler judge the text, where equal text would be enough.
    assert kernel.typed(signature + " /* again */") is kernel


SCOPES = """
namespace a { struct S { using Index = short; }; enum class E { x }; }
namespace b { struct S {}; }
namespace { struct Local {}; }
extern "C" __global__ void plain(const a::S* const* s, b::S (*rows)[2], a::E e, Local local) {}
__global__ void mangled(volatile b::S* s, void (*f)(int, int), a::S t) {}
template <class T> __global__ void dependent(typename T::Index i, T t) {}
"""


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("plain", "const a::S* const*, b::S(*)[2], a::E, Local"),
        ("mangled", "volatile b::S*, void(*)(int, int), a::S"),
        ("dependent<a::S>", "short, a::S"),
    ],
)
def test_namespaces_tell_structs_apart(name, signature):
    kernel = Kernel(SCOPES, name)
    assert kernel.signature == signature
    kernel.typed(signature + " /* again */")
    with pytest.raises(SignatureError, match="wrong signature"):
        kernel.typed(signature.replace("a::S", "b::S"))


def test_extern_c_in_a_namespace():
    kernel = Kernel('namespace a { struct S {}; extern "C" __global__ void k(S s) {} }', "k")
    assert kernel.typed("const a::S s").signature.endswith("S")


def test_kernel_in_a_header(tmp_path):
    (tmp_path / "k.cuh").write_text('extern "C" __global__ void k(long* __restrict__ counts) {}')
    assert (
        repr(Kernel('#include "k.cuh"', "k", (f"-I{tmp_path}",))) == "<Kernel k(long* __restrict__ counts)>"
    )


@pytest.mark.parametrize(
    ("prelude", "declaration", "options", "restrict"),
    [
        ("", "float* x", (), False),
        ("", "volatile float* x", (), False),
        ("", "float* __restrict x", (), True),
        ("#define ONLY __restrict__", "float* ONLY x", (), True),
        ("typedef float* __restrict__ only;", "only x", (), True),
        ("", "float* x", ("--restrict",), True),
    ],
)
def test_restrict_is_seen(prelude, declaration, options, restrict):
    kernel = Kernel(f'{prelude}\nextern "C" __global__ void k({declaration}) {{}}', "k", options)
    assert ("__restrict__" in repr(kernel)) == restrict


def test_source_that_tells_restrict_from_volatile():
    source = """
    template <class T> struct Bare;
    template <class T> struct Bare<T* volatile> {};
    template <class T> struct Bare<T* __restrict__> {};
    extern "C" __global__ void k(int* x) {}"""
    assert Kernel(source, "k").signature == "int*"


@pytest.mark.parametrize(
    "expected",
    [
        "const float*, float*, float, int",
        "float const *,float *,const float,signed",
        "const real* __restrict__ x, real* y, real by, INDEX n",
        "void(const float*, float*, float, int)",
    ],
)
def test_typed_accepts_any_spelling(expected):
    assert Kernel(SCALE, "scale").typed(expected).name == "scale"


@pytest.mark.parametrize(
    ("expected", "reason"),
    [
        ("const float*, float*, double, int", "'by' is float, not double"),
        ("float*, float*, float, int", "'x' is const float*, not float*"),
        ("const float*, float*, float, unsigned", "'n' is int, not unsigned int"),
        ("const float*, float*, float", "is 4, not 3"),
        ("const flaot*", "do not compile"),
    ],
)
def test_typed_shows_both_signatures(expected, reason):
    with pytest.raises(SignatureError) as caught:
        Kernel(SCALE, "scale").typed(expected)
    for part in (reason, "(const float*, float*, float, int)", f"({expected})"):
        assert part in str(caught.value)


def test_wrap():
    raw = cupy.RawKernel('extern "C" __global__ void k(ITEM* x) {}', "k", ("-DITEM=short",))
    assert Kernel.wrap(raw).signature == "short*"
    assert Kernel.wrap(cupy.RawKernel(CXX, "_ZN4blas4zeroEPm")).signature == "unsigned long*"


def test_wrap_translates_cucomplex():
    source = '#include <cuComplex.h>\nextern "C" __global__ void k(cuFloatComplex* z) {}'
    assert Kernel.wrap(cupy.RawKernel(source, "k")).signature == "float2*"
    assert (
        Kernel.wrap(cupy.RawKernel(source, "k", translate_cucomplex=True)).signature
        == "thrust::complex<float>*"
    )


def test_copies_and_pickles():
    kernel = Kernel(SCALE, "scale", unchecked=("x",))
    assert repr(copy.deepcopy(kernel)) == repr(pickle.loads(pickle.dumps(kernel))) == repr(kernel)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Kernel(SCALE, "scael"), InvalidValueError, "'scael' does not name .* defines scale"),
        (lambda: Kernel(CXX, "blas::fill"), InvalidValueError, "template needs its arguments"),
        (lambda: Kernel("__device__ int f() { return 1; }", "f"), InvalidValueError, "defines none"),
        (lambda: Kernel("", "k"), InvalidValueError, "defines none"),
        (lambda: Kernel("\n__global__ void k(flaot* x) {}", "k"), CudaCallError, r"kernel.cu\(2\).*flaot"),
        (lambda: Kernel(SCALE, "scale", ("--no-such-flag",)), CudaCallError, "no-such-flag"),
        (lambda: Kernel(SCALE, "scale", unchecked=("z",)), InvalidValueError, "'z', which is not a pointer"),
        (lambda: Kernel(SCALE, "scale", unchecked=("n",)), InvalidValueError, "'n', which is not a pointer"),
        (lambda: Kernel(SCALE, "scale", unchecked=True), InvalidTypeError, "tuple of parameter names"),
        (lambda: Kernel(SCALE, "scale", "-DN=1"), InvalidTypeError, "options must be a tuple"),
        (lambda: Kernel(SCALE.encode(), "scale"), InvalidTypeError, "source must be a str"),
        (lambda: Kernel(SCALE, "scale").typed(["float*"]), InvalidTypeError, "takes a str"),
        (lambda: Kernel.wrap(print), InvalidTypeError, "takes a cupy.RawKernel"),
    ],
)
def test_bad_input_is_named(make, error, words):
    with pytest.raises(error, match=f"(?s){words}"):
        make()


def test_missing_cupy_is_named():
    script = "import sys; sys.modules['cupy'] = sys.modules['numpy'] = None\n"
    script += "from rawguard.runtime import Kernel; Kernel('', 'k')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "CudaUnavailableError: checked kernels need CuPy" in done.stderr
