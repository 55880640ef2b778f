"""Turn the verdicts on one call into faults with a place, and into the numbers of the summary."""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
from collections import Counter
from types import FrameType
from typing import Any

from rawguard.vary.call import Call
from rawguard.vary.verdicts import Fault, Verdict
from rawguard.watch import session
from rawguard.watch.session import faults, frames, outcome, statements, tally
from rawguard.watch.session.frames import Line

_MOST_NAMED = 4
# These only pass a call on, so the test's own words for it serve `check_call` too.
_PASSING_ON = ("torch.nn.modules.module", "torch._library.custom_ops", "torch.autograd.function")


class Reporter:
    def __init__(self, run: session.Session, call: Call, test: FrameType) -> None:
        self.run, self.title = run, call.title
        self._call, self._test = call, test
        self._test_line: Line = (test.f_code.co_filename, test.f_lineno)
        self._is_direct = _is_called_directly_from(test)
        self._counts: Counter[str] = Counter()
        self._refusals: dict[str, str] = {}  # the first for each rule
        self._skips: dict[str, None] = {}
        self._faults: list[Fault] = []
        self._is_finished = False

    def take(self, verdict: Verdict) -> None:
        way, kind, reason, fault = verdict
        if way.current_device is not None and kind != "skipped":
            faults.confirm("elsewhere")
        if self._call.home is None and (way.rule in ("default-stream", "wrong-device", "index-overflow")):
            return  # These ways are for a GPU.
        self._counts[kind] += 1
        if fault:
            self._faults.append(fault)
            tally.note_failure(self.run, self.title, way.risk)
        elif kind == "refused":
            self._refusals.setdefault(way.rule, reason)
        elif kind == "skipped":
            self._skips[f"{way.name}: {reason}"] = None
        if kind == "skipped" and way.rule:
            tally.leave_in_baseline(self.run, way.rule)

    def give_up(self, reason: str) -> None:
        tally.skip(self.run, self.title, reason)

    def finish(self) -> None:
        self.run.muted, self.run.circumstance = frozenset(), ""
        if self._is_finished:
            return
        self._is_finished = True
        if self._counts.total() > self._counts["skipped"]:
            reasons = [*self._refusals.values()], [*self._skips]
            tally.add(self.run, tally.Varied(self.title, dict(self._counts), *reasons))
        elif self._skips:
            self.give_up(next(iter(self._skips)))
        causes: dict[object, list[Fault]] = {}
        for fault in self._faults:
            causes.setdefault((fault.rule, fault.launches[0][:2] if fault.launches else None), []).append(
                fault
            )
        reported = [
            self._report(max(alike, key=lambda each: each.is_sure), alike) for alike in causes.values()
        ]
        for record in reported:
            faults.raise_if_asked(record)

    def _report(self, fault: Fault, alike: list[Fault]) -> Any:
        """Report a fault at the launch that it blames, since several functions may lead to one kernel."""
        if fault.way.has_late_inputs and any(
            outcome.diagnostic_of(each).rule == fault.rule for each in self.run.log.faults_of(self.run.test)
        ):
            return None  # The check of each launch has named the kernel.
        definition = _definition_of(self._call.function)
        if definition and statements.is_excused(fault.rule, definition):
            return None
        blamed = fault.launches[0] if fault.launches and fault.is_sure else None
        place = (blamed and blamed.line) or definition or self._test_line
        launches = dict.fromkeys((each.line, f"launches {each.name}") for each in fault.launches if each.line)
        related = [(line, caption) for line, caption in launches if line != place][:_MOST_NAMED]
        others = ((definition, "defined at"), (self._test_line, "called from"))
        related += [(line, caption) for line, caption in others if line and line != place]
        kernel = f", in {blamed.name}" if blamed else ""
        also = [each.way.name.removeprefix("with other strides: ") for each in alike if each is not fault]
        lines = [
            f"{fault.headline(self.title)}{kernel}: {fault.words}",
            *(
                [f"It also fails with {'; with '.join(also[:_MOST_NAMED])}."]
                if also and fault.way.layout
                else []
            ),
            fault.cure if fault.is_sure else f"If that is meant, add an ignore comment. {fault.cure}",
            *self._regression_test(fault),
        ]
        return faults.report_fault_at(
            place,
            fault.rule,
            "\n".join(lines),
            key=blamed and blamed.name,
            related=related,
            is_varied=True,
            is_sure=fault.is_sure,
        )

    def _regression_test(self, fault: Fault) -> list[str]:
        node = _call_at(self._test) if self._is_direct else None
        if node:
            function, args = ast.unparse(node.func), ", ".join(map(ast.unparse, node.args))
            keywords = ", ".join(map(ast.unparse, node.keywords))
            words = [function, f"[{args}]", *([f"dict({keywords})"] if keywords else [])]
        else:
            words = [self.title, f"[{', '.join(self._call.arguments)}]"]
        output = fault.way.shift and fault.way.shift.output
        words += [f"outputs=[{output.name!r}]"] if output else []
        where = "above {}:{}".format(*self._test_line) if node else "in a test, with these arguments"
        return [
            f"For a regression test, put this {where}:",
            "    from rawguard.testing import check_call",
            f"    check_call({', '.join(words)})",
        ]


def _is_called_directly_from(test: FrameType) -> bool:
    frame = frames.calling_frame()
    while frame is not None and frame is not test:
        if frame.f_globals.get("__name__") not in _PASSING_ON and not frames.is_rawguard_file(
            frame.f_code.co_filename
        ):
            return False
        frame = frame.f_back
    return True


def _call_at(frame: FrameType) -> ast.Call | None:
    """Return the call that a frame is making."""
    position = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    calls = (
        node for node in ast.walk(statements.tree_of(frame.f_code.co_filename)) if isinstance(node, ast.Call)
    )
    return next((node for node in calls if (node.end_lineno, node.end_col_offset) == position[1::2]), None)


def _definition_of(function: Any) -> Line | None:
    """Return the line of a function's `def`, below its decorators."""
    function = getattr(getattr(function, "__self__", None), "forward", function)
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return None
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    below = next(
        (k for k, text in enumerate(lines) if text.lstrip().startswith("def ") or "lambda" in text), 0
    )
    return code.co_filename, code.co_firstlineno + below
