# cython: wraparound=False
"""Masking the tokens, codes and ids in text.

They differ in each copy of a message, and would move its score at random.
"""

import cython

# An id is a run of letters, digits, "-" and "_" that is this long and has this many digits.
_LENGTH = cython.declare(cython.long, 5)
_DIGITS = cython.declare(cython.long, 4)
_ALPHANUMERIC = bytes(code for code in range(128) if chr(code).isalnum())
_IN_IDS = cython.declare(bytes, bytes(code in _ALPHANUMERIC + b"-_" for code in range(256)))
_ZEROS = cython.declare(bytes, bytes.maketrans(_ALPHANUMERIC, b"0" * len(_ALPHANUMERIC)))


def without_ids(text: bytes) -> bytes:
    """Write zeros for the letters and digits of each id."""
    masked: bytearray | None = None
    size: cython.long = len(text)
    end: cython.long = 0
    while (start := _next_digit(text, end)) < size:
        digits: cython.long = 0
        end = start
        while end < size and _IN_IDS[text[end]]:
            digits += _is_digit(text[end])
            end += 1
        while digits >= _DIGITS and start and _IN_IDS[text[start - 1]]:
            start -= 1
        if digits >= _DIGITS and end - start >= _LENGTH:
            if masked is None:
                masked = bytearray(text)
            for at in range(start, end):
                masked[at] = _ZEROS[text[at]]
    return text if masked is None else bytes(masked)


@cython.cfunc
@cython.inline
@cython.boundscheck(False)
def _next_digit(text: bytes, at: cython.long) -> cython.long:
    size: cython.long = len(text)
    while at < size and not _is_digit(text[at]):
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_digit(byte: cython.long) -> cython.bint:
    return 0x30 <= byte <= 0x39
