"""Follows one thread through a kernel's PTX, to find memory accesses that it is certain to make.

Only integer arithmetic on the arguments and the thread's position is computed. Whatever comes from memory or
from floating point is unknown. Code that an unknown condition guards is skipped, and the walk ends where that
is impossible, or where threads could order themselves. So it misses accesses, but never invents one.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_STEP_LIMIT = 2000

_ORDERING = frozenset(
    {"atom", "red", "membar", "fence", "mbarrier", "volatile", "relaxed", "acquire", "release", "cluster"}
)
_UNFOLLOWED = frozenset({"ret", "exit", "trap", "call", "brx"})
_BARRIERS = ("bar", "barrier")
_OTHER_SPACES = frozenset({"shared", "local", "const", "param"})
_TYPE = re.compile(r"([usbf]|bf)(8|16|32|64|128)(x2)?")
_STATEMENT = re.compile(r"[\s{}]*(?:([\w$]+):(?!:)|\.loc\b[^\n]*|(?:@(!?)([\w%$]+)\s+)?([^\s;{}]+)([^;]*);)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_NAME = re.compile(r"[\w%$]+")
_ADDRESS = re.compile(r"\[\s*([\w%$]+)\s*(?:\+\s*(-?\d+))?\s*\]")


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mov", "cvta", "cvt"), operator.pos),
    "add": operator.add,
    "sub": operator.sub,
    "div": _divide,
    "rem": lambda a, b: a - b * _divide(a, b),
    "min": min,
    "max": max,
    "abs": abs,
    "neg": operator.neg,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << min(b % 2**32, 64),
    "shr": lambda a, b: a >> min(b % 2**32, 64),
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_MODELLED = frozenset({"lo", "hi", "wide", "to", "global", "pred", *_COMPARISONS})
_KEEPS_ORIGIN = frozenset({"mov", "cvta", "add", "sub", "mad"})


@dataclass(frozen=True)
class Instruction:
    operation: str
    modifiers: frozenset[str]
    types: tuple[tuple[str, int], ...]  # such as ("s", 32)
    operands: tuple[str, ...]
    guard: str | None
    negated: bool


@dataclass(frozen=True)
class Body:
    symbol: str
    instructions: tuple[Instruction, ...]
    labels: Mapping[str, int | None]  # None for one that inline assembly defines twice


class Access(NamedTuple):
    parameter: int  # the pointer from which the address was computed
    address: int
    size: int
    writes: bool
    instruction: int
    after_barrier: bool


class _Value(NamedTuple):
    number: int | None
    origin: int | None = None  # the parameter that an address came from
    copy_of: int | None = None  # the address that it was loaded from


_UNKNOWN = _Value(None)


def parse_body(ptx: str, symbol: str) -> Body | None:
    found = re.search(
        rf"\.entry\s+{re.escape(symbol)}\s*\([^{{]*\{{(.*?)(?:\.entry\b|\.func\b|\Z)", ptx, re.DOTALL
    )
    if found is None:
        return None
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", found[1], flags=re.DOTALL)
    instructions: list[Instruction] = []
    labels: dict[str, int | None] = {}
    position = 0
    while statement := _STATEMENT.match(text, position):
        position = statement.end()
        label, negated, guard, opcode, operands = statement.groups()
        if label:
            labels[label] = None if label in labels else len(instructions)
        elif opcode and not opcode.startswith("."):
            operation, *suffixes = (part.partition("::")[0] for part in opcode.split("."))
            types = [(m[1], int(m[2]) * (2 if m[3] else 1)) for m in map(_TYPE.fullmatch, suffixes) if m]
            modifiers = frozenset(each for each in suffixes if not _TYPE.fullmatch(each) or "x2" in each)
            parsed = tuple(_OPERAND.findall(operands))
            instructions.append(Instruction(operation, modifiers, tuple(types), parsed, guard, bool(negated)))
    return Body(symbol, tuple(instructions), labels)


def trace(
    body: Body, arguments: Sequence[bytes], pointers: set[int], specials: Mapping[str, int]
) -> list[Access]:
    """The thread's accesses through the parameters in `pointers`. `specials` gives `%tid.x` and its kin."""
    registers = {name: _Value(number) for name, number in specials.items()}
    parameters = {f"{body.symbol}_param_{position}": position for position in range(len(arguments))}
    accesses: list[Access] = []
    counter, after_barrier = 0, False
    for _ in range(_STEP_LIMIT):
        if counter >= len(body.instructions):
            break
        at, step = counter, body.instructions[counter]
        counter += 1
        condition = registers.get(step.guard, _UNKNOWN).number if step.guard else 1
        if condition is None:
            end = _end_of_uncertainty(body, at)
            if end is None:
                break
            for skipped in body.instructions[at:end]:
                _forget(registers, skipped)
                after_barrier |= skipped.operation in _BARRIERS
            counter = end
        elif bool(condition) == step.negated:
            continue
        elif _ends_walk(step):
            break
        elif step.operation == "bra":
            target = body.labels.get(step.operands[0])
            if target is None:
                break
            counter = target
        elif step.operation in ("ld", "ldu", "st"):
            writes = step.operation == "st"
            place = _ADDRESS.fullmatch(step.operands[0 if writes else 1])
            base, offset = (place[1], int(place[2] or 0)) if place else ("", 0)
            data = _NAME.findall(step.operands[1 if writes else 0])
            pointer = _UNKNOWN if step.modifiers & _OTHER_SPACES else registers.get(base, _UNKNOWN)
            _forget(registers, step)
            if not writes and base in parameters:
                position = parameters[base]
                origin = position if position in pointers else None
                _load_parameter(registers, step, data, arguments[position][offset:], origin)
            elif pointer.number is not None and pointer.origin is not None and step.types:
                width = step.types[0][1] // 8
                lanes = [(name, (pointer.number + offset + k * width) % 2**64) for k, name in enumerate(data)]
                if not writes:
                    registers.update((name, _Value(None, copy_of=address)) for name, address in lanes)
                # Storing a value back where it came from changes nothing.
                if not writes or any(registers.get(name, _UNKNOWN).copy_of != where for name, where in lanes):
                    accesses.append(
                        Access(pointer.origin, lanes[0][1], width * len(data), writes, at, after_barrier)
                    )
        else:
            after_barrier |= step.operation in _BARRIERS
            result = _compute(step, registers)
            _forget(registers, step)
            if result.number is not None:
                registers[step.operands[0]] = result
    return accesses


