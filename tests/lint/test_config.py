"""Config files, flags and ignore comments."""

import pytest

from tests.lint.harness import HINTED

BOTH = "void f(int* d) {\n  cudaGetDevice(d);\n  cudaSetDevice(1);\n}\n"
GET, SET = "raw-get-device", "raw-set-device"


def rules(project, *arguments):
    return [finding["rule"] for finding in project.findings(*arguments)]


@pytest.mark.parametrize(
    ("config", "arguments", "expected"),
    [
        ("", (), [GET, SET]),
        ('select = ["overlap"]', (), []),
        ('select = ["overlap"]', ("--select", "device"), [GET, SET]),
        (f'ignore = ["{GET}"]', ("--select", "all"), [SET]),
        (f'ignore = ["{GET}"]', ("--select", GET), [GET]),
        ("", ("--ignore", f"{GET},kernel"), [SET]),
        ('exclude = ["src/**"]', (), []),
        ('exclude = ["src/**"]', ("src/gpu/a.cu",), []),
        ('exclude = ["gpu"]', ("src",), []),
        ("", ("rawguard.toml", "--select", GET, "src"), [GET]),
        ('exclude = ["*.cu"]', (), []),
        ('exclude = ["gpu/**", "src/*.cu", "sr"]', (), [GET, SET]),
        ('exclude = ["*.cu", "!a.cu"]', (), [GET, SET]),
        (f'[per-file-ignores]\n"src/**/a.cu" = ["{SET}"]', (), [GET]),
        (f'[per-file-ignores]\n"!tests/**" = ["{SET}"]\n"!src/**" = ["{GET}"]', (), [GET]),
        (f'select = ["{SET}"]', ("--extend-select", GET), [GET, SET]),
        ('ignore = ["device"]', ("--extend-select", GET), [GET]),
        ("", ("--select", "overlap", "--extend-select", "device", "--ignore", SET), [GET]),
        ("", ("--exclude", "gpu"), []),
        ("", ("--exclude", "other,./src/gpu/*.cu", "src/gpu/a.cu"), []),
        ('exclude = ["src"]', ("--exclude", "other"), []),
        ("", ("--exclude", "/gpu"), [GET, SET]),
    ],
)
def test_selection(project, config, arguments, expected):
    project.write("rawguard.toml", config)
    project.write("src/gpu/a.cu", BOTH)
    assert rules(project, *arguments) == expected


@pytest.mark.parametrize(
    ("config", "arguments", "statuses"),
    [
        ("", (), [1, 1, 1]),
        ("", ("--fail-on", "warning"), [1, 1, 0]),
        ("", ("--fail-on", "error"), [1, 0, 0]),
        ('fail-on = "error"', (), [1, 0, 0]),
        ('fail-on = "error"', ("--fail-on", "warning"), [1, 1, 0]),
        ("", ("--exit-zero",), [0, 0, 0]),
        ("", ("--exit-zero", "none.cu"), [2, 2, 2]),
    ],
)
def test_the_exit_status_of_an_error_a_warning_and_a_hint(project, config, arguments, statuses):
    project.write("rawguard.toml", config)
    restore = "void f() { int s; cudaGetDevice(&s); cudaSetDevice(1); cudaSetDevice(s); }"
    files = {"error.cu": restore, "warning.cu": BOTH, "hint.py": HINTED}
    results = [
        project.run("check", "--select", "all", *arguments, project.write(*file)) for file in files.items()
    ]
    assert [result.status for result in results] == statuses
    assert all(result.out for result in results)


