"""What counts as a check for overlap."""

from __future__ import annotations

from rawguard.lint.overlap.terms import Term

# By last name: rawguard's, ATen's, NumPy's and CuPy's.
ASSERTIONS = frozenset(
    {
        "assert_no_overlap",
        "assert_no_partial_overlap",
        "assert_no_internal_overlap",
        "check_outputs",
        "checked_outputs",
        "overlap",
        "has_internal_overlap",
        "get_overlap_status",
        "is_alias_of",
        "_is_alias_of",
        "is_set_to",
        "is_same",
        "shares_memory",
        "may_share_memory",
    }
)
_ADDRESSES = (
    "data_ptr",
    "const_data_ptr",
    "mutable_data_ptr",
    "ptr",
    "ctypes",
    "__cuda_array_interface__",
    "__array_interface__",
    "device_ctypes_pointer",
)


def parameters_of(term: Term) -> frozenset[str]:
    """All those that an expression is made from."""
    return term.owners.union(*map(parameters_of, (*term.parts, *(value for _, value in term.keywords))))


def is_address(term: Term) -> bool:
    """Not what is left of one after `%` or `&`, as in a check of alignment."""
    if term.kind == "operation" and term.name not in ("+", "-"):
        return False
    is_pointer = term.name in _ADDRESSES or (term.kind == "cast" and term.name.endswith("*"))
    return is_pointer or any(map(is_address, term.parts))
