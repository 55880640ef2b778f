"""Fixes of guards keep the file's style, its names and its comments."""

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
