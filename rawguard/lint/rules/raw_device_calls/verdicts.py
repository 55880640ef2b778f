"""What the raw device rules say, and how gravely, in either language."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rawguard.findings.ignores import may_hold_directives
from rawguard.findings.source import Source, Span
from rawguard.lint.finding import Finding, Fix, Label

if TYPE_CHECKING:
    from rawguard.lint.workspace.config import Config

_FAULTS = {
    "raw-set-device": "creates a context at once, and leaves its device selected",
    "raw-get-device": "says 0 on a thread that chose no device, so selecting its result may take up GPU 0",
    "raw-device-count": "initialises CUDA, which breaks fork, and fails where there is no GPU",
}
_STRAY_CONTEXT = "makes every process of a job hold a context on GPU 0"
# On AMD's GPUs selecting a device allocates nothing.
_HIP_FAULTS = {
    "raw-set-device": "leaves its device selected for the caller",
    "raw-get-device": "says 0 on a thread that chose no device",
    "raw-device-count": "initialises HIP, which breaks fork, and fails where there is no GPU",
}


def raw_call(rule: str, span: Span, call: str, advice: str, fix: Fix | None) -> Finding:
    faults = _HIP_FAULTS if call.startswith("hip") else _FAULTS
    return Finding(rule, span, f"raw `{call}` {faults[rule]}", advice, fix)


def restore(span: Span, call: str, advice: str, fix: Fix | None, save: Span, *, is_certain: bool) -> Finding:
    """Return the finding for a call that puts back a saved device.

    `is_certain`: a switch is in sight, and nothing else there gives GPU 0 a context.
    """
    is_hip = call.startswith("hip")
    harm = "creates a context on GPU 0 where HIP runs on CUDA" if is_hip else _STRAY_CONTEXT
    return Finding(
        "raw-set-device",
        span,
        f"restoring a saved device with `{call}` {harm}",
        advice,
        fix,
        labels=(Label(save, "saved here"),),
        caption="restored here",
        severity="error" if is_certain and not is_hip else None,
    )


def fixed_together(findings: list[Finding], source: Source, config: Config) -> list[Finding]:
    """Make the fixes of a file's restores unsafe if one of its raw switches may stay.

    A restore that creates no context leaves the runtime on the device of the last raw switch.
    """
    switches = (finding for finding in findings if finding.rule == "raw-set-device" and not finding.labels)
    may_be_hidden = config.baseline is not None or may_hold_directives(source.data)
    if not may_be_hidden and all(finding.fix and finding.fix.safe for finding in switches):
        return findings
    return [
        finding._replace(fix=finding.fix._replace(safe=False)) if finding.fix and finding.labels else finding
        for finding in findings
    ]
