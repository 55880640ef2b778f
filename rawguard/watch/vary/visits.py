"""What happens around one call from a test: its arguments are copied, it runs, and then it is studied.

The real call comes first. So the test gets what it would have got, and what the call sets up once is kept.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from rawguard.runtime.errors import RawguardError
from rawguard.runtime.views import library_of
from rawguard.vary import errors, interception
from rawguard.vary.call import Call
from rawguard.vary.compare import Tolerance
from rawguard.vary.interception import TooLongError
from rawguard.vary.judge import UnsteadyError
from rawguard.vary.libraries import is_a
from rawguard.vary.objects import Walk
from rawguard.vary.study import PlainCallError, Study
from rawguard.vary.ways import Way
from rawguard.watch import overlap, session
from rawguard.watch.session import frames, tally
from rawguard.watch.vary import crashes, project, surroundings
from rawguard.watch.vary.reports import Reporter

_MOST_TRIALS = 200  # about as many as a call with a dozen arrays takes
_TOLERANCE = Tolerance(slack=4)


class Target(NamedTuple):
    function: Any
    title: str
    is_method: bool = False
    is_compiled: bool = False  # It is an operator or an extension's function, and so counts as a launch.


class _Thread(threading.local):
    depth = 0  # in compiled calls, which leave no frame of the project's on the stack


_thread = _Thread()
_is_studying = False
_measured_in: str | None = None  # the test that last reset the peak of memory


def note_that_memory_is_measured() -> None:
    global _measured_in
    _measured_in = run.test if (run := session.current()) else None


@contextlib.contextmanager
def inside() -> Iterator[None]:
    _thread.depth += 1
    try:
        yield
    finally:
        _thread.depth -= 1


def begin(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None] | None:
    """Look at a call that is about to run. If it is to be varied, return what does so afterwards."""
    if _is_studying:
        if target.is_compiled:
            interception.note_launch(target.title.removeprefix("torch.ops."), [*args, *kwargs.values()])
        return None
    run = session.current()
    if run is None or not run.settings.vary or _thread.depth:
        return None
    test = _calling_test(is_operator=target.title.startswith("torch.ops."))
    if test is None:
        return None
    title = _title_of(target, args)
    try:
        with _unseen(run):
            kinds = _kinds_of(args[target.is_method :], kwargs)
            key = repr((getattr(target.function, "__module__", ""), title, kinds))
            if not kinds or tally.is_repeat(run, key):
                return None
            if obstacle := _obstacle(run):
                tally.skip(run, title, obstacle)
                return None
            call = Call(target.function, args, kwargs, title=title, spares_memory=True)
    except Exception as error:  # The test must not fail for this.
        tally.skip(run, title, str(error) if isinstance(error, RawguardError) else errors.in_words(error))
        return None
    return functools.partial(_study, run, key, call, Reporter(run, call, test))


def _calling_test(*, is_operator: bool) -> FrameType | None:
    """Return the frame of the test that makes this call; None if the project's own code makes it."""
    frame: FrameType | None = sys._getframe(1)
    test = None
    while frame is not None:
        if frame.f_globals.get("__name__") == "rawguard.testing.calls":  # `check_call` varies it already.
            return None
        if not frames.is_rawguard_file(frame.f_code.co_filename):
            owner = project.owner_of(frame.f_globals)
            if owner == "project":
                return None
            if owner == "tests":
                test = test or frame
            # Another library's operators are not the project's, unless the test itself calls them.
            elif is_operator and not test and not str(frame.f_globals.get("__name__")).startswith("torch."):
                return None
        frame = frame.f_back
    is_in_backward = (
        "torch.autograd" in sys.modules and sys.modules["torch"]._C._current_graph_task_id() != -1
    )
    return None if is_in_backward else test


def _title_of(target: Target, args: tuple[Any, ...]) -> str:
    if not target.is_method:
        return target.title
    kind, method = type(args[0]).__qualname__, target.title.rpartition(".")[2]
    return kind if method in ("forward", "__call__") else f"{kind}.{method}"


def _kinds_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
    """Return the rank and the type of each array, with what else decides which kernels run."""
    values = [each for each in (*args, *kwargs.values()) if not is_a(each, "torch.nn", "Module")]
    arrays = [each for each in Walk({"": values}).arrays.values() if library_of(each) != "other"]
    is_recording = "torch" in sys.modules and sys.modules["torch"].is_grad_enabled()
    return [
        (
            each.ndim,
            0 in each.shape,
            str(each.dtype),
            library_of(each),
            getattr(each, "is_cuda", None),
            is_recording and getattr(each, "requires_grad", False),
        )
        for each in arrays
    ]


def _obstacle(run: session.Session) -> str | None:
    """Return why more calls now would disturb the test, or could not run."""
    if threading.current_thread() is not threading.main_thread():
        return "it is called on another thread than the main one"
    if _measured_in == run.test:
        return "its test measures the peak of memory"
    if (torch := sys.modules.get("torch")) is None:
        return None
    saved_tensor_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)
    is_transformed = (
        torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or saved_tensor_hooks(True)
    )
    if is_transformed:
        return "it is being traced, checkpointed or transformed"
    if torch.autograd._profiler_enabled():
        return "it is being profiled"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "it is being captured in a CUDA graph"
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1:
        return "other ranks may wait for it"
    return None


def _study(run: session.Session, key: str, call: Call, reporter: Reporter) -> None:
    if not tally.claim(run, key):
        return

    def announce(way: Way) -> None:
        # On another stream or device, the checks of each launch see more than a comparison can.
        run.muted = frozenset(run.settings.rules) - {way.rule if way.has_late_inputs else ""}
        run.circumstance = f"{call.title} is called {way.name}"

    study = Study(
        call,
        _TOLERANCE,
        is_strict=False,
        rules=run.settings.rules,
        avoids=tally.known_failures(run, call.title),
        announce=announce,
    )
    try:
        with (
            crashes.reported(study, reporter),
            _off_the_clock(),
            _unseen(run),
            surroundings.kept(call),
            _quietly(),
        ):
            for verdict in study.verdicts():
                reporter.take(verdict)
    except PlainCallError as error:
        cause = error.__cause__ or error
        if isinstance(cause, TooLongError):
            reporter.give_up("it runs hundreds of library operations, and no kernel that can be seen")
        else:
            reporter.give_up(f"it fails on copies of its arguments, with {errors.in_words(cause)}")
    except UnsteadyError:
        reporter.give_up("its results differ from call to call")
    except RawguardError as error:
        reporter.give_up(str(error).replace(call.title, "it", 1))
    except Exception as error:  # The test must not fail for this.
        if ending := errors.ending_of_cuda(error):
            crashes.after_losing_cuda(study, reporter, ending)
        reporter.give_up(f"rawguard failed on it, with {errors.in_words(error)}")
    finally:  # What was found before an interrupt still counts.
        reporter.finish()


@contextlib.contextmanager
def _unseen(run: session.Session) -> Iterator[None]:
    """Hide a block from this watcher and from the others."""
    global _is_studying
    _is_studying, run.muted = True, frozenset(run.settings.rules)
    try:
        with overlap.unwatched():
            yield
    finally:
        _is_studying, run.muted, run.circumstance = False, frozenset(), ""


@contextlib.contextmanager
def _off_the_clock() -> Iterator[None]:
    """Leave a block out of a test's time limit, if an alarm keeps that. A trial that hangs still ends."""
    left, interval = signal.getitimer(signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, left * _MOST_TRIALS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, left, interval)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            yield
    finally:
        logging.disable(level)
