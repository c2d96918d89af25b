"""Text is read as UTF-8, which is quicker to go through than `str`, and measured in characters.

A pointer such as `cython.p_const_uchar` is the bytes themselves when uncompiled. When compiled its
indexes are not checked, so each use says what bounds them.
"""

import cython


def length(text: bytes) -> cython.long:
    return _starts(text, 0, len(text))


def cut(text: bytes, count: cython.long) -> bytes:
    """Return the first `count` characters."""
    if len(text) <= count:
        return text
    end: cython.long = 0
    while count > 0 and end < len(text):
        start, end = end, min(end + count, len(text))
        count -= _starts(text, start, end)
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    return text[:end]


@cython.cfunc
def _starts(text: bytes, start: cython.long, end: cython.long) -> cython.long:
    """Count the bytes that start a character."""
    byte: cython.p_const_uchar = text  # the range is clamped to it
    count: cython.long = 0
    for at in range(max(start, 0), min(end, len(text))):
        count += byte[at] & 0xC0 != 0x80
    return count
