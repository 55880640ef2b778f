"""What the raw device rules say, in either language."""

_FAULTS = {
    "raw-set-device": "creates a context and bypasses the device wrappers",
    "raw-get-device": "cannot see a device that the wrappers have selected without a context",
    "raw-device-count": "initialises CUDA, which breaks fork, and fails where there is no GPU",
}
SAVED_HERE = "saved here"
RESTORED_HERE = "restored here"


def message(rule: str, call: str, *, is_restore: bool = False) -> str:
    if is_restore:
        return f"restoring a saved device with `{call}` makes every process of a job hold a context on GPU 0"
    return f"raw `{call}` {_FAULTS[rule]}"
