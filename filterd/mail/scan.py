"""Searching a message that may be far larger than memory should hold."""

import mmap
import re
from collections.abc import Iterator
from typing import TypeAlias

# Large messages are files mapped into memory; both kinds slice into bytes.
Data: TypeAlias = bytes | mmap.mmap

# One regular-expression call keeps the interpreter lock, so no call gets more than a window.
WINDOW = 256 * 1024
LONGEST_MATCH = 1024


def search(pattern: re.Pattern[bytes], data: Data, start: int, end: int) -> re.Match[bytes] | None:
    """Find the first match in data[start:end] of a pattern that reads at most LONGEST_MATCH."""
    while end - start > WINDOW + LONGEST_MATCH:
        match = pattern.search(data, start, start + WINDOW + LONGEST_MATCH)
        if match and match.start() < start + WINDOW:
            return match
        start += WINDOW
    return pattern.search(data, start, end)


def in_pieces(data: Data, start: int = 0) -> Iterator[bytes]:
    return (data[at : at + WINDOW] for at in range(start, len(data), WINDOW))


def let_others_run() -> None:
    """Compiled code keeps the interpreter lock until it calls an uncompiled function like this."""
