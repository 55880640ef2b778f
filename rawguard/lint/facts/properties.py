"""Tells a property on which a launch hangs from one that only tunes or describes."""

from __future__ import annotations

from rawguard.lint.api import habits
from rawguard.lint.api.tables import holds
from rawguard.lint.model import Event


def limits_launches(query: Event) -> bool:
    """Tell whether a call asks how much shared memory a block may have. With too much, a launch fails."""
    members = (use.parent for use in query.function.uses_of(query.term) if use.parent)
    return any(holds(habits.LAUNCH_LIMIT, each.last_name) for each in (*query.arguments, *members))
