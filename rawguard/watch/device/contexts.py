"""Report each context that the process creates, by pairing new contexts with the recorded stacks."""

from __future__ import annotations

import os
import threading
import time
from types import FrameType
from typing import NamedTuple

from rawguard.runtime import driver
from rawguard.runtime.devices import active_contexts, counting
from rawguard.runtime.errors import CudaCallError
from rawguard.watch import session
from rawguard.watch.device.stacks import Recorder
from rawguard.watch.device.subscription import Subscription
from rawguard.watch.session import exits, faults, frames, log, rules
from rawguard.watch.session.frames import Line

_CREATION_WAIT = 2.0  # Seconds for another thread to finish creating the context whose stack has arrived.


class Context(NamedTuple):
    age: int  # Orders contexts by creation; 0 if the driver does not say.
    device: int
    handle: int


class ContextWatcher:
    def __init__(self) -> None:
        self._seen = _live_contexts()  # `watch()` may begin long after CUDA has.
        self._has_used_cuda = bool(self._seen)
        self._looking = threading.Lock()
        # Launchers set this before Python starts. A program that sets it itself may mean something else.
        self._rank = os.environ.get("LOCAL_RANK", "")
        self._subscription = Subscription(before_ending=self._report_new)
        self._recorder = None if self._subscription.why_not else Recorder(self._wake)
        exits.at_exit(self.look)

    def _wake(self, main_frame: FrameType | None) -> None:
        self._report_new(main_frame)
        faults.raise_pending()

    def look(self) -> None:
        self._report_new()
        if self._has_used_cuda:
            self._subscription.account_for_launches()

    def _report_new(self, main_frame: FrameType | None = None) -> None:
        """Report the contexts that have appeared since the last look."""
        # As a signal handler, this may interrupt itself.
        if not self._looking.acquire(blocking=False):
            return
        try:
            while any(found := self._gather()):
                self._seen.update(found[0])
                self._pair(*found, main_frame)
                self._has_used_cuda = True
                if run := session.current():
                    run.log.append(log.Record("uses-cuda", writer=os.getpid()))
        except CudaCallError as error:
            faults.cannot_check(["stray-context"], f"cannot list the contexts: {error}")
        finally:
            self._looking.release()

    def _gather(self) -> tuple[list[Context], list[list[Line]]]:
        stacks: list[list[Line]] = []
        deadline = time.monotonic() + _CREATION_WAIT
        while True:
            # In this order: a context's stack is written before the context can be seen.
            new = sorted(_live_contexts() - self._seen)
            stacks += self._recorder.take() if self._recorder else []
            if len(new) >= len(stacks) or time.monotonic() > deadline:
                return new, stacks
            time.sleep(0.01)

    def _pair(self, new: list[Context], stacks: list[list[Line]], main_frame: FrameType | None) -> None:
        if len(new) == len(stacks) and (len(new) == 1 or all(context.age for context in new)):
            for context, stack in zip(new, stacks, strict=True):
                self._report(context.device, _user_line(stack), _library_of(stack))
            return
        run = session.current()
        may_be_stray = len(stacks) > len(new) and run is not None and self._allowed_devices(run) is not None
        for stack in stacks:
            message = f"a context was created{_library_of(stack)}; its device is unknown"
            faults.note_at(_user_line(stack), message)
            if may_be_stray:
                cure = "Keep it until the main thread has run, or add an ignore comment for stray-context."
                faults.cannot_check(["stray-context"], f"{message}\n{cure}", _user_line(stack))
        if stacks:
            reason = "it was created at one of the lines above, or by a thread that runs no Python"
        elif self._subscription.why_not:
            reason = self._subscription.why_not
        else:
            reason = "a thread that runs no Python created it, or the program took CUPTI or SIGURG for itself"
            while main_frame is not None and not frames.is_own_code(main_frame):
                main_frame = main_frame.f_back
            if main_frame is not None:
                reason += f"; the main thread was at {main_frame.f_code.co_filename}:{main_frame.f_lineno}"
        for context in new:
            self._report(context.device, None, f"\nno line: {reason}")

    def _report(self, device: int, place: Line | None, detail: str) -> None:
        run = session.current()
        if run is None or run.settings.elsewhere:  # --elsewhere itself makes one on each device.
            return
        rank = f", rank {self._rank}" if self._rank else ""
        message = f"context created on device {device} (pid {os.getpid()}{rank}){detail}"
        allowed = self._allowed_devices(run)
        if allowed is None or device in allowed:
            faults.note_at(place, message)
            return
        only = f"This process may use only device {', '.join(map(str, allowed))}."
        text = f"{message}\n{only} {rules.TEXTS['stray-context'][1]}"
        faults.raise_later(faults.report_fault_at(place, "stray-context", text, key=device))

    def _allowed_devices(self, run: session.Session) -> list[int] | None:
        if run.settings.allowed_devices is not None:
            return run.settings.allowed_devices
        # A rank that is shown only its own GPU knows it as device 0.
        return [int(self._rank) % counting.running_count()] if self._rank.isdecimal() else None


def _live_contexts() -> set[Context]:
    """Every primary context, and this thread's context, which may be one that the program made itself."""
    live = set()
    for device in active_contexts():
        handle = driver.retain_primary(device)
        live.add(Context(driver.context_id(handle) or 0, device, handle))
        driver.release_primary(device)
    bound = driver.bound_context() if counting.running_count() else None
    age = bound and driver.context_id(bound)
    if bound and age:
        live.add(Context(age, driver.bound_device(), bound))
    return live


def _user_line(stack: list[Line]) -> Line | None:
    own = [place for place in stack if frames.is_own_file(place[0])]
    others = [place for place in stack if not frames.is_rawguard_file(place[0])]
    return next(iter(own + others), None)


def _library_of(stack: list[Line]) -> str:
    """Where in a library it happened, if that is not the user's line itself."""
    if not stack or stack[0] == _user_line(stack) or frames.is_rawguard_file(stack[0][0]):
        return ""
    return f", in {stack[0][0]}:{stack[0][1]}"
