import re
import shutil
import subprocess
import textwrap

import pytest

import rawguard
from rawguard.runtime import OverlapError

RULE = "unchecked-output"
FIX = ("--select", RULE, "--unsafe-fixes")

TRITON = """
    import numpy as np
    import torch
    import triton
    import triton.language as tl
    from rawguard.runtime import assert_no_overlap as apart, checked_outputs
    from .kernels import gather_kernel, handlers

    @triton.jit
    def shift(src, dst, n, B: tl.constexpr):
        at = tl.program_id(0) * B + tl.arange(0, B)
        tl.store(dst + at, tl.load(src + at + 1))

    @triton.jit
    def add_rows(a, b, dst, a_stride, b_stride, dst_stride, B: tl.constexpr):
        row, at = tl.program_id(0), tl.arange(0, B)
        tl.store(dst + row * dst_stride + at, tl.load(a + row * a_stride + at) + tl.load(b + row * b_stride + at))

    def conditional(x, out=None):
        out = torch.empty_like(x) if out is None else out
        shift[(1,)](x.contiguous(), out.view(-1), 8, B=8)  # !

    def by_keyword(x, attn_out):
        shift[(1,)](dst=attn_out, src=x, n=8, B=8)  # !

    def imported(table: torch.Tensor, output: torch.Tensor, grid):
        gather_kernel[grid](table, output)  # !

    def only_alignment(x, out):
        assert out.data_ptr() % 16 == 0 and x.data_ptr() % 16 == 0 and out is not None
        shift[(1,)](x, out, 8, B=8)  # !

    def another_is_checked(x, y, out):
        apart(y, x)
        shift[(1,)](x, out, 8, B=8)  # !

    class Layer:
        def forward(self, x, result):
            shift[(1,)](x, result, 8, B=8)  # !

        def own_input(self, result):
            shift[(1,)](self.weight, result, 8, B=8)

    def table_of_functions(x, out, name):
        handlers[name](x, out)

    def only_sizes(out: torch.Tensor, n: int, eps: float, grid):
        gather_kernel[grid](out, n, eps)

    def size_named_like_an_output(x, y, out_features: int, grid):
        gather_kernel[grid](x, y, out_features, x.stride(0), y.stride(0))

    def only_read(grad_out, grad):
        shift[(1,)](grad_out, grad, 8, B=8)

    def replaced(x, out):
        out = torch.empty_like(x)
        shift[(1,)](x, out, 8, B=8)

    def copied(x, out):
        x = x.clone()
        shift[(1,)](x, out, 8, B=8)

    def elementwise(x, y, out):
        add_rows[(1,)](x, y, out, x.stride(0), y.stride(0), out.stride(0), B=8)

    def aliased_check(x, out):
        apart(out, x)
        shift[(1,)](x, out, 8, B=8)

    def addresses(x, out):
        start = out.untyped_storage().data_ptr()
        assert start != x.untyped_storage().data_ptr()
        shift[(1,)](x, out, 8, B=8)

    def _validate(x, out):
        assert not np.shares_memory(x, out)

    def through_a_helper(x, out):
        _validate(x, out)
        shift[(1,)](x, out, 8, B=8)

    def own_check(x, out):
        guards.check_disjoint(out, x)
        shift[(1,)](x, out, 8, B=8)

    @checked_outputs("out")
    def one_of_two(x, out, lse_out):
        shift[(1,)](x, out, 8, B=8)
        shift[(1,)](x, lse_out, 8, B=8)  # !
"""

OTHERS = '''
    import cupy as cp
    from numba import cuda

    @cuda.jit
    def flip(src, dst):
        i = cuda.grid(1)
        dst[i] = src[len(src) - 1 - i]

    @cuda.jit
    def double(src, dst):
        i = cuda.grid(1)
        dst[i] = 2 * src[i]

    blur = cp.RawKernel("""__global__ void blur(const float* a, float* b) {
      b[threadIdx.x] = a[threadIdx.x + 1];
    }""", "blur")
    negate = cp.RawKernel("""__global__ void negate(const float* a, float* b) {
      b[threadIdx.x] = -a[threadIdx.x];
    }""", "negate")

    def with_numba(x, out):
        flip[4, 256](x, out)  # !
        double[4, 256](x, out)

    def with_cupy(x, dst):
        blur((4,), (256,), (x, dst))  # !
        negate((4,), (256,), (x, dst))

    def from_a_file(x: cp.ndarray, out, grid, block):
        kernel = load_module("filters").get_function("median")
        kernel(grid, block, (x, out))  # !

    def checked(x, out):
        if cp.may_share_memory(x, out):
            x = x.copy()
        blur((4,), (256,), (x, out))
'''

