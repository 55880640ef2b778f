"""The two ways in which a command can fail to do its job. Both end in exit status 2."""

from collections.abc import Iterable


class UsageError(Exception):
    """A flag, a config or a baseline is wrong, so nothing can be checked."""


class FileError(Exception):
    """One file cannot be checked. The others still are."""


def describe_os_error(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return the message for a name that is none of `choices`."""
    import difflib

    choices = list(choices)
    close = difflib.get_close_matches(name.lower(), [choice.lower() for choice in choices], n=1)
    if not close:
        return f"unknown {kind} `{name}`; the choices are {', '.join(choices)}"
    return f"unknown {kind} `{name}`; did you mean `{next(c for c in choices if c.lower() == close[0])}`?"
