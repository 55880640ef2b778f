"""Fixes of guards and streams are whole, and keep the file's style, its names and its comments."""

import re
import subprocess
import sys
import textwrap

import pytest

HEAD = "#include <torch/extension.h>\n"
LAUNCH = "k<<<1, 1, 0, s>>>();"
BIND = 'PYBIND11_MODULE(ext, m) { m.def("f", &f); }\n'


@pytest.mark.parametrize(
    ("others", "parameters", "checks", "guard"),
    [
        (
            "void g(at::Tensor t) { at::cuda::CUDAGuard on{(char)t.get_device()}; }\n",
            "at::Tensor x",
            "",
            "at::cuda::CUDAGuard device_guard{(char)x.get_device()};",
        ),
        ("", "at::Tensor sizes, at::Tensor x", "CHECK_CUDA(x);", "device_guard(at::device_of(x));"),
        ("", "std::vector<at::Tensor> xs", "", "device_guard(at::device_of(at::TensorList(xs)));"),
        ("", "at::Tensor x, int device_guard", "", "device_guard1(at::device_of(x));"),
        ("", "torch::stable::Tensor x", "", "accelerator::DeviceGuard device_guard(x.get_device_index());"),
    ],
)
def test_the_guard_suits_the_file(project, others, parameters, checks, guard):
    code = f"{HEAD}{others}void f({parameters}) {{ {checks} {LAUNCH} }}\n{BIND}"
    assert guard in project.fixed("a.cu", code, "--unsafe-fixes")
    assert project.findings() == []


def test_two_fixes_declare_two_names(project):
    body = "c10::cuda::CUDAGuard{x.device()}; work(); c10::cuda::CUDAGuard{y.device()};"
    code = f"{HEAD}void f(at::Tensor x, at::Tensor y) {{ {body} {LAUNCH} }}\n{BIND}"
    fixed = project.fixed("a.cu", code, "--unsafe-fixes")
    assert [fixed.count(name) for name in (" guard{", " guard1{", " device_guard(")] == [1, 1, 1]


def test_half_a_comment_is_not_moved(project):
    code = "void f(Tensor x) {\n  go(getCurrentCUDAStream());\n  CUDAGuard g(x.device());  /* a\n b */\n}\n"
    assert project.fixed("a.cu", code, "--unsafe-fixes") == code
    assert [finding["rule"] for finding in project.findings()] == ["late-guard"]


@pytest.mark.parametrize("gap", [" ", "\n  "])
def test_an_ignore_comment_stays_by_its_line(project, gap):
    comment = "// rawguard: ignore[default-stream]: on purpose"
    code = f"{HEAD}void f(at::Tensor x) {{{gap}{comment}\n  k<<<1, 1>>>();\n}}\n{BIND}"
    assert "device_guard" in project.fixed("a.cu", code, "--unsafe-fixes")
    assert project.findings() == []


@pytest.mark.parametrize("target", ["../outside.cu", "vendored/a.cu"])
def test_no_link_is_followed_out_of_the_project_or_into_an_excluded_folder(project, target):
    code = b"void f() { cudaSetDevice(1); }\n"
    project.write("rawguard.toml", 'exclude = ["vendored"]\nwrappers = "rawguard"')
    inside, linked = project.write("real.cu", code), project.write(target, code)
    (project.root / "link.cu").symlink_to(target)
    assert project.run("check", "--fix").status == 1
    assert (inside.read_bytes() == code, linked.read_bytes() == code) == (False, True)


def guarded_tensor(project, parameters, body, others=""):
    code = f"{HEAD}{others}\nvoid f({parameters}) {{\n  {body}\n}}\n{BIND}"
    guard = re.search(r"device_of\((.*)\)\);", project.fixed("a.cu", code, "--unsafe-fixes"))
    return guard and guard[1]