CPP = """
    #define CHECK_APART(a, b) at::assert_no_overlap(a, b)
    __global__ void shift(const float* in, float* out) { out[threadIdx.x] = in[threadIdx.x + 1]; }
    __global__ void negate(const float* in, float* out) { out[threadIdx.x] = -in[threadIdx.x]; }

    void dispatched(torch::Tensor x, torch::Tensor output) {
      auto dense = x.contiguous();
      AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", [&] {
        ns::elsewhere<scalar_t, 4><<<1, 2>>>(dense.data_ptr<scalar_t>(), (scalar_t*)output.data_ptr() + 4);  // !
      });
    }
    void optional(const at::Tensor& x, std::optional<at::Tensor> out_) {
      at::Tensor out = out_.has_value() ? out_.value() : at::empty_like(x);
      shift<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>());  // !
    }
    void maybe_given(const at::Tensor& x, std::optional<at::Tensor> out) {
      at::Tensor y = out.has_value() ? *out : at::empty_like(x);
      shift<<<1, 2>>>(x.data_ptr<float>(), y.data_ptr<float>());  // !
    }
    static void local(at::Tensor x, at::Tensor out) { shift<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>()); }
    namespace {
    void hidden(at::Tensor x, at::Tensor out) { shift<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>()); }
    }
    void pointers(const float* x, float* out) { shift<<<1, 2>>>(x, out); }
    void elementwise(at::Tensor x, at::Tensor out) { negate<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>()); }
    void only_read(at::Tensor x, at::Tensor out) { shift<<<1, 2>>>(out.data_ptr<float>(), x.data_ptr<float>()); }
    void only_a_size(at::Tensor x, at::Tensor out) { elsewhere<<<1, 2>>>(out.data_ptr<float>(), x.size(0) + 1); }
    void copied(at::Tensor x, at::Tensor out) {
      auto before = x.clone();
      shift<<<1, 2>>>(before.data_ptr<float>(), out.data_ptr<float>());
    }
    void addresses(at::Tensor x, at::Tensor out) {
      float *from = x.data_ptr<float>(), *to = out.data_ptr<float>();
      TORCH_CHECK(from != to);
      shift<<<1, 2>>>(from, to);
    }
    void alias(at::Tensor x, at::Tensor out) {
      TORCH_CHECK(!x.is_alias_of(out), "no");
      shift<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>());
    }
    void macro(at::Tensor x, at::Tensor out) {
      CHECK_APART(out, x);
      shift<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>());
    }
    void only_null(at::Tensor x, at::Tensor out) {
      TORCH_CHECK(out.data_ptr() != nullptr && out.size(0) == x.size(0));
      shift<<<1, 2>>>(x.data_ptr<float>(), out.data_ptr<float>());  // !
    }
"""


def test_triton(project):
    project.write("rawguard.toml", 'overlap-checks = ["check_disjoint"]')
    project.assert_marked(RULE, {"a.py": TRITON})


def test_numba_and_cupy(project):
    project.assert_marked(RULE, {"a.py": OTHERS})


def test_cpp(project):
    findings = project.assert_marked(RULE, {"a.cu": CPP}, "--wrappers", "rawguard")
    assert {finding["fix"] for finding in findings} == {"unsafe"}
    assert "nothing checks that `output` does not overlap `x`" in findings[0]["message"]


def test_fixed_python_runs_and_stops_an_overlap(project):
    numpy = pytest.importorskip("numpy")
    code = """
        # A stand-in for a triton kernel.
        class Kernel:
            def __getitem__(self, grid):
                return lambda x, bias, out, n: out.__setitem__(..., x[::-1])

        reverse_kernel = Kernel()

        def reverse(x, out, bias=None):
            assert bias is None or bias.shape == x.shape
            # One block is enough.
            reverse_kernel[(1,)](x, bias, out, len(x))

        def inline(x, out):
            if x.size: reverse_kernel[(1,)](x, None, out, len(x))
    """
    assert "check_outputs" not in project.fixed("a.py", code, *FIX)
    fixed = project.fixed("a.py", code, *FIX, "--wrappers", "rawguard")
    assert "    check_outputs([out], [x, bias])\n    # One block" in fixed
    module = {}
    exec(fixed, module)
    for function in (module["reverse"], module["inline"]):
        x, out = numpy.arange(4), numpy.zeros(4, int)
        function(x, out)
        assert list(out) == [3, 2, 1, 0]
        with pytest.raises(OverlapError):
            function(x, x)


FIXABLE = """
    #include <ATen/core/Tensor.h>
    #define DISPATCH(...) __VA_ARGS__()
    void kernel(float*, float*, float*);

    void run(const at::Tensor& x, const std::optional<at::Tensor>& bias, at::Tensor& out, int mode) {
      float *from = x.data_ptr<float>(), *to = out.data_ptr<float>();
      float* added = bias ? bias->data_ptr<float>() : nullptr;
      if (mode == 0)
        kernel<<<1, 2>>>(from, added, to);
      else
        return;
      switch (mode) {
        case 1: kernel<<<1, 2>>>(from, nullptr, to); break;
      }
      for (int i = 0; i < mode; ++i) {
        int sizes[] = {1, 2};
        DISPATCH([from, added, to, sizes] {
          kernel<<<sizes[0], 2>>>(from, nullptr, to);
          kernel<<<sizes[1], 2>>>(from, added, to);
        });
      }
    }
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_fixed_cpp_compiles(project):
    torch = pytest.importorskip("torch")
    with_aten = project.fixed("a.cu", FIXABLE, *FIX)
    with_rawguard = project.fixed("b.cu", FIXABLE, *FIX, "--wrappers", "rawguard")
    assert "  if (bias) { at::assert_no_overlap(out, *bias); }\n  if (mode == 0)\n" in with_aten
    assert "(out, bias);\n  rawguard::assert_no_overlap(out, x);\n  if (mode == 0)\n" in with_rawguard
    assert with_rawguard.partition("{1, 2};")[2].partition("DISPATCH")[0].count("(out, x)") == 1
    both = with_aten + with_rawguard.replace("void run", "void run_too")
    source = project.write("both.cpp", re.sub("<<<.*?>>>", "", textwrap.dedent(both)))
    folders = [f"-I{torch.__path__[0]}/include", f"-I{rawguard.get_include()}"]
    subprocess.run(["g++", "-std=c++20", "-fsyntax-only", *folders, source], check=True)
