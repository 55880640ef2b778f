"""Which of a caller's arrays a launch exposes to each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rawguard.lint.finding import Finding, Fix
from rawguard.lint.overlap.kernels import Argument, Kernel, KernelCall
from rawguard.lint.overlap.pointers import owners_of
from rawguard.lint.rules.unchecked_output.names import OUTPUT


class Exposure(NamedTuple):
    """Parameters of the launching function."""

    outputs: list[str]
    others: list[str]

    def finding(self, call: KernelCall, check: str, in_place: str, fix: Fix | None) -> Finding:
        message = (
            f"nothing checks that {_listed(self.outputs, 'and')} "
            f"{'does' if len(self.outputs) == 1 else 'do'} not overlap {_listed(self.others, 'or')} "
            f"before `{call.name}` is launched on them"
        )
        advice = f"Call `{check}` first. If the function is meant to work in place, use `{in_place}`."
        return Finding("unchecked-output", call.span, message, advice, fix)


def exposure(
    call: KernelCall, is_array: Callable[[str, Argument], bool], is_checked: Callable[[str], bool]
) -> Exposure | None:
    reaching = {name for argument in call.arguments for name in owners_of(argument.term)}
    if len(reaching) < 2 or not any(map(OUTPUT.fullmatch, reaching)):
        return None
    kernel = call.kernel
    arrays = [
        (name, argument)
        for argument in call.arguments
        for name in sorted(owners_of(argument.term))
        if is_array(name, argument)
    ]
    outputs = _distinct(
        name
        for name, output in arrays
        if _is_written(name, output, kernel)
        and any(
            other != name and each is not output and not _is_elementwise(kernel, output, each)
            for other, each in arrays
        )
        and not is_checked(name)
    )
    others = _distinct(name for name, _ in arrays if name not in outputs)
    if len(outputs) > 1 and not others:
        return Exposure(outputs[:1], outputs[1:])
    return Exposure(outputs, others) if outputs else None


def _is_written(name: str, argument: Argument, kernel: Kernel | None) -> bool:
    if not OUTPUT.fullmatch(name):
        return False
    if kernel and argument.parameter in kernel.writes:
        return True
    # `grad_out` is what a backward pass reads.
    is_read = name.startswith("grad") or "const" in argument.text
    return not is_read and (kernel is None or kernel.may_write(argument.parameter))


def _is_elementwise(kernel: Kernel | None, output: Argument, source: Argument) -> bool:
    return kernel is not None and kernel.is_elementwise(output.parameter, source.parameter)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _listed(names: list[str], conjunction: str) -> str:
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > 4:
        quoted[3:] = [f"{len(quoted) - 3} more"]
    return f"{', '.join(quoted[:-1])} {conjunction} {quoted[-1]}" if len(quoted) > 1 else quoted[0]
