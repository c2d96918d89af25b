"""Replacing header fields without touching other bytes."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from filterd.mail.header import read_header
from filterd.mail.scan import WINDOW, Data, in_pieces, search
from filterd.mail.subject_tag import tagged_fields, tagged_value

_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE_START = re.compile(rb"\n[^ \t]")


def rewrite(
    data: Data, add: Iterable[tuple[str, str]], drop: tuple[str, ...], subject_tag: str = ""
) -> Iterator[bytes]:
    """Yield a CRLF message in pieces, with `add` on top and without the fields named in `drop`.

    Values are folded with bare line feeds. The names to drop are patterns.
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
        blank = search(_BLANK_LINE, data, 0, len(data))
        end = blank.start() + 1 if blank else len(data)
        while position < end:
            cut = search(_LINE_START, data, min(position + WINDOW, end), end)
            stop = cut.start() + 1 if cut else end
            fields = _whole_field(drop).sub(b"", b"\n" + data[position:stop])[1:]
            yield top + (tagged_fields(fields, subject_tag) if subject_tag else fields)
            top, position = b"", stop
    if top:
        yield top
    yield from in_pieces(data, position)


@cache
def _whole_field(names: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?:%b)[ \t]*:.*(?:\n[ \t].*)*" % "|".join(names).encode(), re.IGNORECASE)
