"""`rawguard run` executes a program as the interpreter does. The interpreter is the oracle."""

import py_compile
import signal
import subprocess
import sys
import textwrap
import zipapp

import pytest

RUN = (sys.executable, "-m", "rawguard", "run")
FAULT = "from rawguard.watch.session import faults; faults.report_fault('wrong-device', 'a fault')"

DESCRIBE_ITSELF = """
import os, pickle, sys
class Thing: pass
pickle.dumps(Thing())
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name, sys.stdin.read())
print(sorted(globals()), sys.modules["__main__"].__dict__ is globals())
"""


@pytest.mark.parametrize(
    "target",
    [["app/__main__.py"], ["app"], ["app.pyz"], ["tool.pyc"], ["-m", "app"], ["-m", "app.tool"], ["link.py"]],
    ids=" ".join,
)
def test_the_program_sees_what_it_would_see_under_python(machine, tmp_path, target):
    (tmp_path / "app").mkdir()
    for name in ("__main__.py", "tool.py"):
        (tmp_path / "app" / name).write_text(DESCRIBE_ITSELF)
    zipapp.create_archive(tmp_path / "app")
    py_compile.compile(tmp_path / "app/tool.py", tmp_path / "tool.pyc")
    (tmp_path / "link.py").symlink_to("app/tool.py")
    words = [*target, "--select", "-m", "a b", "--", "-h"]
    plain, watched = (
        machine.run([*command, *words], cwd=tmp_path, stdin="typed") for command in ([sys.executable], RUN)
    )
    assert (watched.stdout, watched.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "sys.exit(7)",
        "sys.exit('goodbye')",
        "os._exit(3)",
        "(lambda: 1 / 0)()",
        "def broken(:",
        "raise KeyboardInterrupt",
        "os.kill(os.getpid(), 15)",
        "os.execv(sys.executable, [sys.executable, '-c', 'import sys; print(sys.argv); exit(4)', 'a'])",
        "os.execlp('sh', 'renamed', '-c', 'echo $0; kill -TERM $$')",
        "import pickle; print([pickle.loads(pickle.dumps(f)) is f for f in (os._exit, os.execv)])",
        "atexit.register(print, 'last'); threading.Timer(0.05, print, ['thread']).start()",
    ],
)
@pytest.mark.parametrize("watcher", [RUN, (*RUN, sys.executable)], ids=["script", "command"])
def test_it_ends_as_the_program_does(machine, tmp_path, ending, watcher):
    script = tmp_path / "script.py"
    script.write_text(f"import atexit, os, sys, threading\n{ending}\n")
    (temporary := tmp_path / "tmp").mkdir()
    plain, watched = (
        machine.run([*command, script], status=None, TMPDIR=temporary)
        for command in ([sys.executable], watcher)
    )
    assert not list(temporary.iterdir())
    assert (watched.returncode, watched.stdout, watched.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("fault(); fault()", 1),
        ("fault(); sys.exit(0)", 1),
        ("fault(); os._exit(0)", 1),
        ("fault(); sys.exit(5)", 5),
        ("fault(); raise KeyboardInterrupt", -signal.SIGINT),
        ("fault(); os.execv(sys.executable, [sys.executable, '-c', 'pass'])", 1),
        ("fault(); os.execlpe('true', 'true', {})", 1),
        ("os.execv(sys.executable, [sys.executable, '-c', 'import script; script.fault()'])", 1),
        ("os.closerange(3, 1000); fault()", 1),
        ("os.closerange(3, 1000); in_child('spawn')", 1),
        ("os.execve(sys.executable, [sys.executable, '-c', 'import script; script.fault()'], env={})", 1),
        ("subprocess.run([sys.executable, '-c', 'import script; script.fault()'], env={})", 1),
        ("os.environ['PYTHONPATH'] = '.'; in_child('spawn')", 1),
        ("os.system(f'PYTHONPATH=. {sys.executable} -Ec \"import script; script.fault()\"')", 1),
        ("os.chdir('/'); fault()", 1),
        ("atexit.register(fault)", 1),
        ("threading.Timer(0.05, fault).start()", 1),
        ("[in_child('fork'), in_child('spawn'), in_child('forkserver')]", 1),
        ("in_child('spawn')", 1),
        ("subprocess.run([sys.executable, '-c', 'import script; script.fault()'], check=True)", 1),
    ],
)
def test_a_fault_is_reported_once_and_fails_the_run(machine, tmp_path, code, status):
    (tmp_path / "script.py").write_text(
        textwrap.dedent(f"""\
            import atexit, multiprocessing, os, subprocess, sys, threading
            def fault():
                {FAULT}
            def in_child(method):
                child = multiprocessing.get_context(method).Process(target=fault)
                child.start(), child.join()
                assert child.exitcode == 0
            if __name__ == "__main__":
                {code}
        """)
    )
    (temporary := tmp_path / "tmp").mkdir()
    result = machine.run([*RUN, "script.py"], status=status, cwd=tmp_path, TMPDIR=temporary)
    assert result.stderr.count(f"script.py:3: error[wrong-device]: a fault\n    {FAULT}\n") == 1
    assert "\nscript.py:3:5: wrong-device" in result.stderr
    assert result.stderr.endswith("rawguard: 1 fault\n") and not list(temporary.iterdir())


