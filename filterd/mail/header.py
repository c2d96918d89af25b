"""Reading the fields of a header block."""

import re

import cython

from filterd.mail.scan import Data, let_others_run, search

# Of a longer header block, only the fields that decide what the reader sees are read.
READ_WHOLE = 64 * 1024
_SHOWN = (
    *(b"content-type", b"content-transfer-encoding", b"content-disposition", b"content-id"),
    *(b"subject", b"from", b"to"),
)
_LONGEST_SHOWN = 16 * 1024
_FIELD_END = rb"\n(?![ \t])"

_READ_WHOLE = cython.declare(cython.long, READ_WHOLE)
_LONGEST_NAME = cython.declare(cython.long, 200)  # and as many spaces may follow it
_JUDGED = cython.declare(cython.long, 2 * _LONGEST_NAME + 2)  # bytes tell whether a line is a field
# Names that were met before, by a hash of their letters, so that few objects are made.
_NAMES = cython.declare(list[str], [""] * 2048)


@cython.final
@cython.no_gc
@cython.cclass
class Header:
    """Unfolded fields. In values that are `str`, bytes that are not UTF-8 are surrogate escapes."""

    names = cython.declare(list[str], visibility="readonly")  # in lower case
    lines = cython.declare(list[bytes], visibility="readonly")  # each is that name, `: ` and value
    is_ascii = cython.declare(cython.bint, visibility="readonly")
    body = cython.declare(cython.long, visibility="readonly")  # where it starts in the message
    block: bytes  # as it was written

    @property
    def texts(self) -> list[str]:
        return [_value(line) for line in self.lines]

    @property
    def fields(self) -> list[tuple[str, str]]:
        starts = [line for line in self.block.split(b"\n") if line[:1] not in b" \t"]
        names = [line.partition(b":")[0].rstrip().decode() for line in starts]
        return list(zip(names, self.texts, strict=True))

    def first(self, name: str) -> str:
        """Return the value of the first field with this lower-case name, or nothing."""
        for index in range(len(self.names)):
            if len(self.names[index]) == len(name) and self.names[index] == name:
                return _value(self.lines[index])
        return ""

    def values(self, name: str) -> list[str]:
        """Return the values of all fields with this lower-case name, with `?` for stray bytes."""
        pairs = zip(self.names, self.lines, strict=True)
        return [
            _value(line).encode(errors="replace").decode() for key, line in pairs if key == name
        ]


def read_header(data: Data, start: cython.long = 0, end: cython.long = -1) -> Header:
    """Read the header at the start of data[start:end]."""
    end = len(data) if end < 0 else min(end, len(data))
    # Of a mapped file, enough is copied to judge a line that starts at READ_WHOLE.
    offset = 0 if isinstance(data, bytes) else start
    text: bytes = (
        data if isinstance(data, bytes) else data[start : min(start + _READ_WHOLE + _JUDGED, end)]
    )
    header = _read(text, start - offset, min(end - offset, start - offset + _READ_WHOLE + _JUDGED))
    if len(header.block) <= _READ_WHOLE:
        header.body = (
            _after_blank_line(text, start - offset + len(header.block), end - offset) + offset
        )
        return header
    stop = _long_header_end(data, start, end)
    cut: cython.long = max(start, data.rfind(b"\n", start, start + READ_WHOLE))
    while cut > start and data[cut + 1] in b" \t":  # back to where that field starts
        cut = max(start, data.rfind(b"\n", start, cut))
    text = b"\n".join(_shown_fields(data, start, cut, stop))
    header = _read(text, 0, len(text))
    header.body = stop + _after_blank_line(data[stop : min(stop + 2, end)], 0, end - stop)
    return header


def read_message_header(data: Data, start: cython.long = 0, end: cython.long = -1) -> Header:
    """Read the header of a whole message, which may start with an mbox's `From ` line."""
    end = len(data) if end < 0 else end
    if data[start : start + 5] == b"From ":
        start = max(start, data.find(b"\n", start, min(start + 1000, end)) + 1)
    return read_header(data, start, end)


