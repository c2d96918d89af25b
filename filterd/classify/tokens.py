# cython: wraparound=False, boundscheck=False
"""From an excerpt to the table slots of its tokens.

The inner loops avoid branches on the text, which the processor would guess wrong at each word.
Mail is only iterated over, never indexed. The indexes into scratch space go unchecked, since the
length of the excerpt is checked once.
"""

from __future__ import annotations

import threading
from array import array
from collections.abc import Collection, Sequence

import cython
import msgspec

from filterd.classify.ids import without_ids
from filterd.classify.layout import FIRST_SLOTS, PHRASES, VIEWS, WORDS, View
from filterd.classify.memory import integers
from filterd.mail.excerpt import HEADER_SECTIONS, LONGEST, SEPARATOR, Excerpt

IS_COMPILED = cython.compiled

# Words are hashed with FNV-1a, and a hash is spread over a view's slots by Fibonacci hashing.
_SEED = cython.declare(cython.ulong, 0xCBF29CE484222325)
_PRIME = cython.declare(cython.ulong, 0x100000001B3)
_SPREAD = cython.declare(cython.ulong, 0x9E3779B97F4A7C15)
_ALL_BITS = cython.declare(cython.ulong, 0xFFFFFFFFFFFFFFFF)

# A character counts as its lower case if it belongs to words, and else as one of these.
_SPACE = cython.declare(cython.long, 1 << 25)
_ALONE = cython.declare(cython.long, 1 << 24)  # plus its code; such a character is a token
_VOWEL_SIGNS = (range(0x0300, 0x0370), range(0x0900, 0x0964), range(0x0966, 0x0E00))
_UNSPACED_SCRIPTS = (range(0x0E00, 0x10A0), range(0x1780, 0x1800), range(0x2E80, 0xA000))

_MARKS = cython.declare(cython.long, 0x3FF)  # the items of `seen` that serve as marks, as a mask

_SHAPES = cython.declare(
    bytes,
    bytes.maketrans(
        bytes([*range(ord("a"), ord("z") + 1), *range(ord("A"), ord("Z") + 1), *b"0123456789"]),
        b"a" * 26 + b"A" * 26 + b"0" * 10,
    ),
)
_SECTIONS = {name: number for number, name in enumerate(Excerpt._fields)}
_IS_HEADER = [name in HEADER_SECTIONS for name in Excerpt._fields]
_TEXT = cython.declare(cython.long, _SECTIONS["text"])
_NOTES = cython.declare(cython.long, _SECTIONS["notes"])


class Tokens(msgspec.Struct, frozen=True):
    """The distinct tokens of a message, view after view."""

    slots: array[int]
    bounds: list[int]  # view v is slots[bounds[v]:bounds[v + 1]]
    words: bytes  # the hash of each word of the text, in order

    def of_view(self, view: int) -> Sequence[int]:
        return self.slots[self.bounds[view] : self.bounds[view + 1]]


def tokenize(excerpt: Excerpt) -> Tokens:
    with _LOCK:
        return _TOKENIZER.tokenize(excerpt, None)


def locate(excerpt: Excerpt) -> tuple[Tokens, list[tuple[int, int]]]:
    """Return the tokens, and where in the packed excerpt each first starts and ends."""
    spans: list[tuple[int, int]] = []
    with _LOCK:
        return _TOKENIZER.tokenize(excerpt, spans), spans


def word_slot(word: bytes, in_header: bool) -> int | None:
    """Return the slot of one word in the "words" view, or None if it is not just one word."""
    with _LOCK:
        return _TOKENIZER.word_slot(word[:LONGEST], in_header)


def phrase_slots(tokens: Tokens, rest: bytes) -> array[int]:
    """Return two slots for each word of the text and the rest: its own, and its pair's."""
    with _LOCK:
        return _TOKENIZER.phrase_slots(tokens.words, rest)


def word_span(text: bytes, first: int, end: int) -> tuple[int, int]:
    """Return where in the text a run of its words starts and ends."""
    with _LOCK:
        return _TOKENIZER.word_span(text, first, end)


def name_slots(excerpt: Excerpt, wanted: Collection[int]) -> list[tuple[int, int, bytes]]:
    """Find slots of the "words" and "phrases" views. Return each with its section and its text."""
    with _LOCK:
        return _TOKENIZER.name_slots(excerpt, wanted)


