"""Fitting several texts into a fixed room, so that filler in one cannot push out another."""

import cython

from filterd.mail.utf8 import length

_PIECE = 400


def fair_share(sizes: list[int], room: cython.long) -> int:
    """Return the size to cut the longest down to, so that together they fit."""
    left: cython.long = len(sizes)
    size: cython.long = 0
    for size in sorted(sizes):
        if size > room // left:
            return room // left
        room, left = room - size, left - 1
    return size


def sample(encoded: list[bytes], room: int) -> bytes:
    """Return the texts a line each. Those that are too long are sampled throughout."""
    whole = b"\n".join(encoded)
    if len(whole) < room or length(whole) < room:
        return whole
    texts = [text.decode() for text in ([whole] if len(encoded) > room // _PIECE else encoded)]
    share = fair_share([len(text) + 1 for text in texts], room) - 1
    return "\n".join([_spread(text, share) for text in texts]).encode()


def _spread(text: str, room: int) -> str:
    pieces = room // (_PIECE + 1)
    if len(text) <= room or pieces < 2:
        return text[:room]
    starts = [(len(text) - _PIECE) * number // (pieces - 1) for number in range(pieces)]
    return " ".join([text[start : start + _PIECE] for start in starts])
