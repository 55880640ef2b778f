"""Baselines and ignore comments from when each launch and each call on import was a finding of its own."""

import json
import re

import pytest

RULES = ("--select", "unguarded-launch,import-time-cuda,late-guard,discarded-guard")
# `<rule>` ends each line that was reported then.
FILES = {
    "setup.py": "",
    "csrc/kernels.cu": """
        #include <torch/extension.h>
        #define LAUNCH(x) third<<<1, 1, 0, s>>>(x) /* <unguarded-launch> */
        namespace ops {
        void launch(float* x, cudaStream_t s) {
          first<<<1, 1, 0, s>>>(x);  // <unguarded-launch>
          second<float><<<1, 1, 0, s>>>(x);  // <unguarded-launch>
        }
        void direct(at::Tensor x, cudaStream_t s) {
          first<<<1, 1, 0, s>>>(x.data_ptr<float>());  // <unguarded-launch>
          first<<<1, 1, 0, s>>>(x.data_ptr<float>());  // <unguarded-launch>
          LAUNCH(x.data_ptr<float>());
        }
        void late(at::Tensor x) {
          auto s = at::cuda::getCurrentCUDAStream();  // <late-guard>
          c10::cuda::CUDAGuard guard(x.device());
          first<<<1, 1, 0, s>>>(x.data_ptr<float>());
        }
        }
    """,
    "csrc/bind.cpp": """
        #include <torch/extension.h>
        void forward(at::Tensor x) { ops::launch(x.data_ptr<float>(), at::cuda::getCurrentCUDAStream()); }
        void discards(at::Tensor x) {
          c10::cuda::CUDAGuard{x.device()};  // <discarded-guard>
        }
        PYBIND11_MODULE(X, m) {
          m.def("forward", &forward);
          m.def("direct", &ops::direct);
          m.def("late", &ops::late);
        }
    """,
    "library/__init__.py": "from . import ops\n",
    "library/ops.py": """
        import torch
        def capability():
            return torch.cuda.get_device_capability()
        NAME = torch.cuda.get_device_name()  # <import-time-cuda>
        MAJOR = capability()[0]  # <import-time-cuda>
        class Config:
            device = torch.cuda.current_device()  # <import-time-cuda>
    """,
}
# As `--write-baseline` wrote it for those files.
FORMAT_1 = """\
{
  "rawguard-baseline": 1,
  "findings": [
    {"path": "csrc/bind.cpp", "rule": "discarded-guard", "scope": "discards", "code": "CUDAGuard", "count": 1},
    {"path": "csrc/kernels.cu", "rule": "late-guard", "scope": "ops::late", "code": "getCurrentCUDAStream()", "count": 1},
    {"path": "csrc/kernels.cu", "rule": "unguarded-launch", "scope": "LAUNCH", "code": "third", "count": 1},
    {"path": "csrc/kernels.cu", "rule": "unguarded-launch", "scope": "ops::direct", "code": "first", "count": 2},
    {"path": "csrc/kernels.cu", "rule": "unguarded-launch", "scope": "ops::launch", "code": "first", "count": 1},
    {"path": "csrc/kernels.cu", "rule": "unguarded-launch", "scope": "ops::launch", "code": "second", "count": 1},
    {"path": "library/ops.py", "rule": "import-time-cuda", "scope": "", "code": "capability()", "count": 1},
    {"path": "library/ops.py", "rule": "import-time-cuda", "scope": "", "code": "torch.cuda.get_device_name()", "count": 1},
    {"path": "library/ops.py", "rule": "import-time-cuda", "scope": "Config", "code": "torch.cuda.current_device()", "count": 1}
  ]
}
"""


@pytest.fixture
def old(project):
    for name, code in FILES.items():
        project.write(name, code)
    project.write("known.json", FORMAT_1)
    return project


def edit(project, name, old, new):
    path = project.root / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_format_1_hides_all_that_it_hid(old):
    assert {finding["rule"] for finding in old.findings(*RULES)} == set(RULES[1].split(","))
    for paths in ((), *((name,) for name in FILES)):
        result = old.run("check", *RULES, "--baseline", "known.json", *paths)
        assert (result.status, result.out, "gone" in result.err) == (0, "", False)


def test_a_partial_write_keeps_the_old_entries_that_it_did_not_check(old):
    for path in ("library", "csrc/bind.cpp", "csrc/kernels.cu"):
        old.run("check", *RULES, path, "--write-baseline", "known.json")
        assert old.findings(*RULES, "--baseline", "known.json") == []
    old.run("check", *RULES, "--write-baseline", "known.json")
    written = json.loads((old.root / "known.json").read_text())
    assert (written["rawguard-baseline"], any("format" in row for row in written["findings"])) == (2, False)


def test_in_format_2_a_renamed_kernel_is_not_new_and_a_new_entry_point_is(old):
    old.run("check", *RULES, "--write-baseline", "known.json")
    edit(old, "csrc/kernels.cu", "first<<<", "renamed<<<")
    assert old.findings(*RULES, "--baseline", "known.json") == []
    backward = (
        "void backward(at::Tensor y) { ops::launch(y.data_ptr<float>(), at::cuda::getCurrentCUDAStream()); }"
    )
    edit(
        old,
        "csrc/bind.cpp",
        "PYBIND11_MODULE(X, m) {",
        f'{backward}\nPYBIND11_MODULE(X, m) {{ m.def("b", &backward);',
    )
    (finding,) = old.findings(*RULES, "--baseline", "known.json")
    assert (finding["rule"], finding["path"], finding["line"]) == ("unguarded-launch", "csrc/bind.cpp", 6)


@pytest.mark.parametrize("form", ["ignore[{}]: known", "ignore[device]: known", "ignore-file[{}]: known"])
def test_ignore_comments_still_hide_and_are_in_use(project, form):
    for name, code in FILES.items():
        lines, seen = [], set()
        for line in code.split("\n"):
            mark = re.search(r"<([a-z]+-[a-z-]+)>", line)
            if mark and not ("-file" in form and mark[1] in seen):
                line = line.replace(mark[0], f"rawguard: {form.format(mark[1])}")
                seen.add(mark[1])
            lines.append(line)
        project.write(name, "\n".join(lines))
    assert project.findings(*RULES) == []
