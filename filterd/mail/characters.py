"""Kinds of character, and reading UTF-8, for compiled code."""

from string import ascii_letters, digits
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from filterd.compiler import inner, signed, unsigned

Buffer: TypeAlias = bytes | bytearray | memoryview
ByteSet: TypeAlias = NDArray[np.bool_]

OTHER, BLANK, INVISIBLE, DIGIT, LETTER, STYLED = range(6)

# Characters that draw nothing: soft hyphen, joiners, direction marks, fillers, selectors.
_INVISIBLE = "00ad 034f 061c 115f-1160 17b4-17b5 180b-180e 200b-200f 202a-202e 2060-206f 3164"
_INVISIBLE += " fe00-fe0f feff ffa0"
_STYLED = "24b6-24e9 ff21-ff3a ff41-ff5a"  # circled and full-width letters


def _kinds() -> NDArray[np.uint8]:
    characters = np.arange(0x10000, dtype=np.int32).view("U1")
    kinds = np.where(np.strings.isalnum(characters), LETTER, OTHER).astype(np.uint8)
    kinds[np.strings.isdecimal(characters)] = DIGIT
    kinds[np.strings.isspace(characters)] = BLANK
    kinds[ord("_")] = LETTER
    for kind, ranges in ((INVISIBLE, _INVISIBLE), (STYLED, _STYLED)):
        for ends in ranges.split():
            kinds[int(ends[:4], 16) : int(ends[-4:], 16) + 1] = kind
    return kinds


_KINDS = _kinds()


def byte_set(members: str) -> ByteSet:
    found = np.zeros(256, np.bool_)
    found[list(members.encode("latin-1"))] = True
    return found


SPACES = " \t\n\r\f\v"
SPACE = byte_set(SPACES)
NOT_SPACE = ~SPACE
INDENT = byte_set(" \t")
ASCII_LETTER = byte_set(ascii_letters)
ASCII_WORD = byte_set(ascii_letters + digits + "_")


@inner
def peek(data: Buffer, at: int) -> int:
    """Return the byte at `at`, or 0 outside the data."""
    return signed(data[unsigned(at)]) if unsigned(at) < unsigned(len(data)) else 0


@inner
def lower(byte: int) -> int:
    return byte + 32 * (unsigned(byte - ord("A")) < unsigned(26))


@inner
def character(data: Buffer, at: int) -> tuple[int, int]:
    """Return the code of the UTF-8 character that starts at `at`, and its size."""
    lead = peek(data, at)
    if lead < 0xC0:
        return lead, 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    code = lead & (0xFF >> size + 1)
    for following in range(at + 1, at + size):
        code = code << 6 | peek(data, following) & 0x3F
    return code, size


@inner
def kind_of(code: int) -> int:
    if code < 0x10000:
        return signed(_KINDS[unsigned(code)])
    if 0x1D400 <= code <= 0x1D6A3:  # mathematical letters
        return STYLED
    return INVISIBLE if 0xE0000 <= code <= 0xE01EF else OTHER  # tags and more selectors


@inner
def kind_at(data: Buffer, at: int) -> int:
    """Return the kind of the character that holds the byte at `at`."""
    while peek(data, at) & 0xC0 == 0x80:
        at -= 1
    return kind_of(character(data, at)[0])


@inner
def after_characters(data: Buffer, at: int, end: int, count: int) -> int:
    """Return where the first `count` characters of data[at:end] end."""
    if end - at <= count:
        return end
    while count and at < end:
        at, count = at + character(data, at)[1], count - 1
    return at
