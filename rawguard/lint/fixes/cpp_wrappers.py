"""Which wrapper replaces a raw call in C++, and whether that is safe. docs/fixes.md has the table."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from itertools import islice

from rawguard.findings.source import Span, suffix_of
from rawguard.lint.api.cpp import CALLS, RAW_CALLS
from rawguard.lint.api.wrappers import (
    C10,
    C_NAMES_BROUGHT,
    RAWGUARD,
    RESTORE,
    STATUS_MACROS,
    STD_NAMES_BROUGHT,
    Wrappers,
)
from rawguard.lint.facts.cpp.file import CppFacts
from rawguard.lint.facts.cpp.raw_names import raw_names
from rawguard.lint.facts.restores import Restore
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import includes
from rawguard.lint.fixes.surroundings import Safety, Surroundings
from rawguard.lint.model import Event, Function, Term, per_function
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.outline import Definition
from rawguard.lint.syntax.words import as_bytes
from rawguard.lint.values.cpp_types import is_cast_type, plain_type

_DEVICE_MARKS = re.compile(r"__device__|__global__")
_DEVICE_MACRO = re.compile(
    r"DEVICE|(?:^|_)(?:HD|DEV|KERNEL|GLOBAL|LAMBDA)(?:_|$)|(?:RUNTIME|CUDA|GPU)_(?:FUNC|CALL)"
)
_HOST_MACRO = re.compile(r"(?:^|_)(?:API|EXPORT|EXTERN|DLL|HOST|NODISCARD|DEPRECATED)(?:_|$)")
# These are signs of what rawguard's wrappers cannot serve.
_RUNTIME_ONLY = (
    re.compile(rb"ROCM|__HIP|USE_HIP|hip_runtime|\bhip[A-Z]"),  # hipify renames the raw calls, and not ours
    re.compile(rb"_WIN(?:32|64)|_MSC_VER|[Ww]indows\.h"),  # they need dlopen
    # They leave nothing for cudaGetLastError.
    re.compile(rb"(?i)last_?(?:cuda_?)?err|launch_?check|check_?(?:cuda_?)?err\w*\s*\(\s*[)\"]"),
)
_COMPILED_SUFFIXES = ("c", "cc", "cpp", "cxx", "c++", "cu", "hip")
_GUARDS = {RAWGUARD.name: "rawguard::DeviceGuard", C10.name: "c10::cuda::CUDAGuard"}


@per_function
def _positions(function: Function) -> dict[Event, int]:
    return {event: position for position, event in enumerate(function.events)}


class Fixer:
    def __init__(self, facts: CppFacts, chosen: Wrappers | None) -> None:
        self._facts = facts
        self._file = file = facts.syntax
        self._redeclared = raw_names(facts).redeclared
        self._around = Surroundings(file)
        self.wrappers = chosen or (C10 if includes.uses_pytorch(file) else RAWGUARD)

    def advice(self, name: str, restore: Restore | None) -> str:
        wrappers = self.wrappers
        if name.startswith("hip") and name not in wrappers.calls:
            if wrappers is not C10:
                return f"Call `{name}` in one wrapper of your own, with an ignore comment."
            name = name.replace("hip", "cuda")  # hipify translates c10's
        wrapper = self._wrapper(name, restore)
        if wrapper is None:
            return f"Call the project's wrapper instead; `wrappers.{name}` in the config can name it."
        if wrappers is C10 and name == "cudaGetDevice":
            return f"Use `c10::cuda::current_device()`, or `{wrapper}` on a `c10::DeviceIndex`."
        text = f"Use `{wrapper}`" + (f" from {wrappers.include}" if wrappers.include else "")
        if name == "cudaSetDevice" and wrappers.name in _GUARDS:
            text += f", or a `{_GUARDS[wrappers.name]}` for a scope"
        if not self._takes_cpp:
            return f"{text}. That is C++: from C, call it through a function of yours."
        return f"{text}."

    def fix(self, span: Span, restore: Restore | None) -> Fix | None:
        file, wrappers = self._file, self.wrappers
        wrapper = self._wrapper(file.text(span), restore)
        if wrapper is None or not self._would_compile(span, wrapper):
            return None
        may_be_device_code, safety = self._is_device_code(span), self._around.of_call(span)
        if may_be_device_code is True or safety is Safety.NO_FIX:
            return None
        is_safe = (
            safety is Safety.SAFE
            and file.argument_list(span.end) is not None
            and (restore is None or self._restores_alike(restore, span))
            # The runtime has no cudaSetDevice for device code, so a use of it is in host code.
            and (may_be_device_code is False or file.text(span).endswith("SetDevice"))
            and self._behaves_alike(wrapper)
            and self._include_is_harmless(span)
        )
        needs = (wrappers.include,) if wrappers.include else ()
        if next(file.tokens_before(span.start), "") == "::":
            wrapper = wrapper.removeprefix("::")
        return Fix((Edit(span, wrapper),), is_safe, needs)

    def _wrapper(self, name: str, restore: Restore | None) -> str | None:
        calls = self.wrappers.calls
        return calls.get(RESTORE, calls[name]) if restore and name in calls else calls.get(name)

    @cached_property
    def _takes_cpp(self) -> bool:
        return includes.takes_cpp_include(self._file)

    @cached_property
    def _suits_the_file(self) -> bool:
        """Whether the file can include the wrappers, and leaves their names free."""
        file, wrappers, around = self._file, self.wrappers, self._around
        if wrappers.include and file.source.path.replace("\\", "/").endswith(f"/{wrappers.include[1:-1]}"):
            return False
        if wrappers not in (RAWGUARD, C10):
            return True
        words = {word for call in wrappers.calls.values() for word in call.split("::")}
        if suffix_of(file.source.path) == "hip" or any(map(around.macros_named, {*RAW_CALLS, *words})):
            return False
        uses_std = re.search(rb"\busing\s+namespace\s+(?:::\s*)?std\b", file.code)
        if wrappers is C10 and includes.uses_pytorch(file):
            return True
        if wrappers is C10 and (uses_std or includes.uses_stable_abi(file)):
            return False  # Its header brings much of the standard library.
        brought = {wrappers.name, *C_NAMES_BROUGHT, *(STD_NAMES_BROUGHT if uses_std else ())}
        return not around.declares_globally(brought)

    def _would_compile(self, span: Span, wrapper: str) -> bool:
        file, wrappers, name = self._file, self.wrappers, self._file.text(span)
        if ("::" in wrapper and not self._takes_cpp) or not self._suits_the_file:
            return False
        # The name may mean the file's own function or pointer, and a file that has one may be a port.
        if name in self._redeclared or (self._redeclared and wrappers in (RAWGUARD, C10)):
            return False
        function = file.function_at(span.start)
        if function and any(_is_defined_by(function, call) for call in wrappers.calls.values()):
            return False
        if wrappers is C10 and name == "cudaGetDevice":
            return False  # It takes a DeviceIndex*, and the raw call's argument is an int*.
        if file.argument_list(span.end) is not None:
            return True
        # Only a plain address is sure to be used as a function, and c10's have other types.
        before = next((token for token in islice(file.tokens_before(span.start), 2) if token != "::"), "")
        return wrappers is not C10 and before in ("&", "=")

    def _restores_alike(self, restore: Restore, span: Span) -> bool:
        """Tell whether the thread is sure to be back on the saved device, as the runtime sees it.

        A restore that creates no context leaves the runtime on the device of the last raw switch. So
        nothing may run between the save and the restore that could make one.
        """
        if restore.switch is None or self.wrappers is C10:  # c10 may only note the device, for itself.
            return False
        if RESTORE not in self.wrappers.calls:
            return True
        save, call = restore.save, self._facts.event_at(span)
        function = save.function
        # In a lambda or a loop it may follow code that stands after it.
        if (
            call is None
            or call.function is not function
            or function.unread
            or any(each.start > save.start for each in call.block.outward())
        ):
            return False
        positions = _positions(function)
        events = function.events[positions[save] + 1 : positions[call]]
        return restore.switch in events and all(map(self._switches_nothing, events))

    def _switches_nothing(self, event: Event) -> bool:
        """Tell whether an event is a launch, a call of the runtime or of a wrapper, or works on plain
        variables.
        """
        name, path = event.name, event.callee.path if event.callee else ""
        is_known = (
            event.configuration is not None
            or name in STATUS_MACROS
            or path in self.wrappers.calls.values()
            or (path.startswith("cuda") and path in CALLS)
        )
        if event.kind == "call" and (not is_known or name in self._file.macros):
            return False
        values = (
            [*event.arguments, *(event.configuration or ())]
            if event.callee
            else [event.term, event.value or event.term]
        )
        return all(map(_is_plain, (each for value in values for each in value.written())))

    def _behaves_alike(self, wrapper: str) -> bool:
        if self.wrappers is RAWGUARD:
            return not self._needs_the_runtime
        return wrapper != C10.calls["cudaSetDevice"]  # On a new thread, its SetDevice(0) binds no context.

    @cached_property
    def _needs_the_runtime(self) -> bool:
        headers = as_bytes(" ".join(include.header for include in self._file.directives.includes))
        return any(pattern.search(self._file.code) or pattern.search(headers) for pattern in _RUNTIME_ONLY)

    def _include_is_harmless(self, span: Span) -> bool:
        file = self._file
        if self.wrappers.include is None:
            return True
        # A header that includes nothing may itself be included inside a namespace or a function.
        if not file.directives.includes and suffix_of(file.source.path) not in _COMPILED_SUFFIXES:
            return False
        return self._placer.keeps_conditions(self.wrappers.include, span.start)

    @cached_property
    def _placer(self) -> includes.Placer:
        return includes.Placer(self._file)

    def _is_device_code(self, span: Span) -> bool | None:
        """Tell whether the call may be compiled for the device; None where a macro hides the answer."""
        file = self._file
        if file.directives.macro_at(span.start):
            return None
        function = file.function_at(span.start)
        if function is None:
            return False
        call, heads = self._facts.event_at(span), [function.prefix]
        for block in call.block.outward() if call else ():
            if block.kind == "lambda" and block.test:
                heads.append(file.text(Span(block.test.at, block.start)).partition("(")[0])
        words = re.findall(r"\w+", re.sub(r"<.*>", "", " ".join(heads), flags=re.DOTALL))
        verdicts = {self._marks_device_code(word) for word in words}
        return True if True in verdicts else None if None in verdicts else False

    def _marks_device_code(self, word: str) -> bool | None:
        if _DEVICE_MARKS.match(word):
            return True
        if not lexing.is_macro_name(word):
            return False
        bodies = [self._file.text(macro.body) for macro in self._around.macros_named(word)]
        if _DEVICE_MACRO.search(word) or any(_DEVICE_MARKS.search(body) for body in bodies):
            return True
        is_host_file = suffix_of(self._file.source.path) in ("cpp", "cc", "cxx", "c")
        is_plain = bool(bodies) and not any(re.search(r"\b[A-Z_]{2,}\b", body) for body in bodies)
        is_export = _HOST_MACRO.search(word) and suffix_of(self._file.source.path) != "cuh"
        return False if is_host_file or is_plain or is_export else None


fixer_of = lru_cache(maxsize=2)(Fixer)


def _is_plain(term: Term) -> bool:
    """Tell whether a term is no object, whose constructors and operators may run any code."""
    if term.variable is None:
        return term.kind not in ("closure", "other")
    kind = plain_type(term.variable.type).rstrip("*&")
    return term.last_name == "cudaSuccess" or kind == "void" or is_cast_type(kind.rpartition(" ")[2])


def _is_defined_by(function: Definition, wrapper: str) -> bool:
    """Tell whether the function is the wrapper itself, whose body has to make the raw call."""
    return f"::{function.qualified_name}".endswith(f"::{wrapper.removeprefix('::')}")
