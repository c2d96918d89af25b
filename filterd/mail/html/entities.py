# cython: wraparound=False
"""Character references such as `&amp;` and `&#65;` (HTML standard, section 13.2.5.72)."""

import re
from functools import lru_cache

import cython

from filterd.mail.budget import Budget
from filterd.mail.scan import let_others_run

FREE_ENTITIES = 20  # different ones
_ENTITY_COST = 2
_LONGEST_NAME = cython.declare(cython.long, 32)
_LONGEST = 40


@cython.final
@cython.no_gc
@cython.cclass
class Entities:
    """Decodes the texts of one page."""

    hides_letter = cython.declare(cython.bint, visibility="readonly")  # as `&#65;` does, in a text
    budget: Budget
    known: dict[bytes, bytes]
    last: bytes  # they mostly come in runs
    last_plain: bytes
    out: bytearray

    def __init__(self, budget: Budget) -> None:
        self.budget, self.known, self.hides_letter = budget, {}, False
        self.last, self.last_plain, self.out = b"", b"", bytearray()

    def in_text(self, html: bytes, start: cython.long, end: cython.long) -> bytes:
        return self.decode(html, start, end, False, True)

    def in_attribute(self, value: bytes) -> bytes:
        return self.decode(value, 0, len(value), True, False)

    def in_aside(self, text: bytes) -> bytes:
        """Decode a label or the like, where a letter that is encoded is no disguise."""
        return self.decode(text, 0, len(text), False, False)

    @cython.cfunc
    def decode(
        self,
        text: bytes,
        at: cython.long,
        stop: cython.long,
        in_attribute: cython.bint,
        is_watched: cython.bint,
    ) -> bytes:
        if len(self.out) < 2 * (stop - at):  # no character is twice as long as its name
            self.out = bytearray(2 * (stop - at) + 256)
        out = self.out
        size: cython.long = 0
        while at < stop:
            end = _entity_end(text, at, stop, in_attribute) if text[at] == ord("&") else at
            if end == at:
                out[size] = text[at]
                at, size = at + 1, size + 1
                continue
            plain = self.look_up(text, at, end)
            for byte in plain:
                out[size], size = byte, size + 1
            if is_watched and text[at + 1] == ord("#") and len(plain) == 1:
                self.hides_letter |= ord("a") <= plain[0] | 32 <= ord("z")
            if at >> 16 != end >> 16:
                let_others_run()
            at = end
        written: cython.p_uchar = out  # so much has been written, with checks
        return cython.cast(bytes, written[:size])

    @cython.cfunc
    def look_up(self, text: bytes, start: cython.long, end: cython.long) -> bytes:
        at = start
        while len(self.last) == end - start and at < end and text[at] == self.last[at - start]:
            at += 1
        if at == end:
            return self.last_plain
        source: cython.p_const_uchar = text  # it has been read up to `end`, with checks
        entity = source[start:end]
        if entity not in self.known:
            if len(self.known) > FREE_ENTITIES and not self.budget.spend(_ENTITY_COST):
                return entity
            short = re.sub(rb"(?<=[#xX])0+", b"", entity) if len(entity) > _LONGEST else entity
            self.known[entity] = _character(short[:_LONGEST])
        self.last, self.last_plain = entity, self.known[entity]
        return self.last_plain


@cython.cfunc
def _entity_end(
    text: bytes, start: cython.long, stop: cython.long, in_attribute: cython.bint
) -> cython.long:
    """Return the end of the reference at this `&`, or `start` if it begins none."""
    at: cython.long = start + 1
    digits = at
    is_number: cython.bint = at < stop and text[at] == ord("#")
    if is_number:
        is_hex: cython.bint = at + 1 < stop and text[at + 1] in b"xX"
        at += 1 + is_hex
        digits = at
        while at < stop and (text[at] in b"0123456789" or (is_hex and text[at] in b"abcdefABCDEF")):
            at += 1
    else:
        while at < min(stop, digits + _LONGEST_NAME) and (
            ord("a") <= text[at] | 32 <= ord("z") or (at > digits and text[at] in b"0123456789")
        ):
            at += 1
    if at - digits < (1 if is_number else 2):
        return start
    if at < stop and text[at] == ord(";"):
        return at + 1
    return start if in_attribute and not is_number else at  # as in `?a=1&copy=2`


@lru_cache(maxsize=1024)
def _character(entity: bytes) -> bytes:
    from html import unescape  # its table takes a while to load

    return unescape(entity.decode()).encode()
