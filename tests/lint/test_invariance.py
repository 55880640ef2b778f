"""Findings depend on the code alone: not on the cache, the files named, or the working directory.

`assert_marked` holds every rule's cases to being the same with comments, and with screens off.
"""

import json
import os
import random
import re
import time

import pytest

from rawguard.lint.engine import pool
from rawguard.lint.rules import all_rules
from tests.lint.harness import faults_of


def random_function(rng, count):
    """Its callees, and whether it is bound, guards and launches."""
    return (
        rng.sample(range(count), rng.randint(0, 2)),
        rng.random() < 0.4,
        rng.random() < 0.25,
        rng.random() < 0.4,
    )


def as_cpp(number, function):
    callees, is_bound, guards, launches = function
    lines = [f"void f{number}(at::Tensor x) {{", "c10::cuda::CUDAGuard g(x.device());" * guards]
    lines += ["k<<<1, 1, 0, s>>>();" * launches, *(f"f{callee}(x);" for callee in callees), "}"]
    return f"src/f{number}.cu", "\n".join(
        [*lines, f'PYBIND11_MODULE(e, m) {{ m.def("f", &f{number}); }}' * is_bound]
    )


def as_python(number, function):
    callees, is_bound, guards, launches = function
    lines = ["import torch", f"def _f{number}(x: torch.Tensor):", " pass"]
    lines[2:] = [" with torch.cuda.device_of(x):" if guards else " if x is not None:", "  pass"]
    lines += ["  kernel[grid](x)" * launches, *(f"  m{callee}._f{callee}(x)" for callee in callees)]
    lines += [f"from pkg import m{callee}" for callee in callees]
    return f"pkg/m{number}.py", "\n".join([*lines, f"def entry(x): _f{number}(x)\n" * is_bound])


def with_a_place_in(name, findings):
    return [
        each for each in findings if name in (place["path"] for place in (each, *each.get("related", ())))
    ]


def unguarded_by_brute_force(functions):
    reached = {number for number, (_, is_bound, guards, _) in enumerate(functions) if is_bound and not guards}
    for _ in functions:
        reached |= {
            callee for number in reached for callee in functions[number][0] if not functions[callee][2]
        }
    return {number for number in reached if functions[number][3]}


@pytest.mark.slow
@pytest.mark.parametrize("write", [as_cpp, as_python])
@pytest.mark.parametrize("seed", range(3))
def test_every_edit_updates_the_findings_in_other_files(project, write, seed):
    rng = random.Random(seed)
    functions = [random_function(rng, 10) for _ in range(10)]
    project.write(".git/HEAD", "")
    project.write("pkg/__init__.py", "")
    for number, function in enumerate(functions):
        project.write(*write(number, function))
    seen = set()
    for _ in range(15):
        edited = rng.randrange(10)
        functions[edited] = random_function(rng, 10)
        project.write(*write(edited, functions[edited]))
        moved = rng.randrange(10)
        name, code = write(moved, functions[moved])
        project.write(name, b"\n" * rng.randrange(3) + code.encode())
        findings, alone = project.findings(), write(rng.randrange(10), functions[0])[0]
        assert project.findings(alone) == with_a_place_in(alone, findings)
        assert findings == project.findings("--no-cache")
        launching = {int(re.search(r"\d+", path)[0]) for each in findings for path, _ in faults_of(each)}
        assert launching == unguarded_by_brute_force(functions)
        seen.add(frozenset(launching))
    assert len(seen) > 1


@pytest.fixture
def examples(project):
    """Every rule's examples in one project, and a path that crosses files."""
    project.write("pyproject.toml", "")
    for rule in all_rules().values():
        section = rule.page.partition("\n## Example\n")[2].partition("\n## ")[0]
        for number, (language, code) in enumerate(
            re.findall(r"```(python|cpp)\n(.*?)```", section, re.DOTALL)
        ):
            project.write(f"{rule.name}/library{number}.{'py' if language == 'python' else 'cu'}", code)
    for number, function in enumerate([([1], True, False, False), ([], False, False, True)]):
        project.write(*as_cpp(number, function))
    findings = project.findings("--select", "all", "--no-cache")
    assert {finding["rule"] for finding in findings} == set(all_rules())
    return findings


def test_file_by_file(project, examples):
    for path in sorted(project.root.glob("*/*")):
        name = path.relative_to(project.root).as_posix()
        assert project.findings("--select", "all", name) == with_a_place_in(name, examples)


@pytest.mark.parametrize("is_marked", [True, False])
def test_from_any_working_directory(project, examples, monkeypatch, is_marked):
    if not is_marked:
        (project.root / "pyproject.toml").unlink()
    for folder in ("/", project.root.parent, project.root / "src"):
        monkeypatch.chdir(folder)
        findings = project.findings("--select", "all", "--no-cache", project.root)
        for place in (place for each in findings for place in (each, *each.get("related", ()))):
            place["path"] = os.path.relpath(place["path"], project.root)
        assert findings == examples


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAWGUARD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_change_nothing_however_often_they_are_replaced(project, examples, monkeypatch, method):
    monkeypatch.setattr(pool, "CAN_FORK", method == "fork")
    monkeypatch.setattr(pool, "_MOST_OBJECTS", 0)
    assert project.findings("--select", "all", "--no-cache", "--jobs", "3") == examples


def test_a_damaged_or_unwritable_cache_costs_only_time(project, examples, cache):
    assert not cache.exists()
    assert project.findings("--select", "all") == examples
    (pack,) = cache.glob("lint/*")
    whole, rng = pack.read_bytes(), random.Random(0)
    flipped = [whole[:at] + b"7" + whole[at + 1 :] for at in rng.sample(range(len(whole)), 3)]
    for damaged in (
        whole,
        b"",
        b"\xff" * 9,
        whole[: len(whole) // 2],
        b"0\n",
        json.dumps([]).encode(),
        *flipped,
    ):
        pack.write_bytes(damaged)
        assert project.findings("--select", "all") == examples
    pack.unlink()
    pack.parent.rmdir()
    pack.parent.write_text("not a folder")
    assert project.findings("--select", "all") == examples


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(project, cache, monkeypatch):
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + 10**10)  # so that the files' stamps are trusted
    path = project.write("a.cu", "void f() { cudaSetDevice(1); }")
    before = path.stat()
    assert [finding["rule"] for finding in project.findings()] == ["raw-set-device"]
    time.sleep(0.02)
    path.write_text("void f() { cudaGetDevice(p); }")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [finding["rule"] for finding in project.findings()] == ["raw-get-device"]


def test_new_and_deleted_files_and_configs_are_seen(project, cache):
    project.write(".git/HEAD", "")
    entry, launcher = as_cpp(0, ([1], True, False, False)), as_cpp(1, ([], False, False, True))
    project.write(*entry)
    assert project.findings() == []
    path = project.write(*launcher)
    assert len(project.findings()) == 1
    project.write("rawguard.toml", 'guards = ["f1"]')
    assert project.findings() == []
    project.write("rawguard.toml", "")
    assert len(project.findings()) == 1
    path.unlink()
    assert project.findings() == []


def test_an_unrelated_faulty_config_is_no_error(project):
    project.write(".git/HEAD", "")
    project.write("other/rawguard.toml", "no toml")
    project.write("other/b.cu", "")
    project.write("src/a.cu", "")
    assert project.findings("src") == []
    assert project.run("check").status == 2
