"""A kernel's parameters as the compiler sees them.

The debug information of one compilation gives each parameter's name, type and size, through any macro,
typedef, template or header. It lacks only `__restrict__`. So that compilation defines `__restrict__` as
`volatile`, which the debug information does keep, and which changes no signature.

NVRTC 13 also leaves out the namespace of a class. Those come from the mangled name of the kernel's type.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace

from rawguard.runtime.errors import CudaCallError, InvalidValueError, SignatureError
from rawguard.runtime.launch.cuda_types import CudaType, Kind, may_lack_scope, strip_qualifiers, type_of
from rawguard.runtime.launch.dwarf import Attribute, Entry, Tag, read_entries
from rawguard.runtime.launch.names import demangle, split_function
from rawguard.runtime.launch.nvrtc import Program, compile_to_ptx, newest_architecture

# CUDA forbids a signature to depend on the architecture, so any will do for which the source compiles.
USUAL_ARCHITECTURE = 90
_MARK_RESTRICT = "#define __restrict__ volatile\n#define __restrict volatile\n#line 1\n"
_ALL_RESTRICT_OPTIONS = frozenset({"-restrict", "--restrict"})
_EXPECTED = "rawguard_expected_signature"
_TYPE_PROBE = "\ntemplate <class F> __global__ void rawguard_type_probe(F*) {}\n"
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?")


@dataclass(frozen=True)
class Parameter:
    name: str  # "#2" for a second parameter that has none
    type: CudaType
    restrict: bool | None = False  # None if the source does not compile with the mark that shows it

    @property
    def writable(self) -> bool:
        return self.type.target is not None and not self.type.target.const

    def __str__(self) -> str:
        return f"{self.type.spelling}{' __restrict__' if self.restrict else ''} {self.name}"


@dataclass(frozen=True)
class Signature:
    name: str
    symbol: str  # the name in the compiled module
    parameters: tuple[Parameter, ...]

    @property
    def types(self) -> str:
        return ", ".join(parameter.type.spelling for parameter in self.parameters)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


@dataclass(frozen=True)
class _Module:
    kernels: dict[str, Signature]  # by symbol
    symbols: dict[str, str]  # by name expression


def read_signature(program: Program, name: str) -> Signature:
    """`name` is a kernel's symbol, or any C++ expression for it, such as `blas::scale<float>`."""
    plain = None
    if name.isidentifier():
        plain = _read_module(program)  # shared by all the kernels of one source
        if name in plain.kernels:
            return plain.kernels[name]
    try:
        module = _read_module(replace(program, expressions=(name,)))
        return replace(module.kernels[module.symbols[name]], name=name)
    except (CudaCallError, KeyError) as error:
        defined = sorted({kernel.name for kernel in (plain or _read_module(program)).kernels.values()})
        raise InvalidValueError(
            f"{name!r} does not name one kernel of the source, which defines {', '.join(defined) or 'none'}. "
            f"A template needs its arguments, as in 'scale<float>'.\n{error}"
        ) from None


def check_expected(program: Program, signature: Signature, expected: str) -> None:
    """Raises SignatureError unless `expected`, a C++ parameter list, has the signature's types."""
    if whole := re.fullmatch(r"\s*void\s*\((?!\s*\*)(.*)\)\s*", expected, re.DOTALL):
        expected = whole[1]
    if _tokens(expected) == _tokens(signature.types):
        return
    both = f"  it has:    ({signature.types})\n  asked for: ({expected})"
    # Compiled after the source, the list can use the source's typedefs and macros.
    probe = f'\n#line 1 "typed()"\nextern "C" __global__ void {_EXPECTED}({expected}\n) {{}}\n'
    try:
        kernels = _read_module(replace(program, source=program.source + probe)).kernels
        asked = kernels[_EXPECTED]
    except (CudaCallError, KeyError) as error:
        raise SignatureError(
            f"kernel {signature.name!r} was asked for with types that do not compile\n{both}\n{error}"
        ) from None
    # Read in one compilation, the two have both full names or both short ones.
    if difference := _first_difference(kernels.get(signature.symbol, signature), asked):
        raise SignatureError(
            f"kernel {signature.name!r} was asked for with the wrong signature: {difference}\n{both}"
        )


