"""What a hint is: when it is shown, what it counts for, and what a project's wrappers make of it."""

import json

import pytest

GET = "raw-get-device"
QUERY = "int sms() {\n  int d, n;\n  cudaGetDevice(&d);\n  cudaDeviceGetAttribute(&n, kCount, d);\n  return n;\n}\n"


def severities(project, *arguments):
    return [finding["severity"] for finding in project.findings(*arguments)]


def test_a_hint_is_counted_and_passes(project):
    project.write("a.cu", QUERY)
    result = project.run("check")
    assert (result.status, result.out) == (0, "")
    assert f"1 hint not shown. To see hints, add `--extend-select {GET}`." in result.err


@pytest.mark.parametrize(
    ("config", "arguments", "expected"),
    [
        ("", ("--select", "device"), []),
        ("", ("--select", GET), ["hint"]),
        ("", ("--select", "all"), ["hint"]),
        ("", ("--extend-select", GET), ["hint"]),
        (f'select = ["{GET}"]', (), ["hint"]),
        (f'select = ["{GET}"]', ("--select", "device"), []),
        ('wrappers = "c10"', (), ["warning"]),
        ("", ("--wrappers", "rawguard"), ["warning"]),
    ],
)
def test_naming_its_rule_or_some_wrappers_shows_it(project, config, arguments, expected):
    project.write("rawguard.toml", config)
    project.write("a.cu", QUERY)
    assert severities(project, *arguments) == expected


def test_a_hidden_hint_is_not_fixed(project):
    code = "import torch\nON = torch.cuda.is_available()\n"
    assert project.fixed("a.py", code, "--unsafe-fixes") == code
    assert project.fixed("a.py", code, "--unsafe-fixes", "--select", "import-time-cuda") != code


def test_an_ignore_comment_on_it_is_used(project):
    project.write("a.cu", QUERY.replace("(&d);", f"(&d);  // rawguard: ignore[{GET}]"))
    assert project.run("check").err == "Checked 1 file: no findings.\n"


def test_its_baseline_entry_is_used_and_kept_but_never_added(project):
    project.write("a.cu", QUERY)
    counts = []
    for flags in ((), ("--select", GET), ()):
        project.run("check", *flags, "--write-baseline", "known.json")
        counts.append(len(json.loads((project.root / "known.json").read_text())["findings"]))
    assert counts == [0, 1, 1]
    assert project.run("check", "--baseline", "known.json").err == "Checked 1 file: no findings.\n"


@pytest.mark.parametrize(
    ("name", "code", "has_wrappers"),
    [
        ("b.cu", "void f() { c10::cuda::SetDevice(1); }", True),
        ("b.cu", "#define SET(d) ::c10 :: cuda /* ours */ ::SetDevice(d)", True),
        ("b.cu", "void f() { rawguard::DeviceGuard guard(1); }", True),
        ("b.py", "from rawguard.runtime import set_device as bind\ndef f(): bind(1)", True),
        ("b.cu", "void f() { own::SetDevice(1); }  // not c10::cuda::SetDevice", False),
        ("b.py", "import torch\ntorch.cuda.device(1).set_device(1)  # rawguard.runtime.set_device", False),
    ],
)
@pytest.mark.parametrize("selection", [(), ("--select", GET)])
def test_any_file_gives_a_project_wrappers_whichever_is_checked(project, name, code, has_wrappers, selection):
    project.write(".git/HEAD", "")
    project.write("a.cu", QUERY)
    plain = severities(project, *selection)
    other = project.write(f"elsewhere/{name}", code)
    for paths in (["."], ["."], ["a.cu"]):  # The second run is from the cache.
        assert severities(project, *selection, *paths) == (["warning"] if has_wrappers else plain)
    other.unlink()
    assert severities(project, *selection) == plain != ["warning"]
