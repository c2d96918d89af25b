"""From an excerpt to the table slots of its tokens, in one compiled pass.

The loops avoid branches on the text, which would be guessed wrong at each word, and use unsigned
indexes, which Numba need not test for being negative.
"""

from string import ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from filterd.classify.layout import VIEWS
from filterd.compiler import compiled, signed, unchecked, unsigned
from filterd.mail.characters import character
from filterd.mail.spans import find_byte

Slots: TypeAlias = NDArray[np.uint32]
Bounds: TypeAlias = NDArray[np.int64]
Hashes: TypeAlias = NDArray[np.uint64]
Bits: TypeAlias = NDArray[np.uint8]

OPENING = 500  # bytes of text that count, with the subject, as the first impression

_LONGEST = 0xFFFF  # excerpt, in bytes
_TOKENS_A_BYTE = 5
MOST_TOKENS = _TOKENS_A_BYTE * _LONGEST

_BITS = np.array(list(VIEWS.values()))
_BASES = np.cumsum(1 << _BITS) - (1 << _BITS)
_WORD_SHIFT = unsigned(64 - VIEWS["words"])
_SPREAD = unsigned(0x9E3779B97F4A7C15)
_PRIME = unsigned(0x100000001B3)
_SEED = unsigned(0xCBF29CE484222325)
_ALONE = 1 << 24
_SHAPE_NAMES = b"a" * 26 + b"A" * 26 + b"0" * 10

