"""Pieces of messages."""

import zlib
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 120 else f"{text[:117]}...")


def shortened(text: str, most: int) -> str:
    """Texts that differ still do. Arrays and pages give every name the room of the longest."""
    if len(text) <= most:
        return text
    return f"{text[: most - 12]}... {zlib.crc32(text.encode(errors='replace')):08x}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest
