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
        if position is None or position >= len(uuids):
            break
        listed.append(position)
    return listed


def _by_uuid(entry: str, uuids: list[str]) -> int | None:
    digits = _hex_digits(entry) if entry.startswith("GPU-") else ""
    matches = [position for position, uuid in enumerate(uuids) if _hex_digits(uuid).startswith(digits)]
    return matches[0] if digits and len(matches) == 1 else None


def _hex_digits(uuid: str) -> str:
    """Case and dashes do not matter, nor does anything after a whole UUID."""
    return uuid.removeprefix("GPU-").replace("-", "").lower()[:32]


def _by_number(entry: str) -> int | None:
    """As `strtoul` does, into 32 bits: blanks, a sign and digits, with whatever follows ignored."""
    text = entry.lstrip(" \t\n\v\f\r")
    start = 1 if text.startswith(("+", "-")) else 0
    end = len(text) - len(text[start:].lstrip("0123456789"))
    return int(text[:end]) % 2**32 if start < end < 100 else None