@pytest.mark.parametrize(
    ("body", "tensor"),
    [
        ("k<<<1, 1, 0, s>>>(b.data_ptr<float>(), a.size(0), *a.data_ptr<float>());", "b"),
        ("auto* p = b.contiguous().data_ptr<float>(); start(a.numel(), p + 1);", "b"),
        ("Params all; all.p = b.data_ptr(); k<<<1, 1, 0, s>>>(all);", "b"),
        ("auto out = at::empty({1}, b.options().dtype(a.dtype())); k<<<1, 1, 0, s>>>(boxed(out));", "b"),
        ("TORCH_CHECK(!a.is_cuda()); k<<<1, 1, 0, s>>>(a, b);", "b"),
        ("k<<<1, 1, 0, s>>>(a.defined() ? a.data_ptr() : nullptr, b.data_ptr());", "b"),
        ("a = a.to(b.device()); k<<<1, 1, 0, s>>>(a.data_ptr());", "b"),
        ("if (a.is_cuda()) a = a.cpu(); k<<<1, 1, 0, s>>>(b.data_ptr());", "b"),
        ("k<<<1, 1, 0, s>>>(a.size(0), b.size(0));", None),
    ],
)
def test_the_guard_takes_a_tensor_that_is_shown_to_be_on_the_gpu(project, body, tensor):
    launcher = "void start(int n, float* p) { k<<<1, 1, 0, s>>>(n, p); }"
    assert guarded_tensor(project, "at::Tensor a, at::Tensor b", body, launcher) == tensor


def test_the_guard_stands_below_the_checks_and_above_the_queries(project):
    checks = "  if (!x.is_cuda()) return on_cpu(x);\n  TORCH_CHECK(x.dim() == 2);\n"
    rest = f"  TORCH_CHECK(at::cuda::getCurrentDeviceProperties()->major > 7);\n  {LAUNCH}\n}}\n{BIND}"
    head = f"{HEAD}void g(at::Tensor t) {{ c10::cuda::CUDAGuard on(t.device()); }}\nvoid f(at::Tensor x) {{\n"
    guard = "  c10::cuda::CUDAGuard device_guard(x.device());\n"
    assert project.fixed("a.cu", head + checks + rest, "--unsafe-fixes") == head + checks + guard + rest


def test_pytorch_may_come_through_a_header_of_the_projects(project):
    project.write(".git/HEAD", "")
    code = f'#include "common/helper.h"\nvoid f(Tensor x) {{ k<<<1, 1>>>(x); }}\n{BIND}'
    project.write("include/common/helper.h", "struct Tensor {};")
    assert project.fixed("src/a.cu", code, "--unsafe-fixes") == code
    assert not any("c10" in each["help"] or "at::" in each["help"] for each in project.findings())
    project.write("include/common/helper.h", f"{HEAD}using at::Tensor;")
    project.fixed("src/a.cu", code, "--unsafe-fixes")
    assert project.findings() == []


@pytest.mark.parametrize(
    "code",
    [
        "auto f(at::Tensor x) -> decltype(start(x)) { return start(x); }",
        "namespace in { struct f { int n; f(at::Tensor x) : n(start(x)) {} }; }\nint f(at::Tensor x) { return in::f(x).n; }",
    ],
)
def test_one_guard_settles_an_odd_head(project, code):
    code = f"{HEAD}int start(at::Tensor x) {{ {LAUNCH} }}\n{code}\n{BIND}"
    assert project.fixed("a.cu", code, "--unsafe-fixes").count("device_guard") == 1
    assert project.findings() == []


def test_a_fix_that_would_make_a_finding_is_held_back(project):
    helper = "void start(float* p) { k<<<1, 1>>>(p); }\n"
    late = "void f(at::Tensor x) {\n  start(p);  // rawguard: ignore[unguarded-launch]: why\n  c10::cuda::CUDAGuard g(x.device());\n}\n"
    project.write("a.cu", HEAD + helper + late + BIND)
    project.write("b.cu", HEAD + "void other(at::Tensor x) { k<<<1, 1>>>(x); }")
    result = project.run("check", "--fix", "--unsafe-fixes", "--select", "default-stream,late-guard")
    assert "not fixed: a.cu: `default-stream` in `start`, since `late-guard` would be reported" in result.err
    assert ["Stream()" in (project.root / name).read_text() for name in ("a.cu", "b.cu")] == [False, True]


