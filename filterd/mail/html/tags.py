# cython: wraparound=False
"""Splitting UTF-8 HTML into tags and text, as the HTML standard's tokenizer does (13.2.5)."""

from __future__ import annotations

import re
from typing import Any

import cython

from filterd.mail.excerpt import MARKUP_TAGS
from filterd.mail.html import layout
from filterd.mail.html.layout import zeros
from filterd.mail.scan import let_others_run

_NAME = cython.declare(cython.long, layout.NAME)
_FLAGS = cython.declare(cython.long, layout.FLAGS)
_START = cython.declare(cython.long, layout.START)
_END = cython.declare(cython.long, layout.END)
_STYLING_START = cython.declare(cython.long, layout.STYLING_START)
_STYLING_END = cython.declare(cython.long, layout.STYLING_END)
_WIDTH = cython.declare(cython.long, layout.TOKEN_WIDTH)
_IS_END = cython.declare(cython.long, layout.IS_END)
_CLOSES_ITSELF = cython.declare(cython.long, layout.CLOSES_ITSELF)
_HAS_HREF = cython.declare(cython.long, layout.HAS_HREF)
_HAS_CLASS_OR_ID = cython.declare(cython.long, layout.HAS_CLASS_OR_ID)
_HAS_LABEL = cython.declare(cython.long, layout.HAS_LABEL)
_IS_BLANK = cython.declare(cython.long, layout.IS_BLANK)
_IS_SPACE = cython.declare(cython.long, layout.IS_SPACE)
_HAS_ENTITY = cython.declare(cython.long, layout.HAS_ENTITY)

# A hash table of the names that have flags, as pairs of key and flags.
_KNOWN = cython.declare(cython.longlong[::1], zeros(1024))
_TAKEN = [layout.FIRST_NAME_FLAG >> 1]


def key_of(name: str) -> int:
    encoded = name.encode("utf-8", "replace")
    return _key(encoded, 0, len(encoded))


def flag(names: str) -> int:
    """Return a new bit, which the flags of tags or attributes with these names will have."""
    _TAKEN[0] <<= 1
    for key in map(key_of, names.split()):
        place: cython.long = _place(key)
        _KNOWN[place] = key
        _KNOWN[place + 1] |= _TAKEN[0]
    return _TAKEN[0]


@cython.ccall
def slice_of(html: bytes, start: cython.long, end: cython.long) -> bytes:
    """As html[start:end], which would first make objects of the numbers."""
    byte: cython.p_const_uchar = html  # the range is clamped to it
    end = max(min(end, len(html)), 0)
    return byte[min(max(start, 0), end) : end]


@cython.cfunc
@cython.inline
def _key(html: bytes, start: cython.long, end: cython.long) -> cython.long:
    """A short name is its own key, in lower case. No sender can predict the hash of a long one."""
    if end - start > 7:
        hashed: cython.long = hash(slice_of(html, start, end).lower())
        return hashed if hashed < 0 else ~hashed
    key: cython.long = 1
    for at in range(start, end):
        key = key << 8 | (html[at] + 32 * (ord("A") <= html[at] <= ord("Z")))
    return key


@cython.cfunc
@cython.inline
@cython.boundscheck(False)  # the mask keeps it in the table
@cython.exceptval(check=False)
def _place(key: cython.long) -> cython.long:
    place: cython.long = ((key ^ key >> 27) & 0xFFFFFFF) * 40503 >> 13 & 1022
    while _KNOWN[place] and _KNOWN[place] != key:
        place = (place + 2) & 1023
    return place


