"""CUDA_VISIBLE_DEVICES, read as the driver reads it."""

from __future__ import annotations


def visible_gpus(setting: str | None, uuids: list[str]) -> list[int] | None:
    """The positions in `uuids` that the setting lists, repeats included; None if only the driver knows."""
    if setting is None:
        return list(range(len(uuids)))
    if "MIG-" in setting:
        return None
    by_uuid = setting.startswith("GPU-")
    listed = []
    for entry in setting.split(","):
        position = _by_uuid(entry, uuids) if by_uuid else _by_number(entry)
        if position is None or not 0 <= position < len(uuids):
            break
        listed.append(position)
    return listed


def _by_uuid(entry: str, uuids: list[str]) -> int | None:
    matches = [position for position, uuid in enumerate(uuids) if uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 and len(entry) > len("GPU-") else None


def _by_number(entry: str) -> int | None:
    """As `strtoul` does: blanks, a sign and digits, with whatever follows ignored."""
    text = entry.lstrip(" \t\n\v\f\r")
    start = 1 if text.startswith(("+", "-")) else 0
    end = len(text) - len(text[start:].lstrip("0123456789"))
    return int(text[:end]) if start < end < 100 else None
