import pytest

RAWGUARD, C10 = ("--wrappers", "rawguard"), ("--wrappers", "c10")
INCLUDE = "#include <rawguard/device.h>\n"
USING_STD = "#include <cuda_runtime.h>\nusing namespace std;\n"
CALL, FIXED = "void f() { ::cudaSetDevice(1); }\n", "void f() { ::rawguard::SetDevice(1); }\n"
SAVE_AND_RESTORE = "void f(int d) { int s; cudaGetDevice(&s); cudaSetDevice(d); cudaSetDevice(s); }"


@pytest.mark.parametrize(
    ("name", "code", "flags", "expected"),
    [
        ("a.cpp", SAVE_AND_RESTORE, RAWGUARD, ["safe"] * 3),
        ("a.cpp", SAVE_AND_RESTORE, (), [None] * 3),
        ("a.cpp", SAVE_AND_RESTORE, C10, [None, "unsafe", "unsafe"]),
        ("a.cpp", "void f(int* n) { cudaGetDeviceCount(n); }", C10, ["safe"]),
        (
            "a.cpp",
            "void f() { int s; cudaGetDevice(&s); work(); cudaSetDevice(s); }",
            RAWGUARD,
            ["safe", "unsafe"],
        ),
        ("a.cpp", "auto p = &cudaSetDevice;", RAWGUARD, ["unsafe"]),
        ("a.cpp", "auto p = &cudaSetDevice;", C10, [None]),
        ("a.cpp", "void f() { CALL(cudaSetDevice, 0); }", RAWGUARD, [None]),
        ("a.cpp", "void f() { DISPATCH(t, { LIB_CHECK(cudaSetDevice(0)); }); }", RAWGUARD, ["unsafe"]),
        ("a.cpp", "void f() { DISPATCH(t, ::cudaSetDevice(0)); }", RAWGUARD, [None]),
        (
            "a.cpp",
            f'#ifdef GPU\n#include <cuda_runtime.h>\n#else\n#include "stubs.h"\n#endif\n{CALL}',
            C10,
            [None],
        ),
        ("a.c", CALL.replace("::", ""), RAWGUARD, [None]),
        ("a.h", CALL.replace("::", ""), RAWGUARD, [None]),
        ("a.h", f"#ifdef __cplusplus\nnamespace n {{}}\n#endif\n{CALL}", RAWGUARD, [None]),
        ("a.h", CALL, RAWGUARD, ["unsafe"]),
        ("a.h", f"#include <vector>\n{CALL.replace('::', '')}", RAWGUARD, ["safe"]),
        ("a.cpp", f"{CALL}int error() {{ return cudaGetLastError(); }}", RAWGUARD, ["unsafe"]),
        ("a.cpp", f"#ifdef _WIN32\n#endif\n{CALL}", RAWGUARD, ["unsafe"]),
        ("a.cpp", f"{USING_STD}int count;\n{CALL}", RAWGUARD, ["safe"]),
        ("a.cpp", f"{USING_STD}int count;\n{CALL}", C10, [None]),
        ("a.cpp", f"{USING_STD}struct string {{}};\n{CALL}", RAWGUARD, [None]),
        ("a.cpp", f"enum Op {{ add, div }};\n{CALL}", RAWGUARD, [None]),
        ("a.cpp", f"enum class Op {{ add, div }};\n{CALL}", RAWGUARD, ["safe"]),
        (
            "a.cpp",
            "static int (*cudaSetDevice)(int);\nint f() { return cudaSetDevice(1); }",
            RAWGUARD,
            [None],
        ),
        ("a.cpp", f"#include <torch/csrc/stable/tensor.h>\n{CALL}", C10, [None]),
        (
            "a.cpp",
            f"{SAVE_AND_RESTORE}\nauto p = &cudaSetDevice;",
            RAWGUARD,
            ["safe", "safe", "unsafe", "unsafe"],
        ),
        ("a.inc", "cudaSetDevice(0);", RAWGUARD, [None]),
        ("a.hip", CALL, RAWGUARD, [None]),
        ("a.cpp", "void f() { hipSetDevice(0); }", C10, [None]),
        ("a.cpp", f"#define cudaSetDevice hipSetDevice\n{CALL}", RAWGUARD, [None]),
        ("a.cpp", f"#ifdef USE_ROCM\n#endif\n{CALL}", RAWGUARD, ["unsafe"]),
        ("a.cu", "__host__ __device__ void f(int* d) { cudaGetDevice(d); }", RAWGUARD, [None]),
        (
            "a.cu",
            "#define BOTH __host__ __device__\nBOTH void f(int* d) { cudaGetDevice(d); }",
            RAWGUARD,
            [None],
        ),
        ("a.cu", "void f() { run([=] __device__ (int* d) { cudaGetDevice(d); }); }", RAWGUARD, [None]),
        ("a.cu", "LIB_INLINE void f(int* d) { cudaGetDevice(d); }", RAWGUARD, ["unsafe"]),
        ("a.cu", "#define GET(d) cudaGetDevice(d)", RAWGUARD, ["unsafe"]),
        (
            "a.cpp",
            "namespace c10::cuda { int GetDeviceCount(int* n) { return cudaGetDeviceCount(n); } }",
            C10,
            [None],
        ),
        ("a.cpp", "void f(int* n) {\n#ifdef GPU\ncudaGetDeviceCount(n);\n#endif\n}", C10, ["safe"]),
        ("a.cpp", f'int x;\n#include "config.h"\n#if GPU\n{CALL}#endif', C10, [None]),
        ("a.cpp", f'int x;\n#include "config.h"\n#if GPU\n{CALL}#endif', RAWGUARD, ["unsafe"]),
        (
            "a.cpp",
            f'#include <cuda_runtime.h>\nint x;\n#include "config.h"\n#if GPU\n{CALL}#endif',
            C10,
            ["unsafe"],
        ),
    ],
)
def test_safety(project, name, code, flags, expected):
    project.write(name, code)
    assert [finding["fix"] for finding in project.findings(*flags)] == expected


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("", ""),
        ("// Licence\n\n", "// About f.\n"),
        ("/* Licence\n */\n#pragma once\n", "\n"),
        ("#ifndef A_H\n#define A_H\n", ""),
        ('#include "a.h"  /* why\n not */\n#include <b>\n', "int x;\n#include <late>\n"),
        ("#include <a>\n", "#ifdef DEBUG\n#include <b>\n#endif\n"),
        ("#include <a>\n", 'extern "C" {\n#include <b.h>\n}\n'),
        ("#include <a>\n#ifdef GPU\n#include <cuda_runtime.h>\n", ""),
        ("#include <a>\n#if CPU\n#else\n", ""),
        (f"#ifdef OTHER\n{INCLUDE}#endif\n#include <a>\n", ""),
        ("#include <a>\n", '#include "ns_open.h"\n'),
        ("#include <a>\n", "#define check(x) x\n#include <b>\n"),
    ],
)
def test_the_include_goes_between(project, above, below):
    fixed = project.fixed("a.cpp", (above + below + CALL + CALL).encode(), *RAWGUARD)
    assert fixed.decode() == above + INCLUDE + below + FIXED + FIXED


