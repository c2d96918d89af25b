"""From an excerpt to the table slots of its tokens, in one compiled pass.

Numba's cache notices changes to this file only: touch it after changing the layout.
"""

from string import ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple, TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from filterd.classify.layout import VIEWS

Bytes: TypeAlias = NDArray[np.uint8]
Slots: TypeAlias = NDArray[np.uint32]
Bounds: TypeAlias = NDArray[np.int64]
Hashes: TypeAlias = NDArray[np.uint64]

OPENING = 500  # bytes of text that count, with the subject, as the first impression

_BITS = np.array(list(VIEWS.values()))
_BASES = np.cumsum(1 << _BITS) - (1 << _BITS)
_SEEN_BYTES = (1 << max(VIEWS.values())) // 8
_WORD_SHIFT = np.uint64(64 - VIEWS["words"])
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_PRIME = np.uint64(0x100000001B3)
_SEED = np.uint64(0xCBF29CE484222325)
_ALONE = 1 << 24
_SHAPE_NAMES = b"a" * 26 + b"A" * 26 + b"0" * 10


def _character_table() -> NDArray[np.int32]:
    """Map a character to 0 (space), its lower case (in a word), or itself plus _ALONE."""
    codes = np.arange(0x10000, dtype=np.int32)
    characters = codes.view("U1")
    in_word = np.strings.isalnum(characters)
    in_word[0x0300:0x0370] = in_word[0x0900:0x0964] = in_word[0x0966:0x0E00] = True  # vowel signs
    # Scripts that are written without spaces give a token a character, and so pairs of them.
    in_word[0x0E00:0x10A0] = in_word[0x1780:0x1800] = in_word[0x2E80:0xA000] = False
    table = np.where(in_word, codes, codes + _ALONE)
    upper = np.flatnonzero(np.strings.isupper(characters))
    table[upper] = [ord(chr(code).lower()[0]) for code in upper.tolist()]
    table[:33] = 0
    return table


_CHARACTERS = _character_table()
_SHAPES = np.frombuffer(
    bytes.maketrans((ascii_lowercase + ascii_uppercase + digits).encode(), _SHAPE_NAMES), np.uint8
)


class Tokens(NamedTuple):
    """The distinct tokens of a message, view after view."""

    slots: Slots
    bounds: Bounds  # view v is slots[bounds[v]:bounds[v + 1]]
    spans: Slots  # start << 16 | end of each token's first place in the packed excerpt


def tokenize(packed: bytes) -> Tokens:
    return Tokens(*_tokenize(np.frombuffer(packed, np.uint8)))


def word_slot(word: str, in_header: bool) -> int:
    """Return the slot of one word in the "words" view, or -1 if it is not just one word."""
    return _word_slot(np.frombuffer(word.encode()[:0xFFFF], np.uint8), in_header)


@njit(cache=True, nogil=True)
def _zero() -> int:
    """A literal 0 as an argument would have Numba compile the callee once more."""
    return len(_BITS[:0])


@njit(cache=True, nogil=True)
def _word_slot(data: Bytes, in_header: bool) -> int:
    hashes, spans = np.empty(len(data), np.uint64), np.empty(len(data), np.uint32)
    if _split_words(data, _zero(), len(data), hashes, spans, _zero()) != 1:
        return -1
    return int(np.int64((~hashes[0] if in_header else hashes[0]) * _SPREAD >> _WORD_SHIFT))


@njit(cache=True, nogil=True)
def _split_words(data: Bytes, start: int, end: int, hashes: Hashes, spans: Slots, n: int) -> int:
    """Append the words and signs of data[start:end]."""
    word, began, at = _SEED, -1, start
    while at <= end:
        lead = np.int64(data[np.uint64(at)]) if at < end else 32
        size = 1 if lead < 0xC0 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
        code = lead
        if size > 1:
            code = lead & (0xFF >> size + 1)
            for following in range(at + 1, min(at + size, end)):
                code = code << 6 | data[following] & 0x3F
        kind = np.int64(_CHARACTERS[np.uint64(code)]) if code < 0x10000 else code + _ALONE
        if 0 < kind < _ALONE:
            if began < 0:
                word, began = _SEED, at
            word = (word ^ np.uint64(kind)) * _PRIME
        else:
            if began >= 0:
                hashes[n], spans[n] = word, began << 16 | at
                n, began = n + 1, -1
            if kind:
                hashes[n], spans[n] = (_SEED ^ np.uint64(kind)) * _PRIME, at << 16 | at + size
                n += 1
        at += size
    return n


@njit(cache=True, nogil=True)
def _split_fields(data: Bytes, start: int, end: int, hashes: Hashes, spans: Slots, n: int) -> int:
    """Append the words of header fields, kept apart from the same words in the text."""
    stop = _split_words(data, start, end, hashes, spans, n)
    for index in range(n, stop):
        hashes[index] = ~hashes[index]
    return stop


