"""Checks for a test suite. Each name is imported on first use, since pytest loads this package unasked."""

_HOMES = {"CallCheckError": "calls", "Ways": "calls", "check_call": "calls"}
_HOMES |= {"Finding": "block", "watch": "block"}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rawguard.testing.block import Finding, watch
    from rawguard.testing.calls import CallCheckError, Ways, check_call
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = ["CallCheckError", "Finding", "Ways", "check_call", "watch"]