RAW_TEXT = flag("script style title textarea xmp iframe noembed noframes plaintext")
_RAW_TEXT = cython.declare(cython.long, RAW_TEXT)
_STYLING_NAMES = "style hidden popover dir color size bgcolor background text link height open"
_STYLING = cython.declare(cython.long, flag(_STYLING_NAMES))
_STYLING_BY_KEY = cython.declare(dict[Any, Any], {key_of(x): x for x in _STYLING_NAMES.split()})
# Common, and of no use but to a rare selector, unless they are long enough to hold a sentence.
_UNUSED = cython.declare(
    cython.long, flag("width align valign border face alt cellpadding cellspacing colspan target")
)
_LONGEST_UNUSED = cython.declare(cython.long, 30)
_SVG = cython.declare(cython.long, key_of("svg"))
_PLAINTEXT = cython.declare(cython.long, key_of("plaintext"))
_HREF = cython.declare(cython.long, key_of("href"))
_IMG = cython.declare(cython.long, key_of("img"))
_HEIGHT = cython.declare(cython.long, key_of("height"))
_CLASS_OR_ID = cython.declare(cython.long, flag("class id"))
_LABEL = cython.declare(cython.long, flag("alt value"))

_MOST_ATTRIBUTES = cython.declare(cython.long, 64)  # besides those for styling
# An attribute's row has 3 columns: the key of its name, and the start and end of its value.
# The first rows are kept for `html` and `body`, which gather the attributes of several tags.
_MOST_MERGED = cython.declare(cython.long, 100)
MERGED_ROOM = 3 * (_MOST_MERGED + 64 + len(_STYLING_BY_KEY))
_TOKENS_AT_ONCE = cython.declare(cython.long, 200)
_MARKUP_TAGS = cython.declare(cython.long, MARKUP_TAGS)
_TAG = rb"<[^<>]*+>"


