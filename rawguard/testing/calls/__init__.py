"""`check_call`: `ways` lists the variations, `trial` makes one call, and `outcomes` compares two."""

from rawguard.testing.calls.check import CallCheckError, Ways, check_call

__all__ = ["CallCheckError", "Ways", "check_call"]