def test_a_finding_that_only_a_fix_brings_out_is_not_fixed(project):
    named = "void one(at::Tensor t) { k<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(t); }\n" * 2
    code = (
        f"{HEAD}{named}void probe() {{ k<<<1, 1>>>(p); }}\nvoid clear(at::Tensor t) {{ k<<<1, 1>>>(t); }}\n"
    )
    fixed = project.fixed("a.cu", code, "--unsafe-fixes")
    assert ("k<<<1, 1>>>(p)" in fixed, "k<<<1, 1>>>(t)" in fixed) == (True, False)


def test_no_fix_is_promised_beside_a_launch_that_has_no_finding(project):
    helper = "void start(float* p) { k<<<1, 1>>>(p); }"
    project.write("a.cu", f"{HEAD}{helper}\nvoid unbound(at::Tensor x) {{ start(p); k<<<1, 1>>>(x); }}")
    assert [each["fix"] for each in project.findings("--select", "default-stream")] == [None]


def test_a_hint_that_the_first_guard_makes_a_warning_holds_no_fix_back(project):
    kernel = "import torch, triton\n@triton.jit\ndef k(x): ...\n"
    launcher = "def scale(x: torch.Tensor):\n    k[(1,)](x)\n"
    project.write("lib/a.py", f"{kernel}{launcher}def table():\n    return torch.ones(3, device='cuda:0')\n")
    project.write("lib/b.py", kernel + launcher)
    project.run("check", "--fix", "--unsafe-fixes")
    assert [each["rule"] for each in project.findings()] == ["hard-coded-device"]


def test_work_moves_together_where_its_namespace_is_hidden(project):
    code = "void start(float* p) { k<<<1, 1>>>(p); }\nvoid f(at::Tensor x) { start(p); k<<<1, 1>>>(x); }\n"
    inner = f"namespace app {{ namespace c10 {{}}\n{code}}}\nusing namespace app;\n"
    fixed = project.fixed("a.cu", HEAD + inner + BIND, "--select", "default-stream", "--unsafe-fixes")
    assert fixed.count("0, ::c10::cuda::getCurrentCUDAStream()>>>") == 2


def test_work_in_two_files_moves_together_or_not_at_all(project):
    project.write(".git/HEAD", "")
    entry = f"{HEAD}void f(at::Tensor x) {{ start(p); k<<<1, 1>>>(x); }}\n{BIND}"
    project.write("b.cu", f"{HEAD}void start(float* p) {{ k<<<1, 1>>>(p); }}")
    options = "--select", "default-stream", "--unsafe-fixes"
    assert project.fixed("a.cu", entry, *options) == entry
    assert "work in b.cu must move with it" in project.run("check", "--fix", *options, "a.cu").err
    assert project.run("check", "--fix", *options).status == 0


@pytest.mark.parametrize(
    ("parameters", "more"),
    [
        ("", "thrust::sort(thrust::device, p, p + n);"),
        ("", "cublasSgemm(handle_, a, b);"),
        ("", "cudaMemcpyToSymbol(table, p, 4);"),
        ("", "k<<<CONFIGURATION>>>(p);"),
        ("", "k<<<1, 1, 0, member_>>>(p);"),
        ("", "c10::cuda::CUDAGuard later(x.device());"),
        (", cudaStream_t a, cudaStream_t b", ""),
    ],
)
def test_no_stream_fix_is_offered_for_a_part(project, parameters, more):
    project.write("a.cu", f"{HEAD}void f(at::Tensor x{parameters}) {{ k<<<1, 1>>>(x); {more} }}")
    assert [each["fix"] for each in project.findings("--select", "default-stream")] == [None]


def test_a_place_for_a_stream_is_not_used_as_one(project):
    code = f"{HEAD}void f(at::Tensor x, cudaStream_t& made) {{ k<<<1, 1>>>(x); cudaStreamCreate(&made); }}"
    assert "k<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>" in project.fixed(
        "a.cu", code, "--unsafe-fixes"
    )


KERNELS = 'import cupy, torch, triton\n@triton.jit\ndef kernel(x): ...\nRAW = cupy.RawKernel("", "k")\n'