@cython.cfunc
def _read(text: bytes, at: cython.long, end: cython.long) -> Header:
    """As in Postfix, the first line that is neither a field nor a continuation starts the body."""
    header: Header = Header.__new__(Header)
    header.names, header.lines, start = [], [], at
    buffer = bytearray(_JUDGED)
    byte: cython.p_const_uchar = text  # read where `_colon` and `_line_end` have been
    line: cython.p_uchar = buffer  # it has room for a name, and is enlarged for each line
    while colon := _colon(text, at, end):
        size: cython.long = 0
        place: cython.long = 0
        while byte[at] > ord(" ") and at < colon:
            letter: cython.long = byte[at] + 32 * (ord("A") <= byte[at] <= ord("Z"))
            line[size] = letter
            at, size, place = at + 1, size + 1, (place * 33 + letter) & 0xFFFFFF
        header.names.append(_name(line, size, place & 2047))
        line[size], line[size + 1] = ord(":"), ord(" ")
        value: cython.long = size + 2
        at, size = colon, value
        while True:  # at the colon, or at the space that starts a continuation
            at += 1
            stop = _line_end(text, at, end)
            while at < stop and byte[at] in b" \t\r":
                at += 1
            if size + stop - at >= len(buffer):
                buffer += bytes(size + stop - at + 1000)
                line = buffer
            if size > value:
                line[size], size = ord(" "), size + 1
            count: cython.long = stop - at
            if count and byte[stop - 1] == ord("\r"):
                count -= 1
            for index in range(count):
                line[size + index] = byte[at + index]
            at, size = min(stop + 1, end), size + count
            if at == end or byte[at] not in b" \t":
                break
        header.lines.append(cython.cast(bytes, line[:size]))
    header.block = byte[start:at] if at > start else b""
    header.is_ascii = header.block.isascii()
    if _has_stray_return(header.block):
        header.lines = [whole.replace(b"\r", b"") for whole in header.lines]
    return header


@cython.cfunc
def _has_stray_return(text: bytes) -> cython.bint:
    byte: cython.p_const_uchar = text  # read from 0 to its end
    found: cython.char = 0
    for at in range(1, len(text)):
        found |= (byte[at - 1] == ord("\r")) & (byte[at] != ord("\n"))
    return found != 0


@cython.cfunc
def _long_header_end(data: Data, at: cython.long, end: cython.long) -> cython.long:
    while at < end:
        text: bytes = data[at : min(at + _READ_WHOLE + _JUDGED, end)]
        index: cython.long = 0
        while (index := _line_end(text, index, _READ_WHOLE) + 1) <= min(len(text), _READ_WHOLE):
            if index == len(text) or not (text[index] in b" \t" or _colon(text, index, len(text))):
                return at + index
        at += _READ_WHOLE
        let_others_run()
    return end


@cython.cfunc
def _after_blank_line(text: bytes, at: cython.long, end: cython.long) -> cython.long:
    line_feed = at + 1 if at < end and text[at] == ord("\r") else at
    return line_feed + 1 if line_feed < end and text[line_feed] == ord("\n") else at


@cython.cfunc
@cython.inline
def _line_end(text: bytes, at: cython.long, end: cython.long) -> cython.long:
    byte: cython.p_const_uchar = text  # the range is clamped to it
    at, end = max(at, 0), min(end, len(text))
    while at < end and byte[at] != ord("\n"):
        at += 1
    return at


@cython.cfunc
@cython.wraparound(False)
def _colon(text: bytes, start: cython.long, end: cython.long) -> cython.long:
    """Return where the colon is if a field starts here, or else 0."""
    at, limit = start, min(start + _LONGEST_NAME, end)
    while at < limit and ord("!") <= text[at] <= ord("~") and text[at] != ord(":"):
        at += 1
    if at == start or (at > start + 1 and text[start] == text[start + 1] == ord("-")):
        return 0
    limit = min(at + _LONGEST_NAME, end)
    while at < limit and text[at] in b" \t":
        at += 1
    return at if at < end and text[at] == ord(":") else 0


@cython.cfunc
def _name(line: cython.p_uchar, size: cython.long, place: cython.long) -> str:
    """Return the text of line[:size]."""
    name = _NAMES[place]
    same: cython.long = 0
    while len(name) == size and same < size and ord(name[same]) == line[same]:
        same += 1
    if same < size:
        name = _NAMES[place] = line[:size].decode("ascii")
    return name


@cython.cfunc
def _value(line: bytes) -> str:
    start: cython.long = 0
    while line[start] != ord(":"):
        start += 1
    return line[start + len(": ") :].decode("utf-8", "surrogateescape")


def _shown_fields(data: Data, start: int, cut: int, end: int) -> list[bytes]:
    """Return data[start:cut], and after it the first field of each name in _SHOWN."""
    found = [data[start:cut] if cut > start else data[start : start + _LONGEST_SHOWN]]
    wanted = list(_SHOWN)
    while wanted:
        pattern = re.compile(rb"\n(%b)[ \t]{0,200}+:" % b"|".join(wanted), re.IGNORECASE)
        if not (field := search(pattern, data, cut, end)):
            break
        wanted.remove(field[1].lower())
        limit = min(field.end() + _LONGEST_SHOWN, end)
        last = re.compile(_FIELD_END).search(data, field.end(), limit)
        cut = last.start() if last else limit
        found.append(data[field.start() + 1 : cut])
    return [field.rstrip(b"\n") for field in found]
