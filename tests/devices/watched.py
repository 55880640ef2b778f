"""Read the device group's reports, and the marks in a script that say what they should be."""

import re

_CONTEXT = re.compile(
    r"^rawguard: (?:.*:(\d+): )?(error\[stray-context\]: )?context created on device (\d+)", re.MULTILINE
)


def reported(stderr):
    """Each context as (line or None, device, whether it is a fault)."""
    return [
        (int(line) if line else None, int(device), bool(fault))
        for line, fault, device in _CONTEXT.findall(stderr)
    ]


def marked(source):
    """The same, from comments such as `# context 1` and `# stray 0`."""
    marks = ((number, re.search(r"# (context|stray) (\d+)", line)) for number, line in _numbered(source))
    return [(number, int(mark[2]), mark[1] == "stray") for number, mark in marks if mark]


def reported_forks(stderr):
    return [int(line) for line in re.findall(r":(\d+): error\[cuda-after-fork\]", stderr)]


def marked_forks(source):
    return [number for number, line in _numbered(source) if "# in vain" in line]


def _numbered(source):
    return enumerate(source.splitlines(), 1)