def test_the_nearest_config_holds(project, monkeypatch):
    project.write("pyproject.toml", f'[tool.rawguard]\nignore = ["{GET}"]\nexclude = ["vendor"]')
    project.write("own/rawguard.toml", f'ignore = ["{SET}"]')
    project.write("other/pyproject.toml", "[tool.ruff] this is not even TOML")
    project.write("vendor/rawguard.toml", "broken")
    for folder in ("own", "other", "vendor"):
        project.write(f"{folder}/a.cu", BOTH)
    assert rules(project) == [SET, GET]
    assert rules(project, "--config", "own/rawguard.toml", "other") == [GET]
    monkeypatch.chdir("other")
    assert rules(project) == [SET]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("selct = []", "unknown key `selct`; did you mean `select`?"),
        ("overlap_checks = []", "did you mean `overlap-checks`?"),
        ('select = ["raw-setdevice"]', f"did you mean `{SET}`?"),
        ('select = "device"', "`select` must be a list of strings"),
        ('wrappers = "c11"', "did you mean `c10`?"),
        ('wrappers = { cudaSetdevice = "f" }', "did you mean `cudaSetDevice`?"),
        ('wrappers = { cudaSetDevice = "f(" }', "takes names"),
        ('guards = ["A B"]', "takes names"),
        ('[per-file-ignores]\nexclude = ["x"]', "move it above"),
        ('fail-on = "errors"', "did you mean `error`?"),
        ("select = [", "not valid TOML"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(project, config, words):
    project.write("rawguard.toml", config)
    project.write("a.cu", BOTH)
    result = project.run("check")
    assert (result.status, result.out) == (2, "")
    assert "rawguard.toml: " in result.err
    assert words in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("check", "--select", "devices"), "did you mean `device`?"),
        (("check", "--config", "none.toml"), "none.toml: no such file"),
        (("check", "--jobs", "0"), "from 1 up"),
        (("check", "a.cu", "--fixx"), "unrecognized arguments: --fixx"),
        (("rule", "late-guard", "more"), "unrecognized arguments: more"),
        (("check", "-"), "needs --stdin-filename"),
        (("check", "--diff", "--format", "json"), "--diff prints a patch"),
        (("rule", "late-gaurd"), "did you mean `late-guard`?"),
        (("run",), "expected a script"),
        (("run", "--select", "devices", "-c", "pass"), "did you mean `device`?"),
    ],
)
def test_a_bad_flag(project, arguments, words):
    result = project.run(*arguments)
    assert result.status == 2
    assert words in result.err


def test_ignore_comments_in_cpp(project):
    code = rf"""
        /* rawguard: ignore-file[raw-device-count]: probes */
        #define M(d) /* rawguard: ignore[{SET}]: start-up */ \
          cudaSetDevice(d)
        void f(int* d) {{
          cudaGetDeviceCount(d);
          cudaSetDevice(1);  // NOLINT // rawguard: ignore[device]
          cudaSetDevice(2);  // !
          // rawguard: ignore[{GET}, {SET}]: both
          if (cudaGetDevice(d)) cudaSetDevice(3);
          // rawguard: ignore[{GET}]: stale  // !
          // rawguard: ignore  // !
          // rawguard: ignore[]  // !
          // rawguard: ignore[late-guard]: its rule did not run
          // We use rawguard: ignore comments are rare. So is rawguard::DeviceGuard.
        }}
    """
    project.assert_marked(
        f"{SET},{GET},raw-device-count,eager-restore", {"a.cu": code.replace("[device]", f"[{SET}]")}
    )
    project.write("a.cu", "void f() { cudaSetDevice(1); }  // rawguard: ignore[device]: a whole group")
    assert project.findings() == []


def test_ignore_comments_in_python(project):
    code = f"""
        from cupy.cuda import runtime
        runtime.setDevice(0)  # noqa: E501  # rawguard: ignore[{SET}]: once
        runtime.setDevice("# rawguard: ignore[{SET}]")  # !
        pass  # rawguard: ignore[{SET[:-1]}]  # !
    """
    project.assert_marked(SET, {"a.py": code})


def test_an_ignored_finding_is_not_fixed(project):
    code = f"void f() {{ cudaSetDevice(1); }}  // rawguard: ignore[{SET}]: on purpose\n"
    assert project.fixed("a.cu", code, "--unsafe-fixes", "--wrappers", "rawguard") == code
