"""`rawguard init`, judged by what TOML and YAML parsers, pre-commit and lintrunner make of its files."""

import io
import json
import tomllib

import pytest
import yaml

from tests.lint.harness import commit_all, run

OLD_DEBT = "void start() { cudaSetDevice(1); use(); }\n"
UNGUARDED = """#include <torch/extension.h>
void scale(torch::Tensor x) { scale_kernel<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
"""
OTHER_HOOK = {"id": "true", "name": "true", "entry": "true", "language": "system"}
OTHER_REPO = (
    "- repo: local  # ours\n  hooks:\n  - {id: 'true', name: 'true', entry: 'true', language: system}"
)


def files_in(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts
    }


def set_up(project):
    """Run it twice, since the second run must change nothing. Return the config and what was printed."""
    (project.root / ".git").mkdir(exist_ok=True)
    first = project.run("init", "--yes")
    assert first.status == 0, first.err
    written = files_in(project.root)
    assert project.run("init", "--yes").status == 0
    assert files_in(project.root) == written
    config = project.root / "rawguard.toml"
    return tomllib.loads(config.read_text("utf-8-sig")) if config.exists() else None, first.out


def test_todays_findings_pass_and_later_ones_do_not(project):
    project.write("a.cu", OLD_DEBT)
    assert set_up(project)[0] == {"baseline": "rawguard-baseline.json"}
    assert project.findings() == []
    project.write("b.cu", UNGUARDED)
    assert project.run("init", "--yes").status == 0
    assert [finding["rule"] for finding in project.findings()] == ["unguarded-launch"]


def test_it_sets_up_the_root_from_any_folder(project, monkeypatch):
    monkeypatch.chdir(project.write("src/a.cu", OLD_DEBT).parent)
    set_up(project)
    assert (
        json.loads((project.root / "rawguard-baseline.json").read_text())["findings"][0]["path"] == "src/a.cu"
    )


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("\n", 1), ("no\n", 1), ("", 2)])
def test_it_shows_what_it_will_write_and_asks(project, monkeypatch, answer, status):
    project.write("a.cu", OLD_DEBT)
    before = files_in(project.root)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    result = project.run("init")
    assert '+baseline = "rawguard-baseline.json"' in result.out.partition("[y/N]")[0]
    assert result.status == status
    assert (files_in(project.root) == before) == bool(status)


def test_other_peoples_code_is_left_out(project):
    theirs = ["third_party/x/a.cu", "src/3rdparty/a.cu", "extern/fmt/a.cu", "lib[1]/a.cu", "nested/a.cu"]
    ours = ["src/a.cu", "external/ours.cu", "lib1/a.cu", "src/nested/a.cu"]
    for name in theirs + ours:
        project.write(name, OLD_DEBT)
    project.write("extern/fmt/LICENSE", "")
    project.write("nested/.git", "gitdir: elsewhere")
    project.write(".gitmodules", '[submodule "lib"]\n\tpath = lib[1]\n\turl = ../lib\n')
    set_up(project)
    assert project.run("check", "--show-files").out.split() == sorted(ours)


def test_its_own_guards_are_named(project):
    project.write(
        "scope.h",
        """
        struct OnGpu {
          int before;
          OnGpu(int gpu) { cudaGetDevice(&before); cudaSetDevice(gpu); }
          ~OnGpu() { cudaSetDevice(before); }
        };
        struct Buffer {
          Buffer(int gpu) { cudaGetDevice(&before); cudaSetDevice(gpu); cudaMalloc(&data, 4); }
          ~Buffer() { cudaSetDevice(gpu); cudaFree(data); }
        };
        #define ON_DEVICE_OF(x) const c10::cuda::CUDAGuard guard((x).device())
        """,
    )
    project.write(
        "scope.py",
        """
        import contextlib, torch

        @contextlib.contextmanager
        def beside(x):
            with torch.cuda.device(x.device):
                yield

        @contextlib.contextmanager
        def training(model, batch):
            with torch.cuda.device(batch.device):
                yield
        """,
    )
    assert set_up(project)[0]["guards"] == ["ON_DEVICE_OF", "OnGpu", "beside"]


@pytest.mark.parametrize(
    ("code", "wrappers"),
    [
        ("void f() { c10::cuda::SetDevice(1); }", "c10"),
        ("void f() { rawguard::SetDevice(1); }", "rawguard"),
        ("#include <torch/extension.h>\nvoid f() { cudaSetDevice(1); }", None),
    ],
)
def test_the_wrappers_that_it_calls_are_chosen(project, code, wrappers):
    project.write("a.cu", code)
    assert set_up(project)[0].get("wrappers") == wrappers


