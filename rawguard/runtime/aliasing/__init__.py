"""Exact overlap checks: arrays (checks) become views (relations), and views become integers (solver)."""

from rawguard.runtime.aliasing.checks import (
    assert_no_internal_overlap,
    assert_no_overlap,
    assert_no_partial_overlap,
    check_outputs,
    has_internal_overlap,
    overlap,
)
from rawguard.runtime.aliasing.decorator import checked_outputs
from rawguard.runtime.aliasing.relations import Overlap

__all__ = [
    "Overlap",
    "assert_no_internal_overlap",
    "assert_no_overlap",
    "assert_no_partial_overlap",
    "check_outputs",
    "checked_outputs",
    "has_internal_overlap",
    "overlap",
]
