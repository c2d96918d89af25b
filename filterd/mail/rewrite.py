"""Replacing header fields without touching other bytes."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

import cython

from filterd.mail.header import read_header
from filterd.mail.scan import WINDOW, Data, let_others_run, search
from filterd.mail.subject_tag import tagged_fields, tagged_value

_LINE_START = re.compile(rb"\n[^ \t]")


def rewrite(
    data: Data, add: Iterable[tuple[str, str]], drop: tuple[str, ...], subject_tag: str = ""
) -> Iterator[bytes]:
    """Yield a CRLF message in pieces, with `add` on top and without the fields named in `drop`.

    Values are folded with bare line feeds. The names to drop are patterns, whose first four
    characters stand for themselves.
    """
    top = "".join([f"{name}: {value}\n" for name, value in add]).replace("\n", "\r\n").encode()
    position = 0
    if subject_tag and "subject" not in read_header(data).names:
        top, subject_tag = top + b"Subject:%b\r\n" % tagged_value(b"", subject_tag), ""
    if top and data[:1] in (b" ", b"\t"):
        # This line would continue our last field. It starts the body, as it does for Postfix.
        top += b"\r\n"
    elif data[:2] != b"\r\n":
        # Sieve reads fields up to the blank line, even after a line that is no field.
        end = _header_end(data)
        while position < end:
            cut = None
            if position + WINDOW < end:
                cut = search(_LINE_START, data, position + WINDOW, end)
            stop = cut.start() + 1 if cut else end
            fields = _without(data[position:stop], drop)
            yield top + (tagged_fields(fields, subject_tag) if subject_tag else fields)
            top, position = b"", stop
    if top:
        yield top
    for at in range(position, len(data), WINDOW):
        yield data[at : at + WINDOW]


@cython.cfunc
def _header_end(data: Data) -> cython.long:
    """Return where the first blank line starts."""
    start: cython.long
    for start in range(0, len(data), WINDOW):
        piece: bytes = data[start : start + WINDOW + 2]
        byte: cython.p_const_uchar = piece  # read below `size`
        size: cython.long = len(piece)
        for at in range(1, size):
            if byte[at - 1] == ord("\n"):
                end = at + (byte[at] == ord("\r"))
                if end < size and byte[end] == ord("\n"):
                    return start + at
        let_others_run()
    return len(data)


@cython.cfunc
def _without(fields: bytes, names: tuple[str, ...]) -> bytes:
    """Most mail has none of them, which the start of each line shows sooner than the pattern."""
    pattern, beginnings = _whole_field(names)
    wanted: bytes = beginnings
    byte: cython.p_const_uchar = fields  # read below its length
    for at in range(len(fields) - 3):
        if at == 0 or byte[at - 1] == ord("\n"):
            for start in range(0, len(wanted), 4):
                same: cython.long = 0
                while same < 4 and byte[at + same] | 32 == wanted[start + same] | 32:  # any case
                    same += 1
                if same == 4:
                    kept: bytes = pattern.sub(b"", b"\n" + fields)
                    return kept[1:]
    return fields


@cache
def _whole_field(names: tuple[str, ...]) -> tuple[re.Pattern[bytes], bytes]:
    """Return the pattern, and the first four bytes of each name, once."""
    field = rb"\n(?:%b)[ \t]*:.*(?:\n[ \t].*)*" % "|".join(names).encode()
    return re.compile(field, re.IGNORECASE), "".join({name[:4] for name in names}).encode()
