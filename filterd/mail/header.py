"""Reading the fields of a header block, and replacing some without touching other bytes."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from filterd.mail.scan import WINDOW, Data, search

Fields = list[tuple[str, str]]

# Of a longer header block, only the fields that decide what the reader sees are read.
READ_WHOLE = 64 * 1024
_LONGEST_VALUE = 4096
_SHOWN: tuple[str, ...] = ("subject", "from", "to", "content-type", "content-transfer-encoding")

_NAME = rb"(?!--)[!-9;-~]{1,200}[ \t]{0,200}:"
_FIRST_FIELD = re.compile(_NAME)
# As in Postfix, the first line that is neither a field nor a continuation starts the body.
_HEADER_END = re.compile(rb"\n(?![ \t]|" + _NAME + rb")")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE_START = re.compile(rb"\n[^ \t]")
_FOLD = re.compile(r"\n[ \t]+")
_FIELD = re.compile(r"\n([!-9;-~]+)[ \t]*:[ \t]*(.*)")


def read_header(data: Data, start: int = 0) -> tuple[Fields, int]:
    """Return the unfolded fields of the header block at `start`, and where its body begins."""
    end = start
    if _FIRST_FIELD.match(data, start):
        found = search(_HEADER_END, data, start, len(data))
        end = found.end() if found else len(data)
    block = data[start : min(end, start + READ_WHOLE)]
    if end - start > READ_WHOLE:
        block = block[: block.rfind(b"\n") + 1] + b"\n" + _shown_fields(data, start, end)
    text = _FOLD.sub(" ", block.decode(errors="replace").replace("\r", ""))
    gap = data[end : end + 2]
    return _FIELD.findall(f"\n{text}"), end + (2 if gap == b"\r\n" else gap[:1] == b"\n")


def _shown_fields(data: Data, start: int, end: int) -> bytes:
    """Collect the first copy of each shown field that the whole-read part does not hold."""
    position = max(start, data.rfind(b"\n", start, start + READ_WHOLE))
    wanted, lines = _SHOWN, []
    while wanted and (found := search(_field_start(wanted), data, position, end)):
        position = found.end()
        field = data[found.start() + 1 : min(end, position + _LONGEST_VALUE)]
        lines.append(_LINE_START.split(field, maxsplit=1)[0])
        wanted = tuple(name for name in wanted if name.encode() != found[1].lower())
    return b"\n".join(lines)


@cache
def _field_start(names: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(%b)[ \t]{0,200}:" % "|".join(names).encode(), re.IGNORECASE)


@cache
def _whole_field(names: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?:%b)[ \t]*:.*(?:\n[ \t].*)*" % "|".join(names).encode(), re.IGNORECASE)


def first(fields: Fields, name: str) -> str:
    """Return the value of the first field with this lower-case name, or an empty string."""
    return next((value for key, value in fields if key.lower() == name), "")


def rewrite(data: Data, add: Iterable[tuple[str, str]], drop: tuple[str, ...]) -> Iterator[bytes]:
    """Yield a CRLF message in pieces, with `add` on top and without the fields named in `drop`."""
    top = "".join(f"{name}: {value}\r\n" for name, value in add).encode()
    position = 0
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
            yield top + _whole_field(drop).sub(b"", b"\n" + data[position:stop])[1:]
            top, position = b"", stop
    if top:
        yield top
    for start in range(position, len(data), WINDOW):
        yield data[start : start + WINDOW]