@pytest.mark.parametrize(
    ("parameters", "body", "guard"),
    [
        ("xs: list[torch.Tensor]", "for x in xs:\n  kernel[(1,)](x)", "torch.cuda.device(x.get_device())"),
        ("x: torch.Tensor", "RAW((1,), (1,), (x.data_ptr(),))", "torch.cuda.device(x.get_device())"),
        ("x: torch.Tensor", "x = x.cuda()\nkernel[(1,)](x)", None),
        (
            "a: torch.Tensor, x: torch.Tensor",
            "kernel[(1,)](a if a.is_cuda else a.cuda(), x)",
            "torch.cuda.device(x.get_device())",
        ),
        ("x: torch.Tensor | None", "kernel[(1,)](x)", None),
        ("x", "n = torch.cuda.current_stream()\nassert x is not None\nkernel[(x.numel(),)](x, n)", None),
        ("x: torch.Tensor", 'kernel[(1,)](x, torch.empty(1, device="cuda:0"))', None),
        ("x: torch.Tensor", "kernel[(1,)](x)\nyield\nkernel[(1,)](x, torch.cuda.current_stream())", None),
        ("x: torch.Tensor", "kernel[(1,)](x)\nxpu = 1", "torch.cuda.device(x.device if x.is_cuda else -1)"),
    ],
)
def test_a_python_guard_takes_what_is_sure_to_be_a_tensor(project, parameters, body, guard):
    code = f"{KERNELS}def f({parameters}):\n{textwrap.indent(body, '  ')}\n"
    fixed = project.fixed("a.py", code, "--select", "unguarded-launch", "--unsafe-fixes")
    assert re.findall(r"with (.*):", fixed) == ([guard] if guard else [])
    assert bool(project.findings("--select", "unguarded-launch")) == (guard is None)


@pytest.mark.parametrize(
    ("flags", "guard"), [((), "a.device"), (("--wrappers", "rawguard"), "DeviceGuard(a.device.id)")]
)
def test_a_guard_for_cupy_covers_all_the_work(project, flags, guard):
    head = 'import cupy\nRAW = cupy.RawKernel("", "k")\ndef f(a):\n  assert a.ndim == 1\n'
    body = "  out = cupy.empty_like(a)\n  RAW((1,), (1,), (a, out))\n  return out * 2\n"
    project.write("a.py", head + body)
    (finding,) = project.findings("--select", "unguarded-launch", *flags)
    assert (finding["severity"], "torch" in finding["help"] + finding["message"]) == ("hint", False)
    fixed = project.fixed("a.py", head + body, "--select", "unguarded-launch", "--unsafe-fixes", *flags)
    assert fixed.endswith(f"  with {guard}:\n{textwrap.indent(body, '  ')}")


@pytest.mark.slow
def test_a_python_guard_survives_a_compiled_graph(project):
    code = """
        import torch
        class Kernel:
            def __getitem__(self, grid):
                return torch.Tensor.neg_
        kernel = Kernel()
        @torch.compile(backend="eager", fullgraph=True)
        def flip(x: torch.Tensor):
            kernel[(1,)](x)
            return x + 3
    """
    assert "with torch.cuda.device(" in project.fixed("a.py", code, "--unsafe-fixes")
    script = "import a, torch; assert a.flip(torch.ones(1)).item() == 2"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_guard_is_written_for_only_one_of_two_heads(project):
    heads = "#ifdef OLD\nvoid f(at::Tensor x, int) {\n#else\nvoid f(at::Tensor x) {\n#endif\n"
    code = f"{HEAD}{heads}  {LAUNCH}\n}}\n{BIND}"
    assert project.fixed("a.cu", code, "--unsafe-fixes") == code


def test_a_guard_that_needs_a_gpu_is_not_written_above_a_path_for_the_host(project):
    checks = "bool on_gpu = is_on_gpu(x); if (on_gpu) { CHECK_CUDA(x); } else { CHECK_CPU(x); }"
    code = f"void f(TensorView x) {{ {checks} if (on_gpu) {LAUNCH} }}\nTVM_FFI_DLL_EXPORT_TYPED_FUNC(f, f);\n"
    assert project.fixed("a.cu", code, "--unsafe-fixes") == code
    assert [finding["rule"] for finding in project.findings()] == ["unguarded-launch"]