def test_the_line_is_the_programs_own_even_when_it_is_installed(machine, tmp_path):
    packages = tmp_path / "site-packages"
    (packages / "trainer").mkdir(parents=True)
    (packages / "library.py").write_text(f"def work():\n    {FAULT}\n")
    (packages / "trainer" / "steps.py").write_text("import library\nlibrary.work()\n")
    (packages / "trainer" / "__main__.py").write_text("import trainer.steps\n")
    assert "steps.py:2: error" in machine.run([*RUN, "-m", "trainer"], status=1, cwd=packages).stderr


def test_children_still_run_their_own_sitecustomize(machine, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'mine'\n")
    (tmp_path / "script.py").write_text(
        "import subprocess, sys\n"
        "subprocess.run([sys.executable, '-c', 'import sitecustomize; print(sitecustomize.mark)'])\n"
    )
    path = f"{tmp_path}:{machine.environment()['PYTHONPATH']}"
    result = machine.run([*RUN, tmp_path / "script.py"], PYTHONPATH=path)
    assert (result.stdout, result.stderr) == ("mine\n", "")


def test_callbacks_wait_for_an_import_and_leave_the_module_as_it_was(machine, tmp_path):
    (tmp_path / "late.py").write_text("ready = True\n")
    result = machine.python(
        """
        import importlib.machinery, importlib.util, sys
        from rawguard.watch.session.imports import when_imported
        seen = []
        when_imported("late", lambda module: 1 / 0)
        when_imported("late", lambda module: seen.append(module.ready))
        assert importlib.util.find_spec("late") and "late" not in sys.modules and not seen
        import late
        when_imported("late", seen.append)
        assert seen == [True, late]
        assert type(late.__loader__) is type(late.__spec__.loader) is importlib.machinery.SourceFileLoader
        """,
        cwd=tmp_path,
    )
    assert "cannot watch late: ZeroDivisionError" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "missing.py"),
        (["no-such-command"], "no such file or command"),
        (["--ignore", "wrong-devise", __file__], "did you mean `wrong-device`"),
        (["--baseline", "missing.json", __file__], "missing.json"),
        (["--config", "missing.toml", __file__], "missing.toml"),
        (["--output-file", "/", __file__], "it is a folder"),
        ([sys.executable, "-S", "-c", "pass"], "nothing was watched"),
        (["--select", "devise", __file__], "devise"),
        (["--allow-device=-1", __file__], "-1"),
        (["--select", "kernel", "--allow-device", "0", __file__], "device group"),
    ],
)
def test_bad_usage_is_named(machine, words, message):
    assert message in machine.run([*RUN, *words], status=2).stderr


