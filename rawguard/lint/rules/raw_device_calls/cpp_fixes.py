"""Which wrapper replaces a raw call in C++, and whether that is safe. docs/fixes.md has the table."""

from __future__ import annotations

import re
from functools import cached_property

from rawguard.findings.source import Span, suffix_of
from rawguard.lint.api.wrappers import C10, RAW_CALLS, RAWGUARD, RESTORE, Wrappers
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import includes
from rawguard.lint.rules.raw_device_calls.cpp_restores import Restore
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function

_DEVICE_MARKS = re.compile(r"__device__|__global__")
_DEVICE_MACRO = re.compile(
    r"DEVICE|(?:^|_)(?:HD|DEV|KERNEL|GLOBAL|LAMBDA)(?:_|$)|(?:RUNTIME|CUDA|GPU)_(?:FUNC|CALL)"
)
_HOST_MACRO = re.compile(r"(?:^|_)(?:API|EXPORT|EXTERN|DLL|HOST|NODISCARD|DEPRECATED)(?:_|$)")
_ROCM = re.compile(rb"ROCM|__HIP|USE_HIP|hip_runtime|\bhip[A-Z]")
_GUARDS = {RAWGUARD.name: "rawguard::DeviceGuard", C10.name: "c10::cuda::CUDAGuard"}


class Fixer:
    def __init__(self, file: CppFile, chosen: Wrappers | None) -> None:
        self._file = file
        self._is_chosen = chosen is not None
        self._wrappers = chosen or (C10 if includes.uses_pytorch(file) else RAWGUARD)

    def advice(self, name: str, restore: Restore | None) -> str:
        wrappers = self._wrappers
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
        return f"{text}." + (
            "" if self._takes_cpp else " That is C++: from C, call it through a function of yours."
        )

    def fix(self, span: Span, restore: Restore | None) -> Fix | None:
        file, wrappers, name = self._file, self._wrappers, self._file.text(span)
        wrapper = self._wrapper(name, restore)
        is_call = file.argument_list(span.end) is not None
        if wrapper is None or not self._would_compile(span, wrapper, is_call):
            return None
        may_be_device_code = self._is_device_code(span)
        if may_be_device_code is True:
            return None
        is_safe = (
            self._is_chosen
            and is_call
            and (restore is None or restore.is_certain)
            # The runtime has no cudaSetDevice for device code, so a use of it is in host code.
            and (may_be_device_code is False or name.endswith("SetDevice"))
            and not self._behaves_differently(span, wrapper)
        )
        if file.code.endswith(b"::", 0, lexing.skip_space_back(file.code, span.start)):
            wrapper = wrapper.removeprefix("::")
        return Fix((Edit(span, wrapper),), is_safe, (wrappers.include,) if wrappers.include else ())

    def _wrapper(self, name: str, restore: Restore | None) -> str | None:
        calls = self._wrappers.calls
        return calls.get(RESTORE, calls[name]) if restore and name in calls else calls.get(name)

    @cached_property
    def _takes_cpp(self) -> bool:
        return includes.takes_cpp_include(self._file)

    @cached_property
    def _renames_raw_calls(self) -> bool:
        file = self._file
        is_ported = any(macro.name in RAW_CALLS for macro in file.directives.macros)
        is_shim = any(
            function.name in RAW_CALLS and not function.scope for function in file.outline.functions
        )
        return is_ported or is_shim or suffix_of(file.source.path) == "hip"

    @cached_property
    def _mentions_rocm(self) -> bool:
        return _ROCM.search(self._file.source.data) is not None

    def _would_compile(self, span: Span, wrapper: str, is_call: bool) -> bool:
        file, wrappers = self._file, self._wrappers
        is_built_in = wrappers in (RAWGUARD, C10)
        if ("::" in wrapper and not self._takes_cpp) or (is_built_in and self._renames_raw_calls):
            return False
        if wrappers.include and file.source.path.replace("\\", "/").endswith(f"/{wrappers.include[1:-1]}"):
            return False
        function = file.function_at(span.start)
        if function and any(_is_defined_by(function, call) for call in wrappers.calls.values()):
            return False
        if wrappers is C10 and file.text(span) == "cudaGetDevice":
            return False  # It takes a DeviceIndex*, and the raw call's argument is an int*.
        if is_call:
            return True
        # Only a plain address is sure to be used as a function, and c10's have other types.
        before = file.code[: lexing.skip_space_back(file.code, span.start)][-8:].removesuffix(b"::").rstrip()
        return wrappers is not C10 and before.endswith((b"&", b"="))

    def _behaves_differently(self, span: Span, wrapper: str) -> bool:
        if self._wrappers is RAWGUARD:
            return self._mentions_rocm  # hipify renames the raw calls, and not ours
        # On a new thread, c10's SetDevice(0) binds no context.
        if wrapper == C10.calls["cudaSetDevice"]:
            return True
        # The include must not reach a build, without CUDA perhaps, that leaves the call out.
        include, branch = self._wrappers.include, self._file.directives.branch_at(span.start)
        if not include or not branch or includes.is_included(self._file, include, span.start):
            return False
        return not includes.is_between_declarations(self._file, branch[-1])

    def _is_device_code(self, span: Span) -> bool | None:
        """None where a macro hides the answer."""
        file = self._file
        if file.directives.macro_at(span.start):
            return None
        function = file.function_at(span.start)
        if function is None:
            return False
        heads = [function.prefix]
        for block in file.blocks_around(span.start):
            lead = file.flat[max(block.start - 300, function.span.start) : block.start]
            if block.start >= function.body.start and (
                head := re.search(rb"\]([\w\s]*)(?:\([^;{]*)?$", lead)
            ):
                heads.append(head[1].decode())
        words = re.findall(r"\w+", re.sub(r"<.*>", "", " ".join(heads), flags=re.DOTALL))
        verdicts = {self._marks_device_code(word) for word in words}
        return True if True in verdicts else None if None in verdicts else False

    def _marks_device_code(self, word: str) -> bool | None:
        if _DEVICE_MARKS.match(word):
            return True
        if not lexing.is_macro_name(word):
            return False
        bodies = [self._file.text(macro.body) for macro in self._file.directives.macros if macro.name == word]
        if _DEVICE_MACRO.search(word) or any(_DEVICE_MARKS.search(body) for body in bodies):
            return True
        is_host_file = suffix_of(self._file.source.path) in ("cpp", "cc", "cxx", "c")
        is_plain = bool(bodies) and not any(re.search(r"\b[A-Z_]{2,}\b", body) for body in bodies)
        is_export = _HOST_MACRO.search(word) and suffix_of(self._file.source.path) != "cuh"
        return False if is_host_file or is_plain or is_export else None


def _is_defined_by(function: Function, wrapper: str) -> bool:
    """A wrapper's own body has to make the raw call."""
    return f"::{function.qualified_name}".endswith(f"::{wrapper.removeprefix('::')}")
