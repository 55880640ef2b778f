from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.source import suffix_of
from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import MODULE, Event, Function, Survey, Trait
from rawguard.lint.finding import Finding
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.rules.import_time_cuda.fixes import fix_for


def _runs(call: Event, callee: Function) -> bool:
    return (
        not callee.traits & Trait.LAZY
        and callee.path.endswith(".py")
        and len(call.targets[0] if call.targets else ()) == 1
    )


_STARTS = Question(Role.STARTS_CUDA, Role.UNSURE, enters=_runs)
_IS_SCRIPT = Question(Role.SCRIPT, Role.UNSURE, enters=lambda call, callee: callee.path == call.function.path)


def screen(path: str, survey: Survey, program: Program) -> bool:
    """Tell whether anything that the module calls on import may start CUDA, before its body is parsed."""
    callees = (callee for name in survey.import_calls for callee in program.python.functions(path, name))
    return program.is_library(path) and any(program.summary_of(_STARTS, callee) for callee in callees)


def is_importable(path: str, program: Program) -> bool:
    if not program.is_library(path):
        return False
    modules = program.facts.unit(path, path, MODULE) if suffix_of(path) == "py" else []
    return not any(program.summary_of(_IS_SCRIPT, module) for module in modules[:1])


def check(module: Function, program: Program) -> Iterator[Finding]:
    if module.name != MODULE or suffix_of(module.path) != "py" or not program.is_library(module.path):
        return
    starts = [start for event in module.events if (start := program.summary(_STARTS, event))]
    if not starts or not is_importable(module.path, program):
        return
    file = program.file(module)
    # One fault is enough for `cupy.asarray(cupy.ones(3))`.
    by_line = {file.source.line_of(start[0].start): start for start in reversed(starts)}
    starts = [by_line[line] for line in sorted(by_line)]
    call, *_, cause = starts[0][0], *starts[0]
    labels = [program.label(start[0], "initialises CUDA", is_fault=True) for start in starts]
    labels += [
        program.label(end, f"through `{end.via}` here")
        for end in {start[-1]: 0 for start in starts if start[1:]}
    ]
    subject = (
        f"`{cause.via}`" if call is cause else f"`{call.last_name or 'this'}` reaches `{cause.via}`, which"
    )
    yield Finding(
        "import-time-cuda",
        call.span,
        f"{subject} initialises CUDA on import, so a process forked later cannot use a GPU",
        _advice(cause.via),
        fix_for(file, [start[0] for start in starts]),
        tuple(labels),
        file=labels[0].file,
        subject=("", "import"),
    )


def _advice(name: str) -> str:
    if name == api.TORCH_PROBE:
        return "Use `torch.cuda.device_count() > 0`, which asks NVML and leaves CUDA alone."
    if name in api.CUPY_PROBES or name.endswith("etDeviceCount"):
        return "Use `rawguard.runtime.device_count()`, which asks NVML and leaves CUDA alone."
    return "Move the call into a function that runs on first use, such as one under `@functools.cache`."