# Scratch: each token of a view, where it stands, and a bit for each slot that has been seen.
_HASHES = np.empty(2 * _LONGEST + 1, np.uint64)
_PLACES = np.empty(2 * _LONGEST + 1, np.uint32)
_SEEN = np.zeros((1 << max(VIEWS.values())) // 8, np.uint8)
_NO_SPANS = np.empty(0, np.uint32)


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
_IN_WORD = -((_CHARACTERS > 0) & (_CHARACTERS < _ALONE)).astype(np.int8)  # all bits, or none
_SHAPES = np.frombuffer(
    bytes.maketrans((ascii_lowercase + ascii_uppercase + digits).encode(), _SHAPE_NAMES), np.uint8
)


class Tokens(NamedTuple):
    """The distinct tokens of a message, view after view."""

    slots: Slots
    bounds: Bounds  # view v is slots[bounds[v]:bounds[v + 1]]


def tokenize(packed: bytes, spans: Slots = _NO_SPANS) -> Tokens:
    slots = np.empty(_TOKENS_A_BYTE * len(packed), np.uint32)
    bounds = np.empty(len(VIEWS) + 1, np.int64)
    size = _tokenize(packed, _HASHES, _PLACES, _SEEN, slots, spans, bounds)
    return Tokens(slots[:size], bounds)


def locate(packed: bytes) -> tuple[Tokens, Bounds, Bounds]:
    """Return the tokens, and where in the packed excerpt each first starts and ends."""
    spans = np.empty(_TOKENS_A_BYTE * len(packed), np.uint32)
    tokens = tokenize(packed, spans)
    starts, ends = np.divmod(spans[: len(tokens.slots)].astype(int), 0x10000)
    return tokens, starts, ends


def word_slot(word: str, in_header: bool) -> int:
    """Return the slot of one word in the "words" view, or -1 if it is not just one word."""
    return _word_slot(word.encode()[:_LONGEST], in_header, _HASHES, _PLACES)


@compiled
def _word_slot(data: bytes, in_header: bool, hashes: Hashes, places: Slots) -> int:
    if _split_words(data, 0, len(data), hashes, places, 0) != 1:
        return -1
    return signed((~hashes[0] if in_header else hashes[0]) * _SPREAD >> _WORD_SHIFT)


@compiled
def _tokenize(
    data: bytes,
    hashes: Hashes,
    places: Slots,
    seen: Bits,
    slots: Slots,
    spans: Slots,
    bounds: Bounds,
) -> int:
    subject_end = find_byte(data, 0, len(data), 0xFF)
    text_end = find_byte(data, subject_end + 1, len(data), 0xFF)
    authored_end = find_byte(data, text_end + 1, len(data), 0xFF)
    route_end = find_byte(data, authored_end + 1, len(data), 0xFF)
    lists_end = find_byte(data, route_end + 1, len(data), 0xFF)
    notes_end = find_byte(data, lists_end + 1, len(data), 0xFF)
    # With this, no function below can run past its buffers: a byte gives at most two tokens
    # in one view, and _TOKENS_A_BYTE in all.
    if notes_end == len(data) or len(data) > _LONGEST:
        raise ValueError("not a packed excerpt")

    words = _split_words(data, 0, subject_end, hashes, places, 0)
    words = _split_words(data, subject_end + 1, text_end, hashes, places, words)
    n = _split_words(data, text_end + 1, authored_end, hashes, places, words)
    n = _split_words(data, authored_end + 1, route_end, hashes, places, n)
    n = _split_words(data, route_end + 1, lists_end, hashes, places, n)
    for index in range(words, n):  # a word in the header is not that word in the text
        hashes[index] = ~hashes[index]
    n = _split_notes(data, lists_end + 1, notes_end, hashes, places, n)
    opening_end = min(text_end, subject_end + OPENING)
    starts = signed(0), signed(0), text_end + 1, authored_end + 1, notes_end + 1
    ends = text_end, opening_end, authored_end, route_end, len(data)
    bounds[0] = size = 0
    for view in range(len(_BITS)):
        if view == 1:
            n = _add_pairs(hashes, places, words)
        elif view == 2:
            n = _split_shapes(data, text_end + 1, lists_end, hashes, places)
        elif view > 2:
            n = _split_grams(data, starts[view - 3], ends[view - 3], hashes, places)
        size = _keep_distinct(view, hashes, places, n, seen, slots, spans, size)
        bounds[view + 1] = size
    return size


@unchecked
def _split_words(data: bytes, at: int, end: int, hashes: Hashes, places: Slots, n: int) -> int:
    """Append the words and signs of data[at:end]. A place is start << 16 | end."""
    word, began, last = _SEED, at, 0
    while at < end:
        code, size = character(data, at)
        kind = signed(_CHARACTERS[unsigned(code)]) if code < 0x10000 else code + _ALONE
        in_word = signed(_IN_WORD[unsigned(code)]) if code < 0x10000 else 0
        # -1 inside a word, else 0: as a mask, it keeps the hash and the start or resets them.
        goes_on, last = in_word & last, in_word
        word = ((word ^ _SEED) & unsigned(goes_on) ^ _SEED ^ unsigned(kind)) * _PRIME
        began, at = at + (began - at & goes_on), at + size
        # A word is written again at each letter. A space is written where the next token will be.
        hashes[unsigned(n + goes_on)], places[unsigned(n + goes_on)] = word, began << 16 | at
        n += goes_on + (kind != 0)
    return n


@unchecked
def _add_pairs(hashes: Hashes, places: Slots, words: int) -> int:
    for index in range(words - 1):
        first, second, pair = unsigned(index), unsigned(index + 1), unsigned(words + index)
        hashes[pair] = (hashes[first] * _SPREAD ^ hashes[second]) * _PRIME
        places[pair] = places[first] & 0xFFFF0000 | places[second] & 0xFFFF
    return max(2 * words - 1, 0)


@unchecked
def _split_notes(data: bytes, start: int, end: int, hashes: Hashes, places: Slots, n: int) -> int:
    """Append each space-separated note whole."""
    word, began = _SEED, start
    for at in range(start, end + 1):
        if at < end and data[at] != ord(" "):
            word = (word ^ unsigned(data[at])) * _PRIME
        elif at > began:
            hashes[n], places[n] = word, began << 16 | at
            n, word, began = n + 1, _SEED, at + 1
    return n


@unchecked
def _split_grams(data: bytes, start: int, end: int, hashes: Hashes, places: Slots) -> int:
    count = max(end - start - 3, 0)
    for index in range(count):
        at = unsigned(start + index)
        gram = (
            data[at] << 24
            | data[at + unsigned(1)] << 16
            | data[at + unsigned(2)] << 8
            | data[at + unsigned(3)]
        )
        hashes[index], places[index] = gram, (start + index) * 0x10001 + 4
    return count


@unchecked
def _split_shapes(data: bytes, start: int, end: int, hashes: Hashes, places: Slots) -> int:
    """Give 6-grams of the bytes' kinds, with runs cut to three: "Aaaa@aaa.00"."""
    recent, n = unsigned(0), 0
    for at in range(start, end):
        shape = unsigned(_SHAPES[data[unsigned(at)]])
        hashes[unsigned(n)], places[unsigned(n)] = shape, max(at - 5, start) << 16 | at + 1
        n += bool(recent & unsigned(0xFFFFFF) != shape * unsigned(0x010101))
        recent = recent << unsigned(8) | shape
    gram = unsigned(0)
    for index in range(n):
        gram = gram << unsigned(8) | hashes[index]
        hashes[index] = gram & unsigned(0xFFFFFFFFFFFF)
    return n


@unchecked
def _keep_distinct(
    view: int,
    hashes: Hashes,
    places: Slots,
    count: int,
    seen: Bits,
    slots: Slots,
    spans: Slots,
    size: int,
) -> int:
    """Append the slot of each hash once. `seen` is left empty."""
    shift, base, at = unsigned(64 - _BITS[view]), unsigned(_BASES[view]), unsigned(size)
    for index in range(count):
        slot = hashes[index] * _SPREAD >> shift
        slots[at] = base + slot
        if len(spans):
            spans[at] = places[index]
        byte, bit = unsigned(seen[slot >> unsigned(3)]), slot & unsigned(7)
        at += unsigned(1) - (byte >> bit & unsigned(1))
        seen[slot >> unsigned(3)] = byte | unsigned(1) << bit
    for index in range(size, signed(at)):
        seen[unsigned(slots[unsigned(index)]) - base >> unsigned(3)] = 0
    return signed(at)
