from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from rawguard.lint.facts.cpp import guards
from rawguard.lint.finding import Edit, Finding, Fix, Label
from rawguard.lint.rules.unguarded_launch.bindings import is_tensor
from rawguard.lint.rules.unguarded_launch.bodies import Body
from rawguard.lint.rules.unguarded_launch.paths import UnguardedPath, unguarded_paths
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.workspace.project import Context

_PLAIN_TENSOR = re.compile(r"(const )?((?:\w+::)*)Tensor( const)? ?&?")
# A guard's type, its argument and its header. ATen's does nothing for a tensor on the host.
_ATEN = ("at::OptionalDeviceGuard", "at::device_of({})", "<ATen/DeviceGuard.h>")
_STABLE = (
    "torch::stable::accelerator::DeviceGuard",
    "{}.get_device_index()",
    "<torch/csrc/stable/accelerator.h>",
)


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    for path in context.project.analysed(unguarded_paths, file.source).get(file.source.path, ()):
        entry, home = path.binding.entry, path.body.file
        subject = f"`{entry.name}`" if entry.name else "a bound lambda"
        tensor = (
            next((parameter.name for parameter in entry.parameters if is_tensor(parameter)), "") or "tensor"
        )
        guard, argument, _ = _guard_for(entry.file)
        labels = [Label(path.binding.span, "bound here", path.binding.file)]
        labels += [
            Label(call.span, f"{_name(caller)} gets here with no guard", caller.file)
            for caller, call in path.steps
        ]
        yield Finding(
            "unguarded-launch",
            path.launch.span,
            f"{subject} reaches this launch with no device guard, so it runs on the current device "
            "even if the tensors are on another",
            f"Start {subject} with a guard, such as `const {guard} guard({argument.format(tensor)});`. "
            "A guard of the project's own goes under `guards` in the config.",
            _fix(path),
            tuple(labels),
            "launched here",
            None,
            None if home.source.path == file.source.path else home,
        )


def _name(body: Body) -> str:
    return f"`{body.name}`" if body.name else "the lambda"


@lru_cache(maxsize=4)
def _guard_for(file: CppFile) -> tuple[str, str, str]:
    return _STABLE if b"torch::stable" in file.code else _ATEN


def _fix(path: UnguardedPath) -> Fix | None:
    file = path.body.file
    for body in (*(step.caller for step in path.steps), path.body):
        tensors = [p.name for p in body.parameters if p.name and _PLAIN_TENSOR.fullmatch(p.type)]
        if body.file is not file or body.function is None or not tensors:
            continue
        source, block = file.source, body.function.body
        guard, argument, header = _guard_for(file)
        line = f"const {guard} {guards.fresh_name(file, body.function.span)}({argument.format(tensors[0])});"
        first = lexing.skip_space(file.flat, block.start + 1)
        line_end = file.code.find(b"\n", block.start, first)
        if line_end < 0:
            return Fix((Edit.insert(block.start + 1, f" {line}"),), False, (header,))
        return Fix((Edit.insert(line_end + 1, f"{source.indent_at(first)}{line}\n"),), False, (header,))
    return None
