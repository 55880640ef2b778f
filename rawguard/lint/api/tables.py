"""Lets a long table of API names be written as prose, not one quoted name to a line."""

import re


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A helper with such a name may tell something about a device.
ABOUT_DEVICES = re.compile(
    r"(?i:dev|cuda|cupy|gpu|capab|stream|processor|smem|shared_?mem|handle|(?<![a-z])(?:arch|sms?)(?![a-z]))|S[Mm]|Arch"
)
# A hook with such a name is where a thread's owner selects its device.
PREPARES_THREAD = re.compile(r"(?i)(?:thread|worker)_?(?:init|setup)|(?:init|setup)\w*(?:thread|worker)")
