"""Finding a few bytes in a message, several times as fast as `bytes.find`."""

import cython

from filterd.mail.scan import WINDOW, Data, let_others_run

_PIECE = cython.declare(cython.long, 16_384)


def find(word: bytes, data: Data, start: cython.long = 0, end: cython.long = -1) -> cython.long:
    """Return where a word of three bytes or more first is in data[start:end], or -1."""
    end = len(data) if end < 0 else min(end, len(data))
    found: cython.long
    while True:
        stop = min(start + _PIECE + len(word), end)
        if isinstance(data, bytes):
            found = _find(word, data, start, stop)
        elif (found := _find(word, data[start:stop], 0, stop - start)) >= 0:
            found += start
        if found >= 0 or stop == end:
            return found
        let_others_run()
        # One byte is found faster still, and a large attachment lacks most bytes.
        start += _PIECE
        stop = min(start + WINDOW, end)
        found = data.find(word[-1:], start, stop)
        start = max(start, (stop if found < 0 else found) - len(word))


@cython.cfunc
def _find(word: bytes, data: bytes, start: cython.long, end: cython.long) -> cython.long:
    byte: cython.p_const_uchar = data  # read from `start` to the end of a word at `stop - 1`
    last: cython.long = len(word) - 1
    one: cython.char = word[0]
    two: cython.char = word[1]
    final: cython.char = word[last]
    start, stop = max(start, 0), min(end, len(data)) - last
    while start < stop:
        block = min(start + 128, stop)
        # With no way out of this loop, the compiler tests 16 places at a time.
        is_near: cython.char = 0
        for at in range(start, block):
            a: cython.char = byte[at]
            b: cython.char = byte[at + 1]
            c: cython.char = byte[at + last]
            is_near |= (a == one) & (b == two) & (c == final)
        if is_near:
            for at in range(start, block):
                same: cython.long = 0
                while same <= last and byte[at + same] == word[same]:
                    same += 1
                if same > last:
                    return at
        start = block
    return -1
