"""What may rightly change when an argument is laid out in another way.

Where `is_strict`, the user has vouched that each result must be the same, so less is allowed.
"""

from __future__ import annotations

from rawguard.runtime.views import library_of
from rawguard.vary import libraries
from rawguard.vary.call import Array
from rawguard.vary.trial import Trial
from rawguard.vary.verdicts import Fault, Wrong


def is_output(array: Array, plain: Trial) -> bool:
    """Tell whether writing an argument is the point of the call, and no mere saving of memory."""
    returned = (plain.results[name] for name in plain.results.keys() - plain.gradients)
    returns_arrays = any(library_of(each) != "other" for each in returned)
    return array.is_named_as_output or plain.call.title.endswith("_") or not returns_arrays


def may_differ(name: str, plain: Trial, trial: Trial, *, is_strict: bool) -> bool:
    way, viewed = trial.way, plain.views.get(name)
    argument = next((each for each in plain.call.arrays if each.name == name), None)
    if way.shift and way.shift.input in (viewed, argument):
        return True  # Writing the output changes the input.
    if not way.layout:
        return False
    if viewed and not is_strict and viewed not in plain.written:
        return True  # A mere view of an argument has its layout.
    if argument is None or is_output(argument, plain):
        return False
    # A function may use an argument's memory where it can, and otherwise a copy.
    is_returned = argument in plain.views.values() or argument in trial.views.values()
    return argument.needs_gradient or is_returned or (argument not in plain.written and not is_strict)


def may_follow_the_order(wrong: Wrong, plain: Trial, trial: Trial, *, is_strict: bool) -> bool:
    """Random numbers are drawn in the order of memory, and ties among integers are broken in it."""
    layout = trial.way.layout
    if not layout or wrong.name == layout.array.name:
        return False
    if plain.is_random or is_strict:
        return plain.is_random
    if any("seed" in name.lower() and value is not None for name, value in plain.call.scalars.items()):
        return True
    return libraries.is_exact_array(wrong.expected)


def as_lost_write(fault: Fault, wrong: Wrong, plain: Trial, trial: Trial, *, is_strict: bool) -> Fault:
    """Rename a fault if its cause is that the array which was laid out anew is no longer written."""
    array = trial.way.layout and trial.way.layout.array
    if not array or wrong.name in plain.gradients or array in trial.written or array not in plain.written:
        return fault
    is_meant = is_output(array, plain) or plain.views.get(wrong.name) is array
    if not is_meant and wrong.name != array.name:
        return fault
    return fault._replace(
        rule="lost-write",
        verb=f"leaves {array.name} as it was",
        cure=f"The write goes to a copy of {array.name}. Copy the result back, or refuse such an array.",
        is_sure=is_strict or is_meant,
    )