def test_the_include_repeats_the_conditions_of_its_calls(project):
    head, body = "#include <a>\n", "void f() {{\n#ifdef WITH_CUDA\n  {}(1);\n#endif\n}}\n"
    assert project.fixed("a.cpp", head + body.format("cudaSetDevice"), *RAWGUARD) == (
        f"{head}#ifdef WITH_CUDA\n{INCLUDE}#endif\n{body.format('rawguard::SetDevice')}"
    )


def test_a_restore_is_not_fixed_while_a_baseline_may_keep_its_switch_raw(project):
    project.write("a.cpp", SAVE_AND_RESTORE.replace("cudaSetDevice(s);", ""))
    project.run("check", "--write-baseline", "known.json")
    flags = (*RAWGUARD, "--baseline", "known.json")
    assert project.fixed("a.cpp", SAVE_AND_RESTORE, *flags) == SAVE_AND_RESTORE
    assert project.findings(*RAWGUARD)[-1]["fix"] == "safe"  # The cache knows the difference.
    assert "cuda" not in project.fixed("a.cpp", SAVE_AND_RESTORE, *flags, "--no-baseline")


def test_a_guard_above_an_if_gets_its_include_outside_that(project):
    head = "#include <ATen/Tensor.h>\n"
    code = 'void f(at::Tensor x) {\n#ifdef A\n#endif\n  k<<<1, 1, 0, s>>>(x);\n}\nPYBIND11_MODULE(X, m) { m.def("f", f); }'
    assert project.fixed("a.cu", head + code, "--unsafe-fixes").startswith(
        f"{head}#include <ATen/DeviceGuard.h>\n"
    )


