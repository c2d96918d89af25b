"""Naming a message by its own bytes, less what delivery and mailboxes change.

Lessons are stored under these names, so nothing here may change without a migration. That is also
why this module uses nothing of the reader.
"""

import binascii
import hashlib
import re

import cython

from filterd.mail.scan import WINDOW, Data

_NAMES = (b"from:", b"date:", b"message-id:", b"subject:", b"content-transfer-encoding:")
_LONGEST_HEADER = 256 * 1024
_LONGEST_NAME = cython.declare(cython.long, 200)  # and as many spaces may follow it
# Line ends change, long lines are broken, and mboxes put `>` before lines that start with "From ".
_IS_STABLE = cython.declare(bytes, bytes(c not in b" \t\r\n\0>" for c in range(256)))
_NOT_BASE64 = bytes(c for c in range(256) if not (bytes([c]).isalnum() or c in b"+/"))
# Filters put tags such as [SPAM] and *** SPAM *** before a subject.
_TAGS = re.compile(rb"(?:\[[^]]{0,40}\]|\{[^}]{0,40}\}|\*++[^*]{0,40}\*++|(?i:spam):)*+")


def identity(data: Data) -> str:
    (author, date, message_id, subject, encoding), body = _read(data)
    return _digest([author, date, message_id, _without_tags(subject)], data, body, encoding)


def content_identity(data: Data) -> str:
    """As `identity`, less the fields that an MTA fills in where they are missing."""
    (*_, subject, encoding), body = _read(data)
    return _digest([subject], data, body, encoding)


@cython.cfunc
def _without_tags(subject: bytes) -> bytes:
    tags = _TAGS.match(subject)
    return subject[tags.end() :] if tags else subject


@cython.cfunc
@cython.wraparound(False)
def _read(data: Data) -> tuple[list[bytes], int]:
    """Return the value of the first field of each name in _NAMES, and where the body starts."""
    text: bytes = data[:_LONGEST_HEADER]
    values = [b""] * len(_NAMES)
    found: cython.long = 0  # a bit for each name
    end: cython.long = 0
    start: cython.long = 0
    while (value := _after_name(text, start)) or (not start and text.startswith(b"From ")):
        end = _line_end(text, start)
        while end + 1 < len(text) and text[end + 1] in b" \t":
            end = _line_end(text, end + 1)
        for index in range(len(_NAMES)):
            name: bytes = _NAMES[index]
            may_be: cython.bint = len(name) == value - start and name[0] == text[start] | 32
            if may_be and not found >> index & 1 and text[start:value].lower() == name:
                values[index], found = _stable(text, value, end), found | 1 << index
        start = end + 1
    return values, end


@cython.cfunc
@cython.wraparound(False)
def _after_name(text: bytes, start: cython.long) -> cython.long:
    """Return where the value starts if a field starts here, or else 0."""
    at, limit = start, min(start + _LONGEST_NAME, len(text))
    while at < limit and ord("!") <= text[at] <= ord("~") and text[at] != ord(":"):
        at += 1
    if at == start:
        return 0
    limit = min(at + _LONGEST_NAME, len(text))
    while at < limit and text[at] in b" \t":
        at += 1
    return at + 1 if at < len(text) and text[at] == ord(":") else 0


@cython.cfunc
@cython.wraparound(False)
def _line_end(text: bytes, at: cython.long) -> cython.long:
    while at < len(text) and text[at] != ord("\n"):
        at += 1
    return at


@cython.cfunc
def _stable(text: bytes, start: cython.long, end: cython.long) -> bytes:
    start, end = max(start, 0), min(end, len(text))
    buffer = bytearray(end - start)
    byte: cython.p_const_uchar = text  # the range is clamped to it
    out: cython.p_uchar = buffer  # it grows by at most a byte for each that is read
    is_stable: cython.p_const_uchar = _IS_STABLE  # has an entry for each byte
    size: cython.long = 0
    for at in range(start, end):
        this = byte[at]
        out[size] = this  # in any case, since a branch would be guessed wrong at each word
        size += is_stable[this]
    return cython.cast(bytes, out[:size])


@cython.cfunc
def _digest(fields: list[bytes], data: Data, body: cython.long, encoding: bytes) -> str:
    """Sendmail encodes and decodes the body of a message with a single part, so it is decoded."""
    digest = hashlib.sha256(b"\n".join([*fields, b""]))
    encoding = encoding.lower()
    left_over = b""
    while body < len(data):
        end: cython.long = len(data)
        if end - body > WINDOW:
            end = data.find(b"\n", body + WINDOW, body + 2 * WINDOW) + 1 or body + 2 * WINDOW
        piece: bytes = data[body:end]
        body = end
        if encoding == b"base64":
            digits = left_over + piece.translate(None, _NOT_BASE64)
            whole = len(digits) - len(digits) % 4
            piece, left_over = binascii.a2b_base64(digits[:whole]), digits[whole:]
            if body >= len(data) and len(left_over) > 1:
                piece += binascii.a2b_base64(left_over + b"==")
        elif encoding == b"quoted-printable":
            piece = binascii.a2b_qp(piece)
        digest.update(_stable(piece, 0, len(piece)))
    return digest.hexdigest()[:32]
