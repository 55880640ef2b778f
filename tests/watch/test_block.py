"""`rawguard.testing.watch`. Watchers stay installed, so each block runs in a process of its own."""

import pytest

from rawguard.testing import watch


def test_a_block_lists_its_own_faults_and_leaves_the_process_as_it_was(project):
    project.write(
        "main.py",
        """\
        import os, subprocess, sys; from subprocess import PIPE
        from library import *
        from rawguard.testing import watch
        environment = dict(os.environ)
        for _ in range(2):
            with watch() as faults:
                overlap(), overlap()
                assert len(faults) == 1
                with watch("unchecked-strides") as inner:
                    overlap(), strides()
                subprocess.run([sys.executable, "-c", "from library import *; strides()"], stderr=PIPE)
                strides()  # rawguard: ignore[kernel]
            overlap()
            assert [(f.rule, f.line) for f in faults] == [("overlapping-output", 7), ("unchecked-strides", 1)]
            assert [(f.rule, f.line) for f in inner] == [("unchecked-strides", 10)]
        assert dict(os.environ) == environment
        print(faults[0])
        """,
    )
    result = project.python("main.py")
    assert result.stdout == f"{project.folder}/main.py:7:9: overlapping-output out overlaps x\n"
    assert result.stderr == ""


@pytest.mark.slow
def test_pytorch_is_watched_only_inside_the_block(project):
    pytest.importorskip("torch")
    project.write(
        "main.py",
        """\
        import torch
        from rawguard.testing import watch
        x = torch.rand(3, 4)
        for _ in range(2):
            with torch.device("cpu"):
                with watch(["overlap"]) as faults:
                    x[:, 1:] = x[:, :-1]
            x[:, :-1] = x[:, 1:]
            assert [(fault.rule, fault.line) for fault in faults] == [("overlapping-output", 7)]
            assert not torch.overrides.has_torch_function((x,)) and not torch._C._len_torch_function_stack()
        """,
    )
    assert project.python("main.py").stderr == ""


def test_threads_that_are_older_than_the_block_or_than_pytorch_are_watched(project):
    pytest.importorskip("torch")
    project.write(
        "main.py",
        """\
        from concurrent.futures import ThreadPoolExecutor
        from rawguard.testing import watch
        def shift(x):
            x[:, 1:] = x[:, :-1]
        for _ in range(2):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(int).result()
                with watch("overlap") as faults:
                    import torch
                    pool.submit(shift, torch.rand(3, 4)).result()
            assert [fault.line for fault in faults] == [4]
        """,
    )
    project.python("main.py")


def test_a_block_on_a_thread_sees_launches_and_no_earlier_context(project):
    project.write(
        "main.py",
        """\
        from launching import *
        from simulated import in_thread
        from rawguard.testing import watch
        there = memory(1)
        def block():
            with watch("device") as faults:
                use(0), launch(there)
                use(2)
            return [(fault.rule, fault.line) for fault in faults]
        print(in_thread(block))
        """,
    )
    assert project.python("main.py", LOCAL_RANK=0).stdout == "[('wrong-device', 7), ('stray-context', 8)]\n"


def test_a_watcher_that_cannot_start_is_an_error(project):
    project.write("cupy.py", "")
    code = "from rawguard.testing import watch\nwith watch(): import cupy"
    assert "RuntimeError: cannot watch cupy" in project.python("-c", code, status=1).stderr


@pytest.mark.parametrize(
    ("select", "error", "words"),
    [("overlapp", ValueError, "did you mean `overlap`"), ([], ValueError, "empty"), (3, TypeError, "not 3")],
)
def test_a_bad_selection_is_named(select, error, words):
    with pytest.raises(error, match=words), watch(select):
        pass