def test_the_include_is_indented_like_the_one_above(project):
    code = "#if WITH_CUDA\n#  include <cuda_runtime.h>\nvoid f() { cudaSetDevice(1); }\n#endif\n"
    assert "\n#  include <rawguard/device.h>\n" in project.fixed("a.cu", code, "--wrappers", "rawguard")


def test_an_include_that_is_there_is_not_added(project):
    assert project.fixed("a.cpp", INCLUDE + CALL, *RAWGUARD) == INCLUDE + FIXED


def test_no_fix_chooses_wrappers_for_a_project(project):
    code = f"#include <torch/extension.h>\n{SAVE_AND_RESTORE}"
    assert project.fixed("a.cpp", code, "--unsafe-fixes") == code
    assert project.fixed("a.cpp", code, "--unsafe-fixes", *C10) == (
        "#include <torch/extension.h>\n#include <c10/cuda/CUDAFunctions.h>\n"
        "void f(int d) { int s; cudaGetDevice(&s); c10::cuda::SetDevice(d); c10::cuda::MaybeSetDevice(s); }"
    )


def test_a_projects_own_table_may_serve_c_and_hip(project):
    table = 'include = "gpu.h", cudaSetDevice = "gpu_set", hipSetDevice = "gpu_set", restore = "gpu_restore"'
    project.write("rawguard.toml", f"wrappers = {{ {table} }}")
    assert project.fixed("a.c", f"{SAVE_AND_RESTORE}\nvoid g() {{ hipSetDevice(0); }}") == (
        '#include "gpu.h"\nvoid f(int d) { int s; cudaGetDevice(&s); gpu_set(d); gpu_restore(s); }\n'
        "void g() { gpu_set(0); }"
    )
    wrapper = "int gpu_set(int d) { return cudaSetDevice(d); }"
    assert project.fixed("gpu.c", wrapper, "--unsafe-fixes") == wrapper


@pytest.mark.parametrize(
    ("between", "safety"),
    [
        ("", "safe"),
        ("cudaMemset(p, 0, 4); kernel<<<1, 1>>>(p);", "safe"),
        ("warm_up(d);", "unsafe"),
        ("cudaWarmUp(d);", "unsafe"),
        ("Handle handle;", "unsafe"),
        ("pool += d;", "unsafe"),
        ("WARM_UP;", "unsafe"),
        ("kernel<<<blocks(d), 1>>>(p);", "unsafe"),
    ],
)
def test_a_restore_is_safe_only_if_nothing_since_the_save_can_switch(project, between, safety):
    head = "void f(int d, float* p, Pool& pool) { int s; cudaGetDevice(&s); cudaSetDevice(d);"
    project.write("a.cu", f"{head} {between} cudaSetDevice(s); }}")
    assert project.findings(*RAWGUARD)[-1]["fix"] == safety


def test_a_restore_in_a_destructor_is_never_safe(project):
    code = "struct G { int s; G(int d) { cudaGetDevice(&s); cudaSetDevice(d); } ~G() { cudaSetDevice(s); } };"
    project.write("a.cpp", code)
    assert project.findings(*RAWGUARD)[-1]["fix"] == "unsafe"
