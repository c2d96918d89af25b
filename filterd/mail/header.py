"""Reading the fields of a header block."""

import re

import cython

from filterd.mail.scan import WINDOW, Data, let_others_run, search

# Of a longer header block, only the fields that decide what the reader sees are read.
READ_WHOLE = 64 * 1024
_SHOWN = (
    *(b"content-type", b"content-transfer-encoding", b"content-disposition", b"content-id"),
    *(b"subject", b"from", b"to"),
)
_LONGEST_SHOWN = 16 * 1024
_FIELD_END = rb"\n(?![ \t])"

_WINDOW = cython.declare(cython.long, WINDOW)
_LONGEST_NAME = cython.declare(cython.long, 200)  # and as many spaces may follow it
# Names that were met before, by a hash of their letters, so that few objects are made.
_NAMES = cython.declare(list[str], [""] * 2048)


@cython.final
@cython.no_gc
@cython.cclass
class Header:
    """Unfolded fields. In values that are `str`, bytes that are not UTF-8 are surrogate escapes."""

    names = cython.declare(list[str], visibility="readonly")  # in lower case
    lines = cython.declare(list[bytes], visibility="readonly")  # each is that name, `: ` and value
    block = cython.declare(bytes, visibility="readonly")  # as it was written
    body = cython.declare(cython.long, visibility="readonly")  # where it starts in the message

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
    stop = _header_end(data, start, end)
    body = stop + (stop < end and data[stop] == ord("\r"))
    body = body + 1 if body < end and data[body] == ord("\n") else stop
    if stop - start <= READ_WHOLE:
        return _unfolded(data[start:stop], body)
    cut: cython.long = max(start, data.rfind(b"\n", start, start + READ_WHOLE))
    while cut > start and data[cut + 1] in b" \t":  # back to where that field starts
        cut = max(start, data.rfind(b"\n", start, cut))
    return _unfolded(b"\n".join(_shown_fields(data, start, cut, stop)), body)


def read_message_header(data: Data, start: cython.long = 0, end: cython.long = -1) -> Header:
    """Read the header of a whole message, which may start with an mbox's `From ` line."""
    end = len(data) if end < 0 else end
    if start < end and data[start] == ord("F") and data[start : start + 5] == b"From ":
        start = max(start, data.find(b"\n", start, min(start + 1000, end)) + 1)
    return read_header(data, start, end)


@cython.cfunc
def _header_end(data: Data, start: cython.long, end: cython.long) -> cython.long:
    """As in Postfix, the first line that is neither a field nor a continuation starts the body."""
    at = start
    while at < end:
        stop = min(at + _WINDOW // 16, end)
        # Of a mapped file, enough is copied to judge a line that starts at `stop`.
        offset = 0 if isinstance(data, bytes) else at
        text: bytes = data if isinstance(data, bytes) else data[at : stop + 3 * _LONGEST_NAME]
        size = min(end - offset, len(text))
        if at == start and not _is_field(text, at - offset, size):
            return start
        while (at := _line_end(text, at - offset, stop - offset) + offset) < stop:
            at += 1
            is_folded = at < end and text[at - offset] in b" \t"
            if not is_folded and not _is_field(text, at - offset, size):
                return at
        let_others_run()
    return end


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
def _is_field(text: bytes, start: cython.long, end: cython.long) -> cython.bint:
    at, limit = start, min(start + _LONGEST_NAME, end)
    while at < limit and ord("!") <= text[at] <= ord("~") and text[at] != ord(":"):
        at += 1
    if at == start or (at > start + 1 and text[start] == text[start + 1] == ord("-")):
        return False
    limit = min(at + _LONGEST_NAME, end)
    while at < limit and text[at] in b" \t":
        at += 1
    return at < end and text[at] == ord(":")


@cython.cfunc
def _unfolded(block: bytes, body: cython.long) -> Header:
    header: Header = Header.__new__(Header)
    header.names, header.lines, header.block, header.body = [], [], block, body
    end: cython.long = len(block)
    buffer = bytearray(end + 2)
    byte: cython.p_const_uchar = block  # read below `end`
    line: cython.p_uchar = buffer  # besides `: `, at most a byte is written for each that is read
    at: cython.long = 0
    while at < end:
        size: cython.long = 0
        place: cython.long = 0
        while at < end and byte[at] != ord(":"):
            if byte[at] > ord(" "):
                line[size] = byte[at] + 32 * (ord("A") <= byte[at] <= ord("Z"))
                place, size = (place * 31 + line[size]) & 0xFFFFFF, size + 1
            at += 1
        header.names.append(_name(line, size, place % len(_NAMES)))
        line[size], line[size + 1] = ord(":"), ord(" ")
        size = value = size + 2
        while at < end:  # at the colon, or at the line feed before a continuation
            if size > value:
                line[size], size = ord(" "), size + 1
            at += 1
            while at < end and byte[at] in b" \t\r":
                at += 1
            while at < end and (next_byte := byte[at]) != ord("\n"):
                line[size] = next_byte
                at, size = at + 1, size + (next_byte != ord("\r"))
            if at + 1 >= end or byte[at + 1] not in b" \t":
                break
        header.lines.append(bytes(line[:size]))
        at += 1
    return header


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
