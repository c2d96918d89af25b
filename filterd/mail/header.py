"""Reading the fields of a header block."""

import msgspec

from filterd.compiler import compiled_long, inner
from filterd.mail.characters import INDENT, Buffer, byte_set, peek
from filterd.mail.scan import Data
from filterd.mail.spans import append, append_byte, find_byte, look_up, skip, vocabulary

# Of a longer header block, only the fields that decide what the reader sees are read.
READ_WHOLE = 64 * 1024
_OF_CONTENT = ("content-type", "content-transfer-encoding", "content-disposition", "content-id")
_SHOWN = (*_OF_CONTENT, "subject", "from", "to")
_SHOWN_NAMES = vocabulary(*([name] for name in _SHOWN))
_LONGEST_SHOWN = 4096
_LONGEST_NAME = 200
_MOST_READ = READ_WHOLE + (len(_SHOWN) + 1) * _LONGEST_SHOWN
_CONTENT_SIZE = len(_OF_CONTENT) * _LONGEST_SHOWN

_IN_NAME = byte_set("".join(map(chr, range(33, 127))).replace(":", ""))
_PADDING = byte_set(" \t\r")


class Header(msgspec.Struct, frozen=True):
    """Unfolded fields, each as `Name: value` and a line feed."""

    lines: bytes
    content: bytes  # of those, the first of each that describes the content (RFC 2045)
    body: int  # where the body starts in the message

    def values(self, name: str) -> list[str]:
        """Return the values of the fields with this lower-case name."""
        return [value for key, value in split_fields(self.lines) if key.lower() == name]


def read_header(data: Data, start: int = 0) -> Header:
    # A line grows by at most two bytes, and then is copied at most once.
    out = bytearray(min(4 * (len(data) - start), 2 * _MOST_READ))
    lines, size, body = _unfold(memoryview(data), start, out)
    written = bytes(out[:size])
    return Header(written[:lines], written[lines:], body)


def split_fields(lines: bytes) -> list[tuple[str, str]]:
    split = (line.partition(": ") for line in lines.decode(errors="replace").split("\n")[:-1])
    return [(name, value) for name, _, value in split]


@compiled_long
def _unfold(data: Buffer, start: int, out: bytearray) -> tuple[int, int, int]:
    """Write the lines and then the content lines. Return where each ends, and the body."""
    aside = content = max(len(out) // 2, len(out) - _CONTENT_SIZE)
    at, size, seen = start, 0, 0
    while True:
        name_end = skip(data, at, at + _LONGEST_NAME, _IN_NAME)
        colon = skip(data, name_end, name_end + _LONGEST_NAME, INDENT)
        # As in Postfix, the first line that is neither a field nor a continuation starts the body.
        is_boundary = peek(data, at) == peek(data, at + 1) == ord("-")
        if name_end == at or peek(data, colon) != ord(":") or is_boundary:
            break
        name = look_up(data, at, name_end, _SHOWN_NAMES)
        is_shown, seen = name > 0 and not seen & 1 << name, seen | 1 << name
        limit = max(start + READ_WHOLE, at + _LONGEST_SHOWN * is_shown)
        if colon >= limit:
            at, _ = _append_value(out, size, data, colon, colon)
            continue
        line = size
        size = append(out, append(out, size, data, at, name_end), b": ", 0, 2)
        at, size = _append_value(out, size, data, colon + 1, limit)
        if is_shown and name <= len(_OF_CONTENT):
            content = append(out, content, out, line, min(size, line + _LONGEST_SHOWN - 1))
            content = append_byte(out, content, ord("\n"))
        size = append_byte(out, size, ord("\n"))
    blank = at + (peek(data, at) == ord("\r"))
    body = blank + 1 if peek(data, blank) == ord("\n") else at
    return size, append(out, size, out, aside, content), body


@inner
def _append_value(out: bytearray, size: int, data: Buffer, at: int, limit: int) -> tuple[int, int]:
    """Unfold what lies before `limit`, without CR. Return where the next field is, and the size."""
    value = size
    while True:
        line_end = find_byte(data, at, len(data), ord("\n"))
        end = min(line_end, limit)
        if size > value and at < end:
            size = append_byte(out, size, ord(" "))
        at = skip(data, at, end, _PADDING)
        while at < end:
            cr = find_byte(data, at, end, ord("\r"))
            size, at = append(out, size, data, at, cr), cr + 1
        at = line_end + 1
        if not INDENT[peek(data, at)]:
            return min(at, len(data)), size
