"""Character references such as `&amp;` and `&#65;` (HTML standard, section 13.2.5.72)."""

import re
from functools import lru_cache

import cython

from filterd.mail.budget import Budget
from filterd.mail.scan import let_others_run

_ENTITY_COST = 2
_FREE_ENTITIES = cython.declare(cython.long, 20)  # different ones in a text
_LONGEST_NAME = cython.declare(cython.long, 32)
_LONGEST = 40


@cython.wraparound(False)
def decode_entities(
    text: bytes, budget: Budget, tricks: set[str] | None, in_attribute: cython.bint = False
) -> bytes:
    source: cython.p_const_uchar = text  # sliced where it has been read with checks
    out = bytearray(2 * len(text))  # no character is twice as long as its name
    size: cython.long = 0
    known: dict[bytes, bytes] = {}
    at: cython.long = 0
    while at < len(text):
        end = _entity_end(text, at, in_attribute) if text[at] == ord("&") else at
        if end == at:
            out[size] = text[at]
            at, size = at + 1, size + 1
            continue
        entity = source[at:end]
        plain = b"\xc2\xa0" if entity == b"&nbsp;" else _look_up(entity, known, budget, tricks)
        for byte in plain:
            out[size], size = byte, size + 1
        if at >> 16 != end >> 16:
            let_others_run()
        at = end
    written: cython.p_uchar = out
    return bytes(written[:size])


@cython.cfunc
@cython.wraparound(False)
def _entity_end(text: bytes, start: cython.long, in_attribute: cython.bint) -> cython.long:
    """Return the end of the reference at this `&`, or `start` if it begins none."""
    at: cython.long = start + 1
    digits = at
    is_number: cython.bint = at < len(text) and text[at] == ord("#")
    if is_number:
        is_hex: cython.bint = at + 1 < len(text) and text[at + 1] in b"xX"
        at += 1 + is_hex
        digits = at
        while at < len(text) and (
            text[at] in b"0123456789" or (is_hex and text[at] in b"abcdefABCDEF")
        ):
            at += 1
    else:
        while at < min(len(text), digits + _LONGEST_NAME) and (
            ord("a") <= text[at] | 32 <= ord("z") or (at > digits and text[at] in b"0123456789")
        ):
            at += 1
    if at - digits < (1 if is_number else 2):
        return start
    if at < len(text) and text[at] == ord(";"):
        return at + 1
    return start if in_attribute and not is_number else at  # as in `?a=1&copy=2`


@cython.cfunc
def _look_up(
    entity: bytes, known: dict[bytes, bytes], budget: Budget, tricks: set[str] | None
) -> bytes:
    if entity in known:
        return known[entity]
    if len(known) > _FREE_ENTITIES and not budget.spend(_ENTITY_COST):
        return entity
    short = re.sub(rb"(?<=[#xX])0+", b"", entity)[:_LONGEST] if len(entity) > _LONGEST else entity
    plain: bytes = _character(short)
    if tricks is not None and entity[1] == ord("#") and plain.isalpha():
        tricks.add("encoded-letter")
    known[entity] = plain
    return plain


@lru_cache(maxsize=1024)
def _character(entity: bytes) -> bytes:
    from html import unescape  # its table takes a while to load

    return unescape(entity.decode()).encode()