def _first_difference(actual: Signature, asked: Signature) -> str | None:
    if len(actual.parameters) != len(asked.parameters):
        return f"its number of parameters is {len(actual.parameters)}, not {len(asked.parameters)}"
    for has, wanted in zip(actual.parameters, asked.parameters, strict=True):
        if has.type.spelling != wanted.type.spelling:
            return f"parameter {has.name!r} is {has.type.spelling}, not {wanted.type.spelling}"
    return None


def _tokens(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text)


@functools.lru_cache(256)
def _read_module(program: Program) -> _Module:
    failure = None
    for architecture in sorted({USUAL_ARCHITECTURE, newest_architecture()}):
        # The mark can break a source, such as one that specialises a template for both qualifiers.
        for prefix in (_MARK_RESTRICT, ""):
            try:
                compiled = compile_to_ptx(
                    replace(program, source=prefix + program.source), architecture, debug=True
                )
            except CudaCallError as error:
                failure = failure or (None if prefix else error)
            else:
                return _Module(
                    _kernels_in(compiled.ptx, program, architecture, marked=bool(prefix)), compiled.symbols
                )
    assert failure is not None
    raise failure


def _kernels_in(ptx: str, program: Program, architecture: int, *, marked: bool) -> dict[str, Signature]:
    counts = {symbol: listed.count(".param") for symbol, listed in _ENTRY.findall(ptx)}
    found: dict[str, tuple[str, list[Entry]]] = {}
    for entry in read_entries(ptx):
        symbol = entry.get(Attribute.MIPS_LINKAGE_NAME) or entry.get(Attribute.LINKAGE_NAME)
        declared = [child for child in entry.children if child.tag == Tag.PARAMETER]
        if entry.tag == Tag.FUNCTION and len(declared) == counts.get(symbol):
            found[symbol] = entry.get(Attribute.NAME), declared
    unsure = [symbol for symbol, (_, declared) in found.items() if any(map(may_lack_scope, declared))]
    type_names = _type_names(program, architecture, unsure)
    all_restrict = not _ALL_RESTRICT_OPTIONS.isdisjoint(program.options)
    kernels = {}
    for symbol, (name, declared) in found.items():
        full_names = dict(enumerate(type_names.get(symbol, ())))
        parameters = []
        for position, (label, entry) in enumerate(zip(_distinct_names(declared), declared, strict=True)):
            cuda_type = type_of(entry.get(Attribute.TYPE), full_names.get(position))
            _, tags = strip_qualifiers(entry.get(Attribute.TYPE))
            restrict = all_restrict or Tag.RESTRICT in tags or (marked and Tag.VOLATILE in tags)
            seen = restrict or (False if marked else None)
            parameters.append(Parameter(label, cuda_type, cuda_type.kind is Kind.POINTER and seen))
        kernels[symbol] = Signature(name, symbol, tuple(parameters))
    return kernels


def _type_names(program: Program, architecture: int, symbols: list[str]) -> dict[str, list[str]]:
    """For each kernel, the full name of the type in which each parameter ends."""
    names, probes = {}, {}
    for symbol in symbols:
        kernel, types = split_function(demangle(symbol))
        if types and not kernel.endswith(">"):
            names[symbol] = types
        else:  # an extern "C" symbol holds no types, and a template's holds `typename T::value` unresolved
            probes[symbol] = f"rawguard_type_probe<decltype({kernel})>"
    if not probes:
        return names
    probing = Program(program.source + _TYPE_PROBE, program.options, tuple(probes.values()))
    try:
        lowered = compile_to_ptx(probing, architecture).symbols
    except CudaCallError:  # such as an extern "C" kernel in a namespace: the short names must do
        return names
    for symbol, probe in probes.items():
        instance, _ = split_function(demangle(lowered[probe]))
        names[symbol] = split_function(instance.partition("<")[2].removesuffix(">"))[1]
    return names


def _distinct_names(declared: list[Entry]) -> list[str]:
    """The members of a parameter pack all have its name, so they get their position too."""
    names = [entry.get(Attribute.NAME) or "" for entry in declared]
    return [name if name and names.count(name) == 1 else f"{name}#{at}" for at, name in enumerate(names, 1)]