@cython.final
@cython.cclass
class _Plan:
    """A `View` in numbers."""

    kind: str
    first: cython.long
    last: cython.long
    opening: cython.long
    bits: cython.long
    first_slot: cython.long

    def __init__(self, view: View, first_slot: int) -> None:
        self.kind, self.first, self.last = view.kind, _SECTIONS[view.first], _SECTIONS[view.last]
        self.opening, self.bits, self.first_slot = view.opening or LONGEST, view.bits, first_slot


@cython.final
@cython.cclass
class _Tokenizer:
    """Splits one view at a time into `hashes`, and then keeps the slot of each hash once."""

    hashes = cython.declare(cython.ulonglong[::1])
    hash_bytes: memoryview
    count: cython.long
    # Where each token starts and ends. They are written only on request.
    is_locating: cython.bint
    starts = cython.declare(cython.uint[::1])
    ends = cython.declare(cython.uint[::1])
    slots = cython.declare(cython.uint[::1])
    slot_bytes: memoryview
    seen = cython.declare(cython.uint[::1])  # a bit for each slot of a view
    characters = cython.declare(cython.uint[::1])  # filled as they are met
    plans: list[_Plan]

    def __init__(self) -> None:
        # A byte gives at most two tokens in one view.
        hashes = integers("Q", 2 * LONGEST + 1)
        self.hashes, self.hash_bytes = hashes, hashes.cast("B")
        self.starts = integers("I", 2 * LONGEST + 1)
        self.ends = integers("I", 2 * LONGEST + 1)
        slots = integers("I", len(VIEWS) * 2 * LONGEST + 1)
        self.slots, self.slot_bytes = slots, slots.cast("B")
        self.seen = integers("I", max(1 << view.bits for view in VIEWS) // 32)
        self.characters = integers("I", 0x10000)
        self.plans = list(map(_Plan, VIEWS, FIRST_SLOTS))

    def tokenize(self, excerpt: Excerpt, spans: list[tuple[int, int]] | None) -> Tokens:
        sections: list[bytes] = list(excerpt)
        for number in range(_TEXT + 1):
            sections[number] = without_ids(sections[number])
        data: bytes = SEPARATOR.join(sections)
        self.begin(len(data), spans is not None)
        offsets = [0]  # section s is data[offsets[s]:offsets[s + 1] - 1]
        end: cython.long = 0
        for section in sections:
            end += len(section) + 1
            offsets.append(end)
        size: cython.long = 0
        bounds = [0]
        text_words: cython.long = 0
        words = b""
        plan: _Plan
        for plan in self.plans:
            start: cython.long = offsets[plan.first]
            last_start: cython.long = offsets[plan.last]
            end = last_start + min(plan.opening, len(sections[plan.last]))
            self.count = 0
            if plan.kind == "grams":
                self.add_grams(data[start:end], start)
            elif plan.kind == "shapes":
                self.add_shapes(data[start:end], start)
            elif plan.kind == "notes":
                self.add_notes(sections[plan.first], start)
            elif plan.kind == "phrases":  # which follows "words", and pairs the words of its text
                self.add_pairs(text_words)
            else:
                for number in range(plan.first, plan.last + 1):
                    before = self.count
                    if number == _NOTES:
                        self.add_notes(sections[number], offsets[number])
                    else:
                        self.add_words(sections[number], offsets[number], _IS_HEADER[number])
                    if number == _TEXT:
                        text_words = self.count
                        words = self.hash_bytes[8 * before : 8 * text_words].tobytes()
            if spans is not None:
                spans += self.first_spans(plan.bits)
            size = self.keep_distinct(plan.bits, plan.first_slot, size)
            bounds.append(size)
        return Tokens(self.first_slots(size), bounds, words)

    def word_slot(self, word: bytes, in_header: bool) -> int | None:
        self.begin(len(word), False)
        self.add_words(word, 0, in_header)
        if self.count != 1:
            return None
        return FIRST_SLOTS[WORDS] + _slot(self.hashes[0], VIEWS[WORDS].bits)

    def phrase_slots(self, words: bytes, rest: bytes) -> array[int]:
        self.begin(len(words) // 8 + len(rest), False)
        self.hash_bytes[: len(words)] = words
        self.count = len(words) // 8
        self.add_words(without_ids(rest), 0, False)
        first_slot: cython.long = FIRST_SLOTS[PHRASES]
        bits: cython.long = VIEWS[PHRASES].bits
        before: cython.ulong = 0
        for index in range(self.count):
            word: cython.ulong = self.hashes[index]
            self.slots[2 * index] = first_slot + _slot(word, bits)
            self.slots[2 * index + 1] = first_slot + _slot(_pair(before, word), bits)
            before = word
        return self.first_slots(2 * self.count)

    def word_span(self, text: bytes, first: cython.long, end: cython.long) -> tuple[int, int]:
        self.begin(len(text), True)
        self.add_words(text, 0, False)
        if not 0 <= first < end <= self.count:
            raise IndexError
        return self.starts[first], self.ends[end - 1]

    def name_slots(self, excerpt: Excerpt, wanted: Collection[int]) -> list[tuple[int, int, bytes]]:
        found: list[tuple[int, int, bytes]] = []
        hashes, seen = self.hashes, self.seen
        word_bits: cython.long = VIEWS[WORDS].bits
        phrase_bits: cython.long = VIEWS[PHRASES].bits
        first_word: cython.long = FIRST_SLOTS[WORDS]
        first_phrase: cython.long = FIRST_SLOTS[PHRASES]
        # Marks in `seen` spare most slots the look-up in the set.
        left = set(wanted)
        slot: cython.long
        try:
            for slot in left:
                seen[slot >> 3 & _MARKS] = 1
            for number in range(_NOTES + 1):
                section: bytes = excerpt[number]
                if not left or not section:
                    continue
                self.begin(len(section), True)
                if number == _NOTES:
                    self.add_notes(section, 0)
                elif number <= _TEXT:
                    self.add_words(without_ids(section), 0, False)
                else:
                    self.add_words(section, 0, True)
                # Each word is in the "words" view, and in text it and its pair are phrases too.
                ways: cython.long = 3 if number <= _TEXT else 1
                for index in range(self.count):
                    word: cython.ulong = hashes[index]
                    for way in range(ways):
                        first: cython.long = max(index - 1, 0) if way == 2 else index
                        if way == 2:
                            word = _pair(hashes[first], word)
                        slot = first_word + _slot(word, word_bits)
                        if way:
                            slot = first_phrase + _slot(word, phrase_bits)
                        if seen[slot >> 3 & _MARKS] and slot in left:
                            left.remove(slot)
                            text = section[self.starts[first] : self.ends[index]]
                            found.append((slot, number, text))
        finally:
            for slot in wanted:
                seen[slot >> 3 & _MARKS] = 0
        return found

    @cython.cfunc
    def begin(self, size: cython.long, is_locating: cython.bint) -> None:
        if size > LONGEST:
            raise ValueError("not an excerpt: too long")
        self.count, self.is_locating = 0, is_locating

    @cython.cfunc
    def add_words(self, text: bytes, at: cython.long, in_header: cython.bint) -> None:
        """Add each word and each sign. A word in the header is not that word in the text."""
        hashes, characters, is_locating = self.hashes, self.characters, self.is_locating
        count: cython.long = self.count
        invert: cython.ulong = _ALL_BITS if in_header else 0
        seed, prime = _SEED, _PRIME
        word: cython.ulong = seed
        was_in_word: cython.long = 0
        start: cython.long = at  # of the present character
        code: cython.long = 0
        missing: cython.long = 0  # bytes of it, in UTF-8
        for byte in text:
            at += 1
            if byte < 0x80:
                code = byte
            elif byte >= 0xC0:
                missing = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
                code = byte & 0x3F >> missing
                continue
            else:
                code, missing = (code << 6 | byte & 0x3F) & 0x1FFFFF, missing - 1
                if missing:
                    continue
            kind: cython.long = characters[code] if code < 0x10000 else code + _ALONE
            if not kind:
                kind = characters[code] = _kind_of(code)
            # -1 where a word goes on, else 0: a mask that keeps the hash or resets it.
            in_word: cython.long = kind - _ALONE >> 63
            goes_on: cython.long = in_word & was_in_word
            word = ((word & goes_on) ^ (seed & ~goes_on ^ kind)) * prime & _ALL_BITS
            # A word is written again at each letter, and a space where the next token will be.
            hashes[count + goes_on] = word ^ invert
            if is_locating:
                self.starts[count], self.ends[count + goes_on], start = start, at, at
            count += goes_on + (kind != _SPACE)
            was_in_word = in_word
        self.count = count

    @cython.cfunc
    def add_pairs(self, words: cython.long) -> None:
        hashes = self.hashes
        for index in range(words - 1):
            hashes[words + index] = _pair(hashes[index], hashes[index + 1])
        for index in range(words - 1 if self.is_locating else 0):
            self.starts[words + index] = self.starts[index]
            self.ends[words + index] = self.ends[index + 1]
        self.count = max(2 * words - 1, 0)

    @cython.cfunc
    def add_notes(self, notes: bytes, at: cython.long) -> None:
        """Add each space-separated note whole."""
        note: bytes
        for note in notes.split(b" ") if notes else []:
            value: cython.ulong = _SEED
            for byte in note:
                value = (value ^ byte) * _PRIME & _ALL_BITS
            self.hashes[self.count] = value
            self.starts[self.count], self.ends[self.count] = at, at + max(len(note), 1)
            self.count += 1
            at += len(note) + 1

    @cython.cfunc
    def add_grams(self, text: bytes, at: cython.long) -> None:
        """Add each run of four bytes."""
        hashes = self.hashes
        gram: cython.ulong = 0
        index: cython.long = -3
        for byte in text:
            gram = (gram & 0xFFFFFF) << 8 | byte
            hashes[max(index, 0)] = gram
            index += 1
        self.count = max(index, 0)
        for index in range(self.count if self.is_locating else 0):
            self.starts[index], self.ends[index] = at + index, at + index + 4

    @cython.cfunc
    def add_shapes(self, text: bytes, start: cython.long) -> None:
        """Add 6-grams of the bytes' kinds, with runs cut to three: "Aaaa@aaa.00"."""
        hashes, is_locating = self.hashes, self.is_locating
        count: cython.long = 0
        at: cython.long = start
        recent: cython.ulong = 0
        shapes: bytes = text.translate(_SHAPES)
        for byte in shapes:
            shape: cython.ulong = byte
            hashes[count] = shape
            if is_locating:
                self.starts[count], self.ends[count], at = max(at - 5, start), at + 1, at + 1
            count += recent != shape * 0x010101
            recent = (recent & 0xFFFF) << 8 | shape
        gram: cython.ulong = 0
        for index in range(count):
            gram = (gram << 24 & _ALL_BITS) >> 16 | hashes[index]
            hashes[index] = gram
        self.count = count

    @cython.cfunc
    def keep_distinct(
        self, bits: cython.long, first_slot: cython.long, size: cython.long
    ) -> cython.long:
        """Put the slot of each hash once after the first `size` slots, and return the new size."""
        hashes, slots, seen = self.hashes, self.slots, self.seen
        before = size
        for index in range(self.count):
            slot = _slot(hashes[index], bits)
            flags: cython.long = seen[slot >> 5]
            flag: cython.long = 1
            flag <<= slot & 31
            slots[size] = first_slot + slot
            size += not flags & flag
            seen[slot >> 5] = flags | flag
        for index in range(before, size):
            seen[slots[index] - first_slot >> 5] = 0
        return size

    @cython.cfunc
    def first_spans(self, bits: cython.long) -> list[tuple[int, int]]:
        spans: dict[int, tuple[int, int]] = {}
        for index in range(self.count):
            span = self.starts[index], self.ends[index]
            spans.setdefault(_slot(self.hashes[index], bits), span)
        return list(spans.values())

    @cython.cfunc
    def first_slots(self, size: cython.long) -> array[int]:
        copy = array("I")
        copy.frombytes(self.slot_bytes[: size * copy.itemsize])
        return copy


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _slot(value: cython.ulong, bits: cython.long) -> cython.long:
    return (value * _SPREAD & _ALL_BITS) >> 64 - bits


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _pair(first: cython.ulong, second: cython.ulong) -> cython.ulong:
    return (first * _SPREAD ^ second) * _PRIME & _ALL_BITS


def _kind_of(code: int) -> int:
    character = chr(code)
    if code <= ord(" "):
        return _SPACE
    if character.isupper():
        return ord(character.lower()[0])
    # Scripts that are written without spaces give a token a character, and so pairs of them.
    if any(code in script for script in _UNSPACED_SCRIPTS):
        return code + _ALONE
    in_word = character.isalnum() or any(code in signs for signs in _VOWEL_SIGNS)
    return code if in_word else code + _ALONE


_TOKENIZER = _Tokenizer()
_LOCK = threading.Lock()
