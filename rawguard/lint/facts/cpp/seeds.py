"""Where in a C++ file an event of some role may stand, told from the text alone.

These only save the reading of functions that no rule starts from. Whatever is in doubt is a seed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.roles import Role
from rawguard.lint.api.tables import ABOUT_DEVICES
from rawguard.lint.facts.cpp import guards, statics
from rawguard.lint.facts.cpp.calls import MACRO_CALL, files_for_gpu
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import find_parts, find_words, last_words


@cache
def _words(roles: int) -> frozenset[bytes]:
    return last_words(name for name, row in api.CALLS.items() if row.roles & roles)


_BINDINGS = last_words([*api.BINDING_CALLS, *api.MODULE_WORDS])
_BINDING_METHOD = re.compile(rb"[.>]\s*+(?:%s)\s*+\(" % "|".join(sorted(api.BINDING_METHODS)).encode())
_TAKE_A_STREAM = last_words(name for name, row in api.CALLS.items() if row.stream)
_LAUNCH = re.compile(rb"<<\s?<(?![^;]*?[Ss]tream\w*\(\)[\s\\]*>>)")
_THREAD = re.compile(rb"std::(?:%s)\b|pthread_create" % "|".join(api.THREAD_STARTERS).encode())
_PROPERTIES = _words(Role.READS_PROPERTIES | Role.QUERIES)
_KEPT = _words(Role.CREATES | Role.CONFIGURES) | _PROPERTIES
_OFTEN_READ = _words(Role.READS_STREAM | Role.READS_HANDLE)
_GIVEN_A_CALL = re.compile(rb"\s*+[={][^;(]*+\([^;]*+")
_REACH_OF_A_STATIC = 2000
_ZERO = re.compile(rb"\s*+\(\s*+0\s*+\)")


def seeds(file: CppFile, roles: int, own_guards: tuple[str, ...]) -> Iterator[int]:
    """Yield the offsets at which an event with one of the roles may stand."""
    code, words = file.code, file.vocabulary

    def spelled(wanted: Iterable[bytes]) -> Iterator[Span]:
        return find_words(code, *sorted(map(bytes.decode, words.intersection(wanted))))

    has_tensors = file.mentions(*api.TENSOR_PARTS)
    if roles & Role.BINDS:
        yield from (span.start for span in spelled(_BINDINGS))
        if not words.isdisjoint(last_words(api.BINDING_METHODS)):
            yield from (match.start() for match in _BINDING_METHOD.finditer(code))
        for call in MACRO_CALL.finditer(code) if has_tensors or words & last_words(api.GPU_BACKENDS) else ():
            if files_for_gpu(call) or (
                has_tensors and code[call.start(1) - 1] == ord("\n") and b"," in call[2]
            ):
                yield call.start(1)
    if roles & Role.DEFAULT_STREAM and (has_tensors or file.mentions(b"tream")):
        yield from (match.start() for match in _LAUNCH.finditer(code))
        yield from (span.start for span in spelled(_TAKE_A_STREAM))
        yield from find_parts(code, (*api.CUTLASS_PREPARES, b"cub::Device", b"::device::", b"thrust::"))
    if roles & Role.GUARD:
        yield from (span.start for span, _ in guards.guard_words(code, Span(0, len(code)), own_guards))
    if roles & Role.SPAWNS and file.mentions(b"hread", b"orker", b"async"):
        yield from (match.start() for match in _THREAD.finditer(code))
        pools = spelled(last_words(api.POOL_METHODS))
        yield from (
            start
            for start, _ in pools
            if api.POOL_NAME.search(code[max(start - 60, 0) : start].decode(errors="replace"))
        )
    if roles & Role.DEVICE_ZERO:
        yield from (span.start for span in spelled(_PROPERTIES | _words(Role.DEVICE_ZERO)))
        yield from (span.start for span in spelled(_words(Role.SELECTS)) if _ZERO.match(code, span.end))
        if b"location" in words or b"device_id" in words:
            yield from (match.start() for match in api.DEVICE_FIELDS.finditer(code))
    if roles & Role.ONCE and statics.is_about_gpus(file):
        yield from (span.start for span in spelled(_KEPT | {b"call_once"}))
        yield from (span.start for span in spelled(_OFTEN_READ) if statics.may_be_kept(code, span.start))
        for static in (match for pattern in statics.STATIC_VARIABLES for match in pattern.finditer(code)):
            if _may_hold_device_state(code, static):
                yield static.start()


def _may_hold_device_state(code: bytes, static: re.Match[bytes]) -> bool:
    """Tell whether a static variable's class, or a call that it is given soon after, is about devices."""
    if static[0].endswith(b"("):  # Nearly all of these are functions.
        return b"thread_local" in static[0]
    near = Span(static.start("name"), static.end() + _REACH_OF_A_STATIC)
    values = (
        _GIVEN_A_CALL.match(code, use.end) for use in find_words(code, static["name"].decode(), within=near)
    )
    return _is_about_devices(static["type"]) or any(
        _is_about_devices(static["name"] + value[0]) for value in values if value
    )


def _is_about_devices(code: bytes) -> bool:
    return ABOUT_DEVICES.search(code.decode(errors="replace")) is not None


def selects_devices(file: CppFile, own_guards: tuple[str, ...]) -> bool:
    if not statics.is_about_gpus(file):
        return False
    selections = find_words(file.code, *map(bytes.decode, file.vocabulary & _words(Role.SELECTS)))
    return any(selections) or bool(guards.guard_words(file.code, Span(0, len(file.code)), own_guards))
