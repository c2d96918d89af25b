"""Text as it reads: single spaces, nothing invisible, plain letters."""

import unicodedata

import numpy as np

from filterd.compiler import compiled_long, inner, unchecked, unsigned
from filterd.mail.characters import (
    BLANK,
    DIGIT,
    INVISIBLE,
    STYLED,
    character,
    kind_at,
    kind_of,
    peek,
)
from filterd.mail.spans import append_byte

_TRICKS = {1: "invisible-character", 2: "styled-letters"}
_SPLIT, _STYLED = _TRICKS
_FULL_WIDTH = 0xFF01, 0xFF5E
_TO_ASCII = 0xFEE0
_SPACED = np.array([ord(" ") if chr(code).isspace() else code for code in range(128)], np.uint8)


def clean(text: bytes, limit: int, tricks: set[str]) -> str:
    """Return up to `limit` characters of UTF-8 as they read, and add any disguise to `tricks`."""
    # Cut first: NFKC is quadratic in a run of combining marks.
    plain = squeeze(text, limit, tricks)
    if plain.isascii():
        return plain
    plain = plain.replace("…", "...")  # the commonest reason for NFKC, which is slow
    if not unicodedata.is_normalized("NFKC", plain):
        plain = squeeze(unicodedata.normalize("NFKC", plain).encode(), limit, tricks)
    return plain[:limit]


def squeeze(text: bytes, limit: int, tricks: set[str]) -> str:
    out = bytearray(min(len(text), 4 * limit + 8))
    size, found = _squeeze(text, limit, out)
    if found:
        tricks.update(trick for bit, trick in _TRICKS.items() if found & bit)
    return out[:size].decode()


@compiled_long
def _squeeze(text: bytes, limit: int, out: bytearray) -> tuple[int, int]:
    return append_squeezed(out, 0, text, 0, len(text), limit)


@inner
def append_squeezed(
    out: bytearray, size: int, text: bytes, at: int, end: int, limit: int
) -> tuple[int, int]:
    """Make each run of white space one space, drop what is invisible, and cut at `limit`.

    Return the size, and the bits of _TRICKS.
    """
    start, full, found, after_space = size, size + limit, 0, True
    # One character more than is kept shows whether a last space ends the text.
    while at < end and size <= full:
        code, width = character(text, at)
        kind = kind_of(code)
        if width == 1:
            stop = min(end, len(text), at + min(full + 1, len(out)) - size)
            if stop <= at or size < 0:
                raise IndexError
            at, size, after_space = _append_ascii(out, size, text, at, stop, after_space)
            continue
        if kind == INVISIBLE:
            if kind_at(text, at + width) >= DIGIT and not after_space:
                found |= _SPLIT * (kind_at(out, size - 1) >= DIGIT)
        elif kind == BLANK:
            size, after_space = size if after_space else append_byte(out, size, ord(" ")), True
        elif size == full:
            return size, found
        else:
            found, after_space = found | _STYLED * (kind == STYLED), False
            if _FULL_WIDTH[0] <= code <= _FULL_WIDTH[1]:  # this much of NFKC serves most Chinese
                size = append_byte(out, size, code - _TO_ASCII)
            else:
                for index in range(at, at + width):
                    size = append_byte(out, size, peek(text, index))
                full += width - 1
        at += width
    return min(size - (after_space and size > start), full), found


@unchecked
def _append_ascii(
    out: bytearray, size: int, text: bytes, at: int, stop: int, after_space: bool
) -> tuple[int, int, bool]:
    """The caller sees to room for all up to `stop`. The first byte is taken whatever it is."""
    while True:
        # Written in any case: a branch on white space would be guessed wrong at each word.
        out[unsigned(size)] = byte = _SPACED[text[unsigned(at)] & 0x7F]
        is_space = byte == ord(" ")
        at, size, after_space = at + 1, size + 1 - (is_space & after_space), is_space
        if at == stop or text[unsigned(at)] > 0x7F:
            return at, size, after_space