@cython.final
@cython.no_gc
@cython.cclass
class Scanner:
    tokens = cython.declare(object, visibility="readonly")  # the table that `read` fills
    comment_splits_word = cython.declare(cython.bint, visibility="readonly")
    for_outlook = cython.declare(list[bytes], visibility="readonly")  # in conditional comments

    html: bytes
    at: cython.long
    in_svg: cython.bint
    rows = cython.declare(cython.longlong[::1])  # the same table
    size: cython.long
    attributes = cython.declare(cython.longlong[::1])
    attributes_size: cython.long
    # What `tag_end` found: flags, and the stretch of the tag that holds its styling.
    marks: cython.long
    styling_start: cython.long
    styling_end: cython.long
    sources: bytearray  # of the first tags
    sources_size: cython.long
    sources_length: cython.long  # in characters

    def __init__(self, html: bytes) -> None:
        self.html, self.at, self.in_svg, self.comment_splits_word = html, 0, False, False
        self.tokens = self.rows = zeros((_TOKENS_AT_ONCE + 3) * _WIDTH)
        self.attributes_size = 2 * MERGED_ROOM
        self.attributes = zeros(self.attributes_size + min(len(html) // 8, 30_000))
        self.sources, self.sources_size, self.sources_length = bytearray(8 * _MARKUP_TAGS), 0, 0
        self.for_outlook = []

    def read(self) -> cython.long:
        """Put the next tokens in the table, and return their number. Texts are still encoded.

        A script or the like comes as three: its start tag, its text and its end tag.
        """
        html = self.html
        self.size = 0
        while self.at < len(html) and self.size < _TOKENS_AT_ONCE * _WIDTH:
            opening = _next_markup(html, self.at)
            if opening > self.at:
                self.add_text(self.at, opening)
            if opening == len(html):
                self.at = opening
            elif _is_letter(html, opening + 1 + (html[opening + 1] == ord("/"))):
                self.add_tag(opening)
            else:
                self.add_comment(opening)
        return self.size // _WIDTH

    def remaining_text(self) -> bytes:
        """Return all the text that is left, with a space for each tag. This is cheap."""
        html = self.html
        pieces: list[bytes] = []
        while self.at < len(html):
            start, opening = self.at, _next_markup(html, self.at)
            if opening > start:
                pieces.append(slice_of(html, start, opening))
            if opening == len(html):
                self.at = opening
            elif _is_letter(html, opening + 1 + (html[opening + 1] == ord("/"))):
                self.at = self.tag_end(_name_end(html, opening + 2), 0) + 1
            else:
                self.at = _comment_end(html, opening)
            if start >> 16 != self.at >> 16:
                let_others_run()
        return b" ".join(pieces)

    def count_tags(self) -> cython.long:
        """Return a number that is not too low."""
        byte: cython.p_const_uchar = self.html  # read up to its length
        count: cython.long = 0
        for start in range(0, len(self.html), 112):
            few: cython.char = 0  # small, so that the compiler adds 16 at a time
            for at in range(start, min(start + 112, len(self.html))):
                few += byte[at] == ord("<")
            count += few
        return count

    def markup(self) -> bytes:
        sources: cython.p_uchar = self.sources  # so much of it has been written
        return cython.cast(bytes, sources[: self.sources_size])

    def attribute(
        self, start: cython.long, end: cython.long, key: cython.long, most: cython.long = 1 << 30
    ) -> bytes | None:
        """Return up to `most` bytes of a value, still encoded, from these rows of attributes."""
        row = self.find(start, end, key)
        if row < 0:
            return None
        start, end = self.attributes[row + 1], self.attributes[row + 2]
        return slice_of(self.html, start, min(end, start + most))

    def styling(self, start: cython.long, end: cython.long) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for row in range(start, end, 3):
            if _KNOWN[_place(self.attributes[row]) + 1] & _STYLING:
                value = slice_of(self.html, self.attributes[row + 1], self.attributes[row + 2])
                found[_STYLING_BY_KEY[self.attributes[row]]] = value
        return found

    def size_of_values(self, start: cython.long, end: cython.long) -> cython.long:
        size: cython.long = 0
        for row in range(start, end, 3):
            size += self.attributes[row + 2] - self.attributes[row + 1]
        return size

    def merge(
        self, first: cython.long, last: cython.long, start: cython.long, end: cython.long
    ) -> cython.long:
        """Add to the rows from `first` to `last` the others that are new. Return the new end."""
        for row in range(start, end if last - first < 3 * _MOST_MERGED else start, 3):
            if self.find(first, last, self.attributes[row]) < 0:
                for column in range(3):
                    self.attributes[last + column] = self.attributes[row + column]
                last += 3
        return last

    @cython.cfunc
    @cython.inline
    def find(self, start: cython.long, end: cython.long, key: cython.long) -> cython.long:
        for row in range(start, end, 3):
            if self.attributes[row] == key:
                return row
        return -1

    @cython.cfunc
    @cython.inline
    def add(
        self, name: cython.long, flags: cython.long, start: cython.long, end: cython.long
    ) -> None:
        row = self.size
        self.rows[row + _NAME], self.rows[row + _FLAGS] = name, flags
        self.rows[row + _START], self.rows[row + _END] = start, end
        self.size = row + _WIDTH

    @cython.cfunc
    def add_text(self, start: cython.long, end: cython.long) -> None:
        html = self.html
        at = min(_after_spaces(html, start), end)
        flags = _IS_BLANK | _IS_SPACE if at == end else 0
        # These bytes start the other white space that Unicode has.
        if at < end and (html[at] < 32 or html[at] in (0xC2, 0xE1, 0xE2, 0xE3)):
            flags = _IS_SPACE if slice_of(html, at, end).decode("utf-8").isspace() else 0
        byte: cython.p_const_uchar = html  # the range is clamped to it
        has_entity: cython.char = 0
        for index in range(at, min(end, len(html))):
            has_entity |= byte[index] == ord("&")
        self.add(0, flags | _HAS_ENTITY * has_entity, start, end)

    @cython.cfunc
    def add_comment(self, opening: cython.long) -> None:
        html = self.html
        self.at = end = _comment_end(html, opening)
        if not self.comment_splits_word and end < len(html) and html[end] >= ord("A"):
            before = html[max(opening - 4, 0) : opening].decode("utf-8", "ignore")
            after = html[end : end + 4].decode("utf-8", "ignore")
            self.comment_splits_word = before[len(before) - 1 :].isalpha() and after[0].isalpha()
        source = slice_of(html, opening, end)
        if source.startswith(b"<!--[if") and b"<style" not in source and b"<xml" not in source:
            self.for_outlook.append(re.sub(_TAG, b" ", source.replace(b"<![endif]-->", b"")))
        is_doctype = not source.startswith(b"<!-") and source[:9].lower() == b"<!doctype"
        self.add(0, layout.IS_DOCTYPE if is_doctype else layout.IS_COMMENT, opening, end)
        self.keep_source(opening, end)

    @cython.cfunc
    def add_tag(self, opening: cython.long) -> None:
        """Read a start or end tag. One that never ends is dropped."""
        html = self.html
        is_end: cython.bint = html[opening + 1] == ord("/")
        name_end = _name_end(html, opening + 2)
        first = self.attributes_size
        name = _key(html, opening + 1 + is_end, name_end)
        end = self.tag_end(name_end, 0 if is_end else name)
        self.at = end + 1
        if end == len(html):
            return
        closes_itself: cython.bint = html[end - 1] == ord("/")
        flags = _KNOWN[_place(name) + 1] | self.marks | _CLOSES_ITSELF * closes_itself
        self.add(name, flags | _IS_END * is_end, first, self.attributes_size)
        self.rows[self.size - _WIDTH + _STYLING_START] = self.styling_start
        self.rows[self.size - _WIDTH + _STYLING_END] = self.styling_end
        if self.sources_length < _MARKUP_TAGS:
            self.keep_source(opening, end + 1)
        if name == _SVG:
            self.in_svg = not is_end and not closes_itself
        elif flags & _RAW_TEXT and not is_end and not (self.in_svg and closes_itself):
            self.add_raw_text(name, name_end - opening - 1)

    @cython.cfunc
    def add_raw_text(self, name: cython.long, size: cython.long) -> None:
        """Read up to the end tag with this name, which has `size` letters."""
        html = self.html
        start = self.at
        end = len(html) if name == _PLAINTEXT else _next_markup(html, start)
        while end < len(html) and not (
            html[end + 1] == ord("/")
            and end + 2 + size < len(html)
            and html[end + 2 + size] in b" \t\n\r\f/>"
            and _key(html, end + 2, end + 2 + size) == name
        ):
            end = _next_markup(html, end + 1)
        self.at = self.tag_end(end + 2 + size, 0) + 1 if end < len(html) else end
        self.add_text(start, end)
        self.add(name, _KNOWN[_place(name) + 1] | _IS_END, 0, 0)

    @cython.cfunc
    def keep_source(self, start: cython.long, end: cython.long) -> None:
        """Keep the first tags whole, up to twice their room, and without a file's line ends."""
        html, sources = self.html, self.sources
        size: cython.long = self.sources_size
        length: cython.long = self.sources_length
        for at in range(start, end if length < _MARKUP_TAGS else start):
            byte: cython.long = html[at]
            if byte != ord("\r"):
                length += byte & 0xC0 != 0x80
                if length > 2 * _MARKUP_TAGS:
                    break
                sources[size] = byte
                size += 1
        self.sources_size, self.sources_length = size, length

    @cython.cfunc
    def tag_end(self, at: cython.long, name: cython.long) -> cython.long:
        """Go on after a tag's name, and return where its `>` is, or the end of the page.

        Its attributes are kept if the key of the name is given.
        """
        html = self.html
        size = len(html)
        first = self.attributes_size
        self.marks, self.styling_start, self.styling_end = 0, 0, 0
        while True:
            while at < size and html[at] in b" \t\n\r\f/":
                at += 1
            if at == size or html[at] == ord(">"):
                return at
            start, at = at, at + 1
            while at < size and html[at] not in b" \t\n\r\f/>=":
                at += 1
            name_end = at
            value = end = at = _after_spaces(html, at)
            if at < size and html[at] == ord("="):
                value = at = _after_spaces(html, at + 1)
                if at < size and html[at] in b"\"'":
                    value, end = at + 1, _next(html, at + 1, html[at])
                    at = min(end + 1, size)
                else:
                    while at < size and html[at] not in b" \t\n\r\f>":
                        at += 1
                    end = at
            key = _key(html, start, name_end) if name else 0
            is_styling: cython.bint = key != 0 and self.add_attribute(first, key, value, end)
            if is_styling and (name != _IMG or key != _HEIGHT):  # which would make each one differ
                self.styling_start, self.styling_end = self.styling_start or start, at

    @cython.cfunc
    @cython.inline
    def add_attribute(
        self, first: cython.long, key: cython.long, start: cython.long, end: cython.long
    ) -> cython.bint:
        """Add it to the tag whose rows begin at `first`. Return whether it adds styling."""
        flags, row = _KNOWN[_place(key) + 1], self.attributes_size
        if flags & _UNUSED and not _is_longer(self.html, start, end, _LONGEST_UNUSED):
            return False
        is_room: cython.bint = row - first < 3 * _MOST_ATTRIBUTES or flags & _STYLING != 0
        if not is_room or self.find(first, row, key) >= 0:
            return False
        if row + 3 > len(self.attributes):
            self.attributes = layout.doubled(self.attributes)
        self.attributes[row], self.attributes[row + 1], self.attributes[row + 2] = key, start, end
        self.attributes_size = row + 3
        self.marks |= _HAS_HREF * (key == _HREF) | _HAS_CLASS_OR_ID * (flags & _CLASS_OR_ID != 0)
        self.marks |= _HAS_LABEL * (flags & _LABEL != 0)
        return flags & _STYLING != 0


@cython.cfunc
@cython.inline
def _next_markup(html: bytes, at: cython.long) -> cython.long:
    while (at := _next(html, at, ord("<"))) + 1 < len(html):
        if _is_letter(html, at + 1) or html[at + 1] in b"/!?":
            return at
        at += 1
    return len(html)


@cython.cfunc
def _comment_end(html: bytes, opening: cython.long) -> cython.long:
    """Declarations, and whatever else is no tag, end at the first `>`."""
    end = _next(html, opening, ord(">"))
    if slice_of(html, opening, opening + len("<!--")) == b"<!--":
        while end < len(html):
            has_mark: cython.bint = end >= opening + len("<!----!") and html[end - 1] == ord("!")
            dash = end - 1 - has_mark
            if html[dash] == html[dash - 1] == ord("-"):
                break
            end = _next(html, end + 1, ord(">"))
    return min(end + 1, len(html))


@cython.cfunc
@cython.inline
def _next(html: bytes, at: cython.long, wanted: cython.long) -> cython.long:
    while at < len(html) and html[at] != wanted:
        at += 1
    return at


@cython.cfunc
@cython.inline
def _is_longer(html: bytes, start: cython.long, end: cython.long, most: cython.long) -> cython.bint:
    """Compare in characters."""
    while end - start > most >= 0:
        start, most = start + 1, most - (html[start] & 0xC0 != 0x80)
    return most < 0


@cython.cfunc
@cython.inline
def _is_letter(html: bytes, at: cython.long) -> cython.bint:
    return at < len(html) and ord("a") <= html[at] | 32 <= ord("z")


@cython.cfunc
@cython.inline
def _after_spaces(html: bytes, at: cython.long) -> cython.long:
    while at < len(html) and html[at] in b" \t\n\r\f":
        at += 1
    return at


@cython.cfunc
@cython.inline
def _name_end(html: bytes, at: cython.long) -> cython.long:
    while at < len(html) and html[at] not in b" \t\n\r\f/>":
        at += 1
    return at