@njit(cache=True, nogil=True)
def _split_notes(data: Bytes, start: int, end: int, hashes: Hashes, spans: Slots, n: int) -> int:
    """Append each space-separated note whole."""
    word, began = _SEED, start
    for at in range(start, end + 1):
        if at < end and data[at] != 32:
            word = (word ^ np.uint64(data[at])) * _PRIME
        elif at > began:
            hashes[n], spans[n] = word, began << 16 | at
            n, word, began = n + 1, _SEED, at + 1
    return n


@njit(cache=True, nogil=True)
def _split_grams(data: Bytes, start: int, end: int, hashes: Hashes, spans: Slots) -> int:
    own = data[start:end]
    count = max(len(own) - 3, 0)
    for at in range(count):
        hashes[at] = own[at] << 24 | own[at + 1] << 16 | own[at + 2] << 8 | own[at + 3]
        spans[at] = (start + at) * 0x10001 + 4
    return count


@njit(cache=True, nogil=True)
def _split_shapes(data: Bytes, start: int, end: int, hashes: Hashes, spans: Slots) -> int:
    """Give 6-grams of the bytes' kinds, with runs cut to three: "Aaaa@aaa.00"."""
    gram, n = np.uint64(0), 0
    for at in range(start, end):
        shape = np.uint64(_SHAPES[data[at]])
        is_new = gram & np.uint64(0xFFFFFF) != shape * np.uint64(0x010101)
        gram = (gram << np.uint64(8) | shape) & np.uint64(0xFFFFFFFFFFFF) if is_new else gram
        hashes[n], spans[n] = gram, max(at - 5, start) << 16 | at + 1
        n += is_new
    return n


@njit(cache=True, nogil=True)
def _keep_distinct(
    view: int, hashes: Hashes, places: Slots, seen: Bytes, slots: Slots, spans: Slots, n: int
) -> int:
    """Append the slot of each hash once. `seen` is a bit set, and is left empty."""
    shift, base = np.uint64(64 - _BITS[view]), np.uint64(_BASES[view])
    one, three, seven, at = np.uint64(1), np.uint64(3), np.uint64(7), np.uint64(n)
    # Unsigned indexes spare Numba's test for negative ones.
    for index in range(len(hashes)):
        slot = hashes[index] * _SPREAD >> shift
        slots[at], spans[at] = base + slot, places[index]
        byte, bit = np.uint64(seen[slot >> three]), slot & seven
        at += one - (byte >> bit & one)
        seen[slot >> three] = byte | one << bit
    for slot in slots[n:at]:
        seen[slot - base >> three] = 0
    return int(np.int64(at))


@njit(cache=True, nogil=True)
def _tokenize(data: Bytes) -> tuple[Slots, Bounds, Slots]:
    ends = [at for at, byte in enumerate(data) if byte == 0xFF]
    if len(ends) != 6 or len(data) > 0xFFFF:
        raise ValueError("not a packed excerpt")
    subject_end, text_end, authored_end, route_end, lists_end, notes_end = ends
    hashes = np.empty(2 * len(data), np.uint64)
    places = np.empty(2 * len(data), np.uint32)
    slots = np.empty(5 * len(data), np.uint32)
    spans = np.empty(5 * len(data), np.uint32)
    seen = np.zeros(_SEEN_BYTES, np.uint8)
    bounds = np.zeros(len(_BITS) + 1, np.int64)

    words = _split_words(data, _zero(), subject_end, hashes, places, _zero())
    words = _split_words(data, subject_end + 1, text_end, hashes, places, words)
    n = _split_fields(data, text_end + 1, authored_end, hashes, places, words)
    n = _split_fields(data, authored_end + 1, route_end, hashes, places, n)
    n = _split_fields(data, route_end + 1, lists_end, hashes, places, n)
    n = _split_notes(data, lists_end + 1, notes_end, hashes, places, n)
    gram_ranges = (
        (_zero(), text_end),
        (_zero(), min(text_end, subject_end + OPENING)),
        (text_end + 1, authored_end),
        (authored_end + 1, route_end),
        (notes_end + 1, len(data)),
    )
    for view in range(len(_BITS)):
        if view == 1:
            n = words
            for index in range(1, words):
                hashes[n] = (hashes[index - 1] * _SPREAD ^ hashes[index]) * _PRIME
                places[n] = places[index - 1] & 0xFFFF0000 | places[index] & 0xFFFF
                n += 1
        elif view == 2:
            n = _split_shapes(data, text_end + 1, lists_end, hashes, places)
        elif view > 2:
            start, end = gram_ranges[view - 3]
            n = _split_grams(data, start, end, hashes, places)
        bounds[view + 1] = _keep_distinct(
            view, hashes[:n], places, seen, slots, spans, bounds[view]
        )
    return slots[: bounds[-1]], bounds, spans[: bounds[-1]]