def test_its_own_wrappers_are_chosen_if_they_can_stand_in_for_the_raw_calls(project):
    project.write("include/gpu/device.h", "namespace gpu { cudaError_t Use(int); void Count(int*); }")
    project.write(
        "src/device.cpp",
        """
        #include "gpu/device.h"
        namespace gpu {
        cudaError_t Use(int index) { return cudaSetDevice(index); }
        void Count(int* count) { cudaGetDeviceCount(count); }
        }
        """,
    )
    assert set_up(project)[0]["wrappers"] == {"include": '"gpu/device.h"', "cudaSetDevice": "gpu::Use"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rawguard.toml", "# Ours.\nexclude = ['gen']  # generated\n\n[run]\nignore = ['stray-context']\n"),
        (
            "pyproject.toml",
            "[project]\nname = 'a'\n\n[tool.rawguard]\nexclude = ['gen']\n\n[tool.b]\nc = 1\n",
        ),
        ("rawguard.toml", "\ufeffexclude = ['gen']\r\n# Grüße"),
    ],
)
def test_a_config_keeps_all_that_it_holds(project, name, text):
    project.write("a.cu", OLD_DEBT)
    project.write("third_party/a.cu", "")
    path = project.write(name, text.encode())
    set_up(project)
    kept = [line for line in path.read_bytes().decode().splitlines() if line and "baseline" not in line]
    assert kept == list(filter(None, text.splitlines()))
    assert [each.name for each in project.root.glob("*.toml")] == [name]
    assert project.findings() == []


@pytest.mark.parametrize(
    "text",
    [
        f"repos:\n{OTHER_REPO}",
        f"# Ours.\nrepos:\n{OTHER_REPO}\n\n# The end.\nci:\n  skip: [a]\n",
        f"\ufeffrepos:\n{OTHER_REPO}\n# Grüße\n".replace("\n", "\r\n"),
        "repos:\n" + "".join(f"    {line}\n" for line in OTHER_REPO.splitlines()) + "fail_fast: true",
        "repos:\n- repo: local\n  hooks:\n  - id: a\n    entry: |\n      one\n      # two\n\nfail_fast: true\n",
        "repos: []\n",
        json.dumps({"repos": [{"repo": "local", "hooks": [OTHER_HOOK]}]}),
    ],
)
def test_pre_commits_config_keeps_all_that_it_holds(project, text):
    project.write("a.cu", OLD_DEBT)
    path = project.write(".pre-commit-config.yaml", text.encode())
    set_up(project)
    changed = path.read_bytes().decode()
    config = yaml.safe_load(changed)
    (ours,) = (repo for repo in config["repos"] if repo["hooks"][0]["id"] == "rawguard")
    config["repos"].remove(ours)
    assert config == yaml.safe_load(text)
    letters = iter(changed)
    assert all(letter in letters for letter in text)
    assert changed.count("\r\n") == (changed.count("\n") if "\r" in text else 0)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".pre-commit-config.yaml", "repos: [", "not valid YAML"),
        (".pre-commit-config.yaml", "", "no list of `repos`"),
        (".lintrunner.toml", "[[linter]", "[[linter]] can be added"),
        ("rawguard.toml", "select = 1", "must be a list"),
    ],
)
def test_a_faulty_file_is_named_and_nothing_is_written(project, name, text, cause):
    project.write("a.cu", OLD_DEBT)
    project.write(name, text)
    before = files_in(project.root)
    result = project.run("init", "--yes")
    assert (result.status, files_in(project.root)) == (2, before)
    assert name in result.err and cause in result.err


def test_it_says_if_git_would_leave_the_baseline_out(project):
    project.write("a.cu", OLD_DEBT)
    project.write(".gitignore", "*.json")
    assert "git add -f rawguard-baseline.json" in set_up(project)[1]


@pytest.mark.parametrize(
    ("test", "command"),
    [
        (
            "import torch\nx = torch.ones(1, device='cuda')",
            "rawguard run --vary --elsewhere pytest lib/tests",
        ),
        (
            "import torch\nx = torch.ones(1, device='cuda:0')",
            "rawguard run --vary --second-gpu pytest lib/tests",
        ),
        ("import cupy", "rawguard run --vary pytest lib/tests"),
    ],
)
def test_it_ends_with_the_commands_that_suit_the_tests(project, test, command):
    project.write("lib/tests/ops/test_a.py", test)
    assert set_up(project)[1].splitlines()[-1].partition("#")[0].strip() == command


def test_the_command_names_the_main_suite_if_there_is_one(project):
    for folder in ("tests", "scripts", "lib/tests"):
        project.write(f"{folder}/test_a.py", "import cupy")
    assert set_up(project)[1].splitlines()[-1].partition("#")[0].strip() == "rawguard run --vary pytest tests"


def test_the_real_hook_passes_a_clean_commit_and_stops_a_new_launch(project):
    project.write("a.cu", OLD_DEBT)
    project.write(".pre-commit-config.yaml", f"repos:\n{OTHER_REPO}\n")
    commit_all(project.root)
    set_up(project)
    run("pre-commit", "install")
    commit = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Change")
    project.write("a.cu", f"// A comment.\n{OLD_DEBT}")
    run("git", "add", "-A")
    run(*commit)
    project.write("b.cu", UNGUARDED)
    run("git", "add", "-A")
    run(*commit, status=1)
    assert "unguarded-launch" in run("pre-commit", "run", status=1)


def test_the_real_lintrunner_passes_todays_code_and_stops_a_new_launch(project):
    project.write("a.cu", OLD_DEBT)
    project.write(
        ".lintrunner.toml", "[[linter]]\ncode = 'A'\ninclude_patterns = ['*.txt']\ncommand = ['true']"
    )
    commit_all(project.root)
    set_up(project)
    run("lintrunner", "--all-files")
    project.write("src/b.cu", UNGUARDED)
    assert "unguarded-launch" in run("lintrunner", "src/b.cu", status=1)
