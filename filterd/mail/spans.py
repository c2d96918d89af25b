"""Searching, comparing and copying data[at:end] in compiled code.

A search that finds nothing returns `end`. Words are given in lower case, and match in either.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from filterd.compiler import address_of, inner, memchr, memmove, signed
from filterd.mail.characters import Buffer, ByteSet, lower, peek

Vocabulary: TypeAlias = NDArray[np.uint16]

_ROOT = 1
_GROUP = 256


@inner
def find_byte(data: Buffer, at: int, end: int, byte: int) -> int:
    if at >= end:
        return end
    if at < 0 or end > len(data):
        raise IndexError
    found = memchr(address_of(data) + at, byte, end - at)
    return found - address_of(data) if found else end


@inner
def find(data: Buffer, at: int, end: int, word: bytes) -> int:
    """The word must not start with a letter."""
    at = find_byte(data, at, end, peek(word, 0))
    while at < end and not starts(data, at, end, word):
        at = find_byte(data, at + 1, end, peek(word, 0))
    return at


@inner
def starts(data: Buffer, at: int, end: int, word: bytes) -> bool:
    if len(word) > end - at:
        return False
    same = 0
    while same < len(word) and lower(peek(data, at + same)) == peek(word, same):
        same += 1
    return same == len(word)


@inner
def skip(data: Buffer, at: int, end: int, members: ByteSet) -> int:
    while at < end and members[peek(data, at)]:
        at += 1
    return at


@inner
def skip_back(data: Buffer, start: int, at: int, members: ByteSet) -> int:
    while at > start and members[peek(data, at - 1)]:
        at -= 1
    return at


@inner
def append(out: bytearray, size: int, data: Buffer, at: int, end: int) -> int:
    """Copy to out[size:], and return the new size."""
    if at >= end:
        return size
    if at < 0 or end > len(data) or size < 0 or size + end - at > len(out):
        raise IndexError
    memmove(address_of(out) + size, address_of(data) + at, end - at)
    return size + end - at


@inner
def append_byte(out: bytearray, size: int, byte: int) -> int:
    out[size] = byte
    return size + 1


def vocabulary(*groups: Sequence[str]) -> Vocabulary:
    """Make a trie for `look_up`. `word*` stands for all that start so, and must come alone."""
    words = [(word.encode(), group) for group, own in enumerate(groups, 1) for word in own]
    trie = np.zeros((_ROOT + 1 + sum(len(word) for word, _ in words), _GROUP + 1), np.uint16)
    cells, used = trie.data, _ROOT
    for word, group in words:
        node = _ROOT
        for byte in word.removesuffix(b"*"):
            if not cells[node, byte]:
                cells[node, byte] = used = used + 1
            node = cells[node, byte]
        if word.endswith(b"*"):
            trie[node] = node
        cells[node, _GROUP] = group
    trie.flags.writeable = False
    return trie[: used + 1]


@inner
def look_up(data: Buffer, at: int, end: int, words: Vocabulary) -> int:
    """Return the number, from 1, of the group that holds this word, or 0."""
    node = _ROOT
    while at < end and node:
        node, at = words[node, lower(peek(data, at))], at + 1
    return signed(words[node, _GROUP])