def _ends_walk(step: Instruction) -> bool:
    return step.operation in _UNFOLLOWED or step.operation in _ORDERING or bool(step.modifiers & _ORDERING)


def _end_of_uncertainty(body: Body, start: int) -> int | None:
    """Where every path from a guarded instruction meets again, if all go forward and none ends the walk."""
    position, end = start, start + 1
    while position < end:
        step = body.instructions[position]
        if _ends_walk(step):
            return None
        if step.operation == "bra":
            target = body.labels.get(step.operands[0])
            if target is None or target < start:
                return None
            end = max(end, target)
        position += 1
    return end


def _forget(registers: dict[str, _Value], step: Instruction) -> None:
    if step.operands and not step.operands[0].startswith("["):
        for name in _NAME.findall(step.operands[0]):
            registers.pop(name, None)


def _load_parameter(
    registers: dict[str, _Value], step: Instruction, names: list[str], data: bytes, origin: int | None
) -> None:
    kind, bits = step.types[0]
    for lane, name in enumerate(names):
        field = data[lane * bits // 8 : (lane + 1) * bits // 8]
        if kind in "usb" and len(field) == bits // 8:
            registers[name] = _Value(int.from_bytes(field, "little", signed=kind == "s"), origin)


def _read(operand: str, registers: dict[str, _Value]) -> _Value:
    if operand in registers:
        return registers[operand]
    try:
        return _Value(int(operand.removesuffix("U"), 0))
    except ValueError:
        return _UNKNOWN


def _wrap(number: int, kind: str, bits: int) -> int:
    number &= (1 << bits) - 1
    return number - (1 << bits) if kind == "s" and number >> (bits - 1) else number


def _compute(step: Instruction, registers: dict[str, _Value]) -> _Value:
    operation, modifiers = step.operation, step.modifiers
    types = (("u", 1),) if "pred" in modifiers else step.types
    if not types or not modifiers <= _MODELLED or any("f" in kind for kind, _ in types):
        return _UNKNOWN
    values = [_read(operand, registers) for operand in step.operands[1:]]
    raw = [value.number for value in values if value.number is not None]
    if len(raw) != len(values) or not _NAME.fullmatch(step.operands[0]):
        return _UNKNOWN
    (kind, bits), numbers = types[0], [_wrap(number, *types[-1]) for number in raw]
    if operation == "selp":
        chosen = 0 if raw[2] else 1
        return _Value(numbers[chosen], values[chosen].origin)
    if operation == "setp":
        relation = _COMPARISONS.get(min(modifiers, default=""))
        return _Value(int(relation(*numbers))) if relation and len(numbers) == 2 else _UNKNOWN
    if operation in ("mul", "mad"):
        result = (numbers[0] * numbers[1] >> (bits if "hi" in modifiers else 0)) + sum(raw[2:])
        bits *= 2 if "wide" in modifiers else 1
    elif operation in _ARITHMETIC and not (operation in ("div", "rem") and numbers[1] == 0):
        result = _ARITHMETIC[operation](*numbers)
    else:
        return _UNKNOWN
    origins = [value.origin for value in values if value.origin is not None]
    keeps = (
        operation in _KEEPS_ORIGIN and len(origins) == 1 and (operation != "sub" or values[1].origin is None)
    )
    return _Value(_wrap(result, kind, bits), origins[0] if keeps else None)
