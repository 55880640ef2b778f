"""Every error that the runtime raises. Each is also the built-in error that a caller would expect."""

from __future__ import annotations


class RawguardError(Exception):
    """The base of all of rawguard's errors."""


class CudaUnavailableError(RawguardError, RuntimeError):
    """No CUDA device can be used. The message names the cause and the cure."""


class CudaCallError(RawguardError, RuntimeError):
    """The driver or the compiler refused a call."""


class GuardOrderError(RawguardError, RuntimeError):
    """Device guards were left in another order than they were entered."""


class StrayContextError(RawguardError, RuntimeError):
    """A context appeared on a device that was not allowed one."""


class InvalidValueError(RawguardError, ValueError):
    """An argument has the right type and a value that cannot be used."""


class InvalidTypeError(RawguardError, TypeError):
    """An argument has a type that cannot be used."""


class SignatureError(RawguardError, TypeError):
    """A kernel's parameters do not match the signature or the arguments given for it."""


class OverlapError(RawguardError, ValueError):
    """An output shares memory with itself or with another argument.

    `witness` holds two index tuples that collide, the output's first, or None at the work limit.
    """

    def __init__(self, message: str, witness: tuple[tuple[int, ...], tuple[int, ...]] | None = None) -> None:
        super().__init__(message)
        self.witness = witness