def test_a_missing_module_is_named(machine):
    assert "No module named nowhere" in machine.run([*RUN, "-m", "nowhere"], status=1).stderr


def test_code_sees_what_it_would_see_under_python(machine):
    words = ["-c", DESCRIBE_ITSELF.replace("__file__", "__loader__"), "a", "-m"]
    plain, watched = (machine.run([*command, *words], stdin="") for command in ([sys.executable], RUN))
    assert (watched.stdout, watched.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    "words", [["script.py"], ["-m", "script"], [sys.executable, "script.py"]], ids=" ".join
)
def test_the_programs_modules_win_over_those_that_rawguard_has_loaded(machine, tmp_path, words):
    names = ("random", "json", "argparse", "signal", "gettext")
    for name in names:
        (tmp_path / f"{name}.py").write_text("mine = True\n")
    (tmp_path / "script.py").write_text("".join(f"from {name} import mine\n" for name in names) + FAULT)
    launcher = tmp_path / "bin" / "launcher.py"
    launcher.parent.mkdir()
    launcher.write_text("import sys; from rawguard.cli import main; sys.exit(main())")
    result = machine.run([sys.executable, launcher, "run", *words], cwd=tmp_path, status=1)
    assert result.stderr.endswith("rawguard: 1 fault\n"), result.stderr


@pytest.mark.parametrize(("redirection", "closing"), [("2>&-", ""), ("", "os.close(2)")])
def test_no_report_goes_to_a_file_that_took_standard_errors_place(machine, tmp_path, redirection, closing):
    (tmp_path / "script.py").write_text(
        f"import os\n{closing}\nout = open('results.csv', 'w')\nassert out.fileno() == 2\n{FAULT}\n"
        "out.write('0.5')\nout.close()"
    )
    machine.run(["sh", "-c", f'exec "$@" {redirection}', "sh", *RUN, "script.py"], cwd=tmp_path, status=1)
    assert (tmp_path / "results.csv").read_text() == "0.5"


def test_a_python_without_memfd_create_as_condas_are(machine, tmp_path):
    code = "import os, sys; vars(os).pop('memfd_create', 0); from rawguard.cli import main; sys.exit(main())"
    result = machine.run([sys.executable, "-c", code, "run", "-c", FAULT], status=1, TMPDIR=tmp_path)
    assert result.stderr.endswith("rawguard: 1 fault\n") and not list(tmp_path.iterdir())


def test_no_escape_character_of_the_program_reaches_the_terminal(machine, tmp_path):
    (tmp_path / "\x1b[31m.py").write_text(f"{FAULT}  # \x1b[2J")
    stderr = machine.run([*RUN, "\x1b[31m.py"], cwd=tmp_path, status=1).stderr
    assert "[2J" in stderr and "\x1b" not in stderr


def test_a_watcher_that_cannot_start_fails_the_run(machine, tmp_path):
    (tmp_path / "cupy.py").write_text("")
    result = machine.run([*RUN, "-c", "import cupy; print('went on')"], cwd=tmp_path, status=2)
    assert result.stdout == "went on\n" and "error: cannot watch cupy" in result.stderr


def test_a_command_that_crashes_still_has_its_faults_listed(machine):
    result = machine.run([*RUN, "python", "-c", f"{FAULT}; import os; os.kill(os.getpid(), 9)"], status=-9)
    assert result.stderr.endswith("rawguard: 1 fault\n")


@pytest.mark.parametrize(("number", "last_words"), [(signal.SIGTERM, "told\n"), (signal.SIGKILL, "")])
def test_a_command_gets_the_signals_sent_to_the_run(machine, number, last_words):
    code = "import signal, time; signal.signal(15, lambda *_: exit(print('told')))\n"
    code += "print(flush=True); [time.sleep(0.1) for _ in range(600)]"
    with subprocess.Popen(
        [*RUN, sys.executable, "-c", code], env=machine.environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.communicate(timeout=30)[0] == last_words
