"""The two ways in which the linter can fail to do its job. Both end in exit status 2."""


class UsageError(Exception):
    """A flag, a config or a baseline is wrong, so nothing can be checked."""


class FileError(Exception):
    """One file cannot be checked. The others still are."""


def describe_os_error(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
